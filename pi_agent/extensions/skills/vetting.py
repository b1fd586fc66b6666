"""Decides whether a new version of a skill may go live: it must be trusted, import, and pass its tests."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pi_agent.config.paths import key_for
from pi_agent.core.errors import explain
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import ToolCall
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.skills.authorship import Authorship
from pi_agent.extensions.skills.shipped import is_as_shipped
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.proxy import SkillProxy

_SLOW_SECONDS, _FAILURE_SECONDS = 5, 3_600


@dataclass(frozen=True)
class Version:
    found: Found
    bundle: Bundle
    previous: Bundle | None


class Vetting:
    def __init__(self, trust: Trust, workers: Workers) -> None:
        self.authorship = Authorship(workers.launcher)
        self.retry_after = time.time() - _FAILURE_SECONDS  # a slow failure from before this time is tried again
        self._trust = trust
        trust.pass_env = workers.launcher.policy.settings.pass_env
        self._workers = workers
        self._validating = asyncio.Semaphore(os.cpu_count() or 2)

    async def judge(self, versions: list[Version], after: ToolCall | None) -> dict[str, SkillProxy | str]:
        """By key, each version's plugin or why it failed. One that is not trusted is left out, and never runs."""
        self._trust.reload()
        if self._trust.at_start is None:
            self._trust.at_start = {version.bundle.digest for version in versions}
        doubtful = [version for version in versions if self._is_doubtful(version)]
        for version in doubtful:
            if after:
                await self._approve_own_files(version, after)
        await self._trust.admit(
            [item.bundle for item in doubtful], self._workers.launcher.consent.ask, self._workers.emit
        )
        trusted = [version for version in versions if self.is_trusted(version.found, version.bundle)]
        verdicts = await asyncio.gather(*(self._validate(version, wanted_now=bool(after)) for version in trusted))
        return {version.found.key: verdict for version, verdict in zip(trusted, verdicts, strict=True)}

    def is_trusted(self, found: Found, bundle: Bundle) -> bool:
        return found.root.trusted or self._trust.covers(bundle) or is_as_shipped(found.name, bundle)

    def _is_doubtful(self, version: Version) -> bool:
        found = version.found
        return not (self._is_approved(found, version.bundle) and self.is_trusted(found, version.bundle))

    def last_good(self, found: Found) -> SkillProxy | None:
        """From an earlier run, so that a restart does not switch a broken guard off."""
        if not (digest := self._last_good_digest(found)):
            return None
        bundle = Bundle.of_snapshot(found.key, self._workers.paths.snapshots / digest)
        proxy = SkillProxy(found, bundle, self._workers)
        return proxy if bundle.files and self.is_trusted(found, bundle) and proxy.load_manifest() else None

    def forget(self, found: Found) -> None:
        if not found.path.exists():
            Path(self._record(found)).unlink(missing_ok=True)

    def _is_approved(self, found: Found, bundle: Bundle) -> bool:
        """For good, and not only by --trust: what the agent writes under that flag is still its own next time."""
        by_record = found.root.trusted or self._trust.always or not self._trust.unapproved(bundle)
        return by_record or is_as_shipped(found.name, bundle)

    async def _approve_own_files(self, version: Version, call: ToolCall) -> None:
        """Approve the files that this call wrote, and no others."""
        found, bundle, previous = version.found, version.bundle, version.previous
        approved = previous if previous and self._is_approved(found, previous) else self._trust.last_approved(found.key)
        own = []
        for name in self._trust.unapproved(bundle):
            if previous and previous.files.get(name) == bundle.files[name]:
                own += [name] if previous is approved else []
            elif await self.authorship.wrote(call, Path(found.files[name]), bundle.text(name), approved.text(name)):
                own.append(name)
        if own:
            self._trust.approve(bundle, own)

    async def _validate(self, version: Version, *, wanted_now: bool) -> SkillProxy | str:
        found, bundle = version.found, version.bundle
        proxy = SkillProxy(found, bundle, self._workers)
        if not proxy.load_manifest():
            failure = proxy.failure_file
            if not wanted_now and failure.exists() and failure.stat().st_mtime > self.retry_after:
                return failure.read_text("utf-8")  # or a skill that hangs would hold up every start
            async with self._validating:
                started = time.monotonic()
                try:
                    await proxy.validate(test=not is_as_shipped(found.name, bundle))
                except Exception as error:
                    if time.monotonic() - started > _SLOW_SECONDS:
                        write_atomically(failure, explain(error).encode())
                    return explain(error)
            if not wanted_now:
                proxy.stop()
        if self._last_good_digest(found) != bundle.digest:
            write_atomically(Path(self._record(found)), os.fsencode(f"{bundle.digest}\n{found.path}"))
        return proxy

    def _last_good_digest(self, found: Found) -> str:
        with suppress(FileNotFoundError), open(self._record(found), "rb", buffering=0) as record:
            return record.read().partition(b"\n")[0].decode()
        return ""

    def _record(self, found: Found) -> str:
        return f"{self._workers.paths.snapshots}/{key_for(found.path)}.last-good"
