"""Installs a pack: fetch, ask, resolve, install, and only then change the store, the trust record and the lock."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Notice, Question, Status
from pi_agent.core.files import scratch_folder
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.packs import review
from pi_agent.extensions.packs.dependencies import resolve
from pi_agent.extensions.packs.lock import Pack, update_lock
from pi_agent.extensions.packs.own_copies import hidden_changes
from pi_agent.extensions.packs.sources import Offer, Source
from pi_agent.extensions.packs.store import LockedPacks
from pi_agent.extensions.packs.upstream import newer_ref
from pi_agent.extensions.review import APPROVE, question_about
from pi_agent.extensions.workers.environments import ensure_packages
from pi_agent.sandbox.launcher import Launcher

T = TypeVar("T")


class StepRunner(Protocol):
    """Carries out one step that starts processes, and returns its result."""

    def __call__(self, work: Callable[[Launcher], Awaitable[T]], /) -> T: ...


@dataclass(frozen=True)
class PackNews:
    """What a pack's source has now.

    Attributes:
        newer_ref: A later tag than the locked one, or HEAD if the locked commit is no longer the newest.
        changed: Whether the content differs from the locked one.
        hidden: A sentence for each change that one of the user's own skills would hide.
    """

    newer_ref: str
    changed: bool
    hidden: list[str]


@dataclass(frozen=True)
class Installer:
    """Adds, syncs and checks the packs of one lock.

    Attributes:
        confirm: Asks the user, and raises unless they agree.
    """

    packs: LockedPacks
    confirm: Callable[[Question], None]
    run: StepRunner
    emit: Emit

    def add(self, source: Source) -> Pack:
        """Lock what the source holds now. That is also how a pack is updated."""
        locked = self.packs.locked()
        with scratch_folder(self.packs.store) as scratch:
            offer = self._fetch(source, scratch, None)
            old = locked.get(offer.pack.name)
            if old and old.source != offer.pack.source:
                raise AgentError(f"{old.name} already names {old.source}. Remove that pack, or give this one a --name.")
            if old and old.only and source.only and not set(old.only) <= set(source.only):  # picks add up
                offer = self._fetch(replace(source, only=[*{*old.only, *source.only}]), scratch, None)
            approved = self.packs.last_approved(old) if old else None
            code = self._write_draft(offer, scratch)
            if not approved or offer.pack != msgspec.structs.replace(approved, dependencies={}, hashes={}):
                self._ask(offer, code, [])
            pack = self._resolve(offer.pack, code, scratch)
            if approved:
                self._ask_about_versions(approved, pack)
            hidden = self._hidden_changes(offer, old)
            self._install(pack, code, scratch)
        update_lock(self.packs.file, pack.name, pack)
        self._warn(hidden)
        return pack

    def sync(self, pack: Pack) -> None:
        """Make this machine hold exactly what the lock says."""
        with scratch_folder(self.packs.store) as scratch:
            tree = self.packs.read(pack)
            if tree:
                offer = Offer(pack, tree, [])
            else:
                source = replace(Source.of(pack, self.packs.file.parent), layout=pack.layout)
                offer = self._fetch(source, scratch, pack.commit)
            if (offer.pack.commit, offer.pack.sha256) != (pack.commit, pack.sha256):
                remedy = f"`pi-agent pack update {pack.name}` shows what it holds now."
                raise AgentError(f"{pack.origin} does not hold the locked content. {remedy}")
            code = self._write_draft(offer, scratch)
            approved = self.packs.last_approved(pack)
            if not self.packs.is_approved(pack):
                self._ask(offer, code, review.version_changes(approved, pack))
            hidden = self._hidden_changes(offer, approved) if approved else []
            self._install(pack, code, scratch)
        self._warn(hidden)

    def newer_ref(self, pack: Pack) -> str:
        """A later tag than the pack's own, HEAD for a commit that is no longer the newest, or nothing."""
        with scratch_folder(self.packs.store) as scratch:
            return self.run(lambda launcher: newer_ref(pack, self.packs.file.parent, scratch, launcher))

    def check(self, pack: Pack) -> PackNews:
        """See what an update would bring, and change nothing."""
        newer = self.newer_ref(pack)
        source = replace(Source.of(pack, self.packs.file.parent), ref=newer or pack.ref)
        with scratch_folder(self.packs.store) as scratch:
            offer = self._fetch(source, scratch, None)
        return PackNews(newer, offer.pack.sha256 != pack.sha256, self._hidden_changes(offer, pack))

    def _hidden_changes(self, offer: Offer, old: Pack | None) -> list[str]:
        if old and old.sha256 == offer.pack.sha256:
            return []
        before = self.packs.read(old) if old else None
        return hidden_changes(self.packs.paths, before, offer.tree)

    def _warn(self, lines: list[str]) -> None:
        for line in lines:
            self.emit(Notice(line, "warning"))

    def _fetch(self, source: Source, scratch: Path, commit: str | None) -> Offer:
        self.emit(Status(f"Fetching {source.public}"))
        return self.run(lambda launcher: source.fetch(scratch, launcher, commit))

    def _write_draft(self, offer: Offer, scratch: Path) -> dict[str, Bundle]:
        """Write the pack's files to `scratch/draft`. Returns its skills that have code."""
        offer.tree.write_to(scratch / "draft")
        return review.skills_with_code(replace(self.packs.root(offer.pack), base=scratch / "draft"))

    def _ask(self, offer: Offer, code: dict[str, Bundle], versions: list[str]) -> None:
        self.confirm(question_about([review.propose(self.packs, offer, code, versions)], "Install"))

    def _ask_about_versions(self, before: Pack, after: Pack) -> None:
        changes = review.version_changes(before, after)
        if changes:
            self.confirm(Question("Lock these versions?", detail="\n".join(changes), syntax="diff"))

    def _resolve(self, pack: Pack, code: dict[str, Bundle], scratch: Path) -> Pack:
        """The pack, with the exact versions and the hashes of its skills' dependencies."""

        async def work(launcher: Launcher) -> Pack:
            dependencies = {}
            hashes: dict[str, list[str]] = {}
            for name, bundle in code.items():
                needs = bundle.needs()
                if needs.dependencies:
                    self.emit(Status(f"Resolving the dependencies of {name}"))
                    pins = await resolve(needs, scratch, launcher)
                    dependencies[name] = list(pins)
                    hashes |= {pin: values for pin, values in pins.items() if values}
            return msgspec.structs.replace(pack, dependencies=dependencies, hashes=hashes)

        return self.run(work)

    def _install(self, pack: Pack, code: dict[str, Bundle], scratch: Path) -> None:
        """Install the dependencies, move the draft into the store, and record the user's approval."""
        pins = pack.pins

        async def work(launcher: Launcher) -> None:
            for name, bundle in code.items():
                await ensure_packages(bundle.needs(), pins.get(name, ()), self.packs.paths, launcher, self.emit)

        self.run(work)
        trash = self.packs.put(pack, scratch / "draft")
        if trash:
            self.emit(Notice(f"The changed copy of {pack.name} is now in {trash}."))
        if not self.packs.user:
            self.packs.trust.answer(review.to_approve(pack, code), APPROVE)
