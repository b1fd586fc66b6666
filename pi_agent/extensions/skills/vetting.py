"""Decides whether a new version of a skill may go live: it must be trusted, import, and pass its tests."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from pi_agent.config.record_names import key_for
from pi_agent.core.errors import explain
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import ToolCall
from pi_agent.core.text import one_line
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.skills.authorship import Authorship
from pi_agent.extensions.skills.backlog import MANY, Progress, can_wait
from pi_agent.extensions.skills.shipped import is_as_shipped
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.proxy import SkillProxy

_SLOW_SECONDS = 5
_FAILURE_SECONDS = 3_600


class Candidate(Struct, frozen=True):
    """A version of a skill that is on disk, with the one that was there before."""

    found: Found
    bundle: Bundle
    previous: Bundle | None


class Postponed(Struct, frozen=True):
    """A trusted version that is to be validated later, because very many are new."""

    validate: Callable[[], Awaitable[SkillProxy | str]]


Verdict = SkillProxy | str | Postponed  # a string says why it failed


class Vetting:
    """Judges new versions, and remembers the last good version of each skill."""

    def __init__(self, trust: Trust, workers: Workers) -> None:
        self.authorship = Authorship(workers.launcher)
        self.retry_after = time.time() - _FAILURE_SECONDS  # a slow failure from before this time is tried again
        self._trust = trust
        trust.pass_env = workers.launcher.policy.settings.pass_env
        self._workers = workers
        self._validating = asyncio.Semaphore(os.cpu_count() or 2)

    async def judge(self, versions: list[Candidate], after: ToolCall | None) -> dict[str, Verdict]:
        """By key, the verdict on each version. One that is not trusted is left out, and never runs."""
        self._trust.reload()
        if self._trust.at_start is None:
            self._trust.at_start = {version.bundle.digest for version in versions}
        doubtful = [version for version in versions if self._is_doubtful(version)]
        if after and not self._trust.unattended:
            for version in doubtful:
                await self._approve_own_files(version, after)
        ask = self._workers.launcher.consent.ask
        await self._trust.admit([version.bundle for version in doubtful], ask, self._workers.emit)
        trusted = [version for version in versions if self.is_trusted(version.found, version.bundle)]
        return await self._validate_all(trusted, wanted_now=bool(after))

    def refusal(self, found: Found, bundle: Bundle) -> str:
        """Names the files that keep a version from being trusted."""
        names = self._trust.unapproved(bundle)
        if self._trust.awaits_yes(bundle):  # it is the header, with its credential, that needs review
            names = [bundle.entry]
        files = ", ".join(self._workers.paths.short(found.folder / name) for name in names)
        return f"Awaiting the user's review with `pi-agent trust`: {one_line(files, 500)}"

    def unapproved_programs(self, approved: Bundle, on_disk: Bundle) -> list[str]:
        """The files that await review, and that the approved version would run from the skill's folder."""
        return [name for name in self._trust.unapproved(on_disk) if approved.runs_by_path(name)]

    def is_trusted(self, found: Found, bundle: Bundle) -> bool:
        return found.root.trusted or self._trust.covers(bundle) or is_as_shipped(found.name, bundle)

    def _is_doubtful(self, version: Candidate) -> bool:
        found = version.found
        return not (self._is_approved(found, version.bundle) and self.is_trusted(found, version.bundle))

    def last_good(self, found: Found) -> SkillProxy | None:
        """The version that passed last, even in an earlier run. So a restart does not switch a broken guard off."""
        digest = self._last_good_digest(found)
        if not digest:
            return None
        bundle = Bundle.of_snapshot(found.key, self._workers.paths.snapshots / digest)
        proxy = SkillProxy(found, bundle, self._workers)
        if bundle.files and self.is_trusted(found, bundle) and proxy.load_manifest(even_if_stale=True):
            return proxy
        return None

    def forget(self, found: Found) -> None:
        """Drop the last good version of a skill that has been deleted."""
        if not found.path.exists():
            Path(self._last_good_file(found)).unlink(missing_ok=True)

    def _is_approved(self, found: Found, bundle: Bundle) -> bool:
        """Whether it is approved for later runs too. Under --trust, the agent's own code still needs this."""
        by_record = found.root.trusted or self._trust.always or not self._trust.unapproved(bundle)
        return by_record or is_as_shipped(found.name, bundle)

    async def _approve_own_files(self, version: Candidate, call: ToolCall) -> None:
        """Approve the files that this call wrote, and no others."""
        found = version.found
        bundle = version.bundle
        previous = version.previous
        approved = previous
        if not (approved and self._is_approved(found, approved)):
            approved = self._trust.last_approved(found.key)
        own = []
        for name in self._trust.unapproved(bundle):
            if previous and previous.files.get(name) == bundle.files[name]:  # the call did not change it
                is_own = previous is approved
            else:
                path = Path(found.files[name])
                is_own = await self.authorship.wrote(call, path, bundle.text(name), approved.text(name))
            if is_own:
                own.append(name)
        if own:
            self._trust.approve(bundle, own)

    async def _validate_all(self, versions: list[Candidate], *, wanted_now: bool) -> dict[str, Verdict]:
        """Judge trusted versions. One that has passed before is not run, and if very many are new, most are put off.

        With `wanted_now`, a call has just written them, so their workers are left running.
        """
        verdicts: dict[str, Verdict] = {}
        new = []
        for version in versions:
            proxy = SkillProxy(version.found, version.bundle, self._workers)
            if proxy.load_manifest():
                verdicts[version.found.key] = self._passed(version.found, proxy)
            else:
                new.append((version.found, proxy))
        if len(new) > MANY:
            wanted_now = False
            for found, proxy in new:
                if can_wait(proxy.bundle):
                    verdicts[found.key] = Postponed(partial(self._validate, found, proxy, wanted_now=False))
        progress = Progress(self._workers.emit)

        async def validate(found: Found, proxy: SkillProxy) -> None:
            verdicts[found.key] = await self._validate(found, proxy, wanted_now=wanted_now)
            progress.advance()

        urgent = [(found, proxy) for found, proxy in new if found.key not in verdicts]
        progress.add(len(urgent))
        try:
            await asyncio.gather(*(validate(found, proxy) for found, proxy in urgent))
        finally:
            progress.end()
        return verdicts

    async def _validate(self, found: Found, proxy: SkillProxy, *, wanted_now: bool) -> SkillProxy | str:
        """Import and test a version. Returns its proxy, or why it failed."""
        failure = proxy.failure_file
        if not wanted_now and failure.exists() and failure.stat().st_mtime > self.retry_after:
            return failure.read_text("utf-8")  # or a skill that hangs would hold up every start
        async with self._validating:
            started = time.monotonic()
            try:
                await proxy.validate(test=not (proxy.has_passed or is_as_shipped(found.name, proxy.bundle)))
            except Exception as error:
                if time.monotonic() - started > _SLOW_SECONDS:
                    write_atomically(failure, explain(error).encode())
                return explain(error)
        if not wanted_now:
            proxy.runner.stop()
        return self._passed(found, proxy)

    def _passed(self, found: Found, proxy: SkillProxy) -> SkillProxy:
        """Remember a version as the skill's last good one, and return it."""
        digest = proxy.bundle.digest
        if self._last_good_digest(found) != digest:
            write_atomically(Path(self._last_good_file(found)), os.fsencode(f"{digest}\n{found.path}"))
        return proxy

    def _last_good_digest(self, found: Found) -> str:
        with suppress(FileNotFoundError), open(self._last_good_file(found), "rb", buffering=0) as record:
            return record.read().partition(b"\n")[0].decode()
        return ""

    def _last_good_file(self, found: Found) -> str:
        return f"{self._workers.paths.snapshots}/{key_for(found.path)}.last-good"
