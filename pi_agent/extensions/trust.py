"""Which of a project's code and settings may run. Approval is by content, and is recorded outside the project."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pi_agent.config.credentials import withheld
from pi_agent.config.documents import load_toml, save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Emit, Notice, Question
from pi_agent.core.files import locked
from pi_agent.core.text import well_formed
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.review import ALWAYS_TRUST, APPROVE, SKIP, Proposal, question_about

VERSION = 1


@dataclass
class _Record:
    """What the user has approved or declined in one folder."""

    always: bool = False
    born: int | None = None  # the birth time of the trusted folder, which tells it from a copy
    files: set[str] = field(default_factory=set)  # the fingerprints of all approved content
    latest: dict[str, str] = field(default_factory=dict)  # by name, the digest to show a change against
    declined: set[str] = field(default_factory=set)
    with_credentials: set[str] = field(default_factory=set)  # the digests that may use an account's credential


class Trust:
    """Says what is approved, and records the user's answers.

    An approval of content holds in all of a project's worktrees. Trust in a folder holds in that folder alone.

    Attributes:
        for_this_run: The user gave --trust.
        unattended: Nobody is present, so only the user's approval of the exact content counts.
        pass_env: The credentials that the user has opened to all tools.
        at_start: The digests that the run began with, once they are known.
    """

    def __init__(self, paths: Paths, *, for_this_run: bool = False, unattended: bool = False) -> None:
        self.for_this_run = for_this_run
        self.unattended = unattended
        self.pass_env: Sequence[str] = ()
        self.at_start: set[str] | None = None
        self._paths = paths
        self._file, *self._relatives_files = _record_files(paths)
        self._own = _Record()
        self._merged = _Record()  # with the approvals that were given in the other worktrees
        self._stored: list[bytes] = []
        self.reload()

    def reload(self) -> None:
        """Read the records again, if any has changed."""
        files = [file for file in (*self._relatives_files, self._file) if file.exists()]
        stored = [file.read_bytes() for file in files]
        if stored == self._stored:
            return
        records = {file: _load(file) for file in files}
        self._own = records.get(self._file, _Record())
        self._own.always = self._own.always and self._is_the_trusted_folder(self._own)
        self._merged = _Record(self._own.always)
        for record in records.values():
            self._merged.files |= record.files
            self._merged.latest |= record.latest
            self._merged.declined |= record.declined
            self._merged.with_credentials |= record.with_credentials
        self._stored = stored

    def _is_the_trusted_folder(self, record: _Record) -> bool:
        """Whether the record is about this folder, and not about an earlier one at the same path."""
        born = self._paths.identity.seen.birth.time
        if record.born is None:  # then the folder must at least be older than the record
            return born <= self._file.stat().st_mtime_ns
        return born == record.born

    @property
    def always(self) -> bool:
        return self._merged.always and not self.unattended

    def covers(self, bundle: Bundle) -> bool:
        """Whether this content may run."""
        is_trusted = self.for_this_run or self.always or not self.unapproved(bundle)
        return is_trusted and not self.awaits_yes(bundle)

    def awaits_yes(self, bundle: Bundle) -> bool:
        """Whether it declares an account's credential, and the user has yet to agree to this exact version.

        That is needed even if the agent wrote it, or the folder is trusted. --trust covers what was there at the start.
        """
        if not credentials_of(bundle, self.pass_env) or bundle.digest in self._merged.with_credentials:
            return False
        return not (self.for_this_run and (self.at_start is None or bundle.digest in self.at_start))

    def unapproved(self, bundle: Bundle) -> list[str]:
        """The names of its files that are code, and are not approved."""
        return [name for name, fingerprint in bundle.code.items() if fingerprint not in self._merged.files]

    def last_approved(self, name: str) -> Bundle:
        """The version of this name that was approved last. It has no files if there is none."""
        digest = self._merged.latest.get(name)
        if not digest:
            return Bundle(name, {})
        return Bundle.of_snapshot(name, self._paths.snapshots / digest)

    def approve(self, bundle: Bundle, only: Iterable[str] | None = None) -> None:
        """Approve all of its files and its credentials, as the user does, or `only` these files."""
        with self._editing():
            self._add_approval(bundle, only)

    def _add_approval(self, bundle: Bundle, only: Iterable[str] | None = None) -> None:
        """Call this within `_editing`. Once all of a bundle is approved, it is kept to show later changes against."""
        if only is None:
            only = bundle.code
            if credentials_of(bundle):
                self._own.with_credentials.add(bundle.digest)
        fingerprints = {bundle.code[name] for name in only}
        self._own.files |= fingerprints
        self._merged.files |= fingerprints
        if not self.unapproved(bundle):
            bundle.snapshot(self._paths.snapshots)
            self._own.latest[bundle.name] = bundle.digest

    def approve_folder(self, always: bool = True) -> None:
        with self._editing():
            self._own.always = always

    @staticmethod
    def revoke(paths: Paths) -> None:
        """Withdraw all approvals, in every worktree. It reads no record, so it also clears a damaged one."""
        for file in _record_files(paths):
            file.unlink(missing_ok=True)

    def propose(self, bundle: Bundle) -> Proposal:
        """Its code, set against the version that was last approved."""
        before = self.last_approved(bundle.name)
        requests = requests_of(bundle)
        summary = [f"{bundle.name}{requests}"] if requests else []
        return Proposal(before.only(before.code), bundle.only(bundle.code), summary, [bundle])

    def review(self, bundles: list[Bundle]) -> Question:
        return question_about([self.propose(bundle) for bundle in bundles])

    async def admit(self, bundles: list[Bundle], ask: Ask | None, emit: Emit) -> list[Bundle]:
        """Return those that may run, after one question about any that the user has not yet judged."""
        unjudged = [item for item in bundles if not self.covers(item) and item.digest not in self._merged.declined]
        if unjudged and ask:
            self.answer(unjudged, await ask(self.review(unjudged)))
        skipped = [bundle.name for bundle in bundles if not self.covers(bundle)]
        if skipped:
            advice = "Review with `pi-agent trust`, or load for one run with --trust."
            wanted = sorted({name for item in bundles if self.awaits_yes(item) for name in credentials_of(item)})
            if wanted:
                advice = f"Only you can let a skill use {', '.join(wanted)}: run `pi-agent trust`, or add --pass-env."
            emit(Notice(f"Skipped, not trusted: {', '.join(skipped)}. {advice}", "warning"))
        return [bundle for bundle in bundles if self.covers(bundle)]

    def answer(self, bundles: list[Bundle], choice: str | None) -> None:
        """Record the user's answer to `review`. The record is written once, however many bundles there are."""
        if choice not in (ALWAYS_TRUST, APPROVE, SKIP):
            return
        with self._editing():
            if choice == SKIP:
                self._own.declined |= {bundle.digest for bundle in bundles}
                return
            if choice == ALWAYS_TRUST:
                self._own.always = True
                bundles = [bundle for bundle in bundles if self.awaits_yes(bundle)]
            for bundle in bundles:
                self._add_approval(bundle)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Save what the block changes in this folder's record. A lock keeps other agents out meanwhile."""
        self._file.parent.mkdir(exist_ok=True)
        with locked(self._file.with_suffix(".lock")):
            self.reload()
            yield
            self._own.born = self._paths.identity.seen.birth.time
            data = msgspec.to_builtins(self._own, order="deterministic")
            save_toml(self._file, VERSION, {"project": well_formed(str(self._paths.project)), **data})
            self.reload()


def _record_files(paths: Paths) -> list[Path]:
    """The trust records of all of the project's folders. This folder's comes first."""
    return [paths.home / "trust" / f"{folder.key}.toml" for folder in (paths.identity, *paths.relatives())]


def _load(file: Path) -> _Record:
    try:
        return msgspec.convert(load_toml(file, VERSION), _Record)
    except msgspec.ValidationError as error:
        raise AgentError(f"{file} is damaged ({error}). `pi-agent trust --revoke` clears it.") from None


def credentials_of(bundle: Bundle, passed: Sequence[str] = ()) -> list[str]:
    """The accounts' credentials that a skill declares. The header is not validated here, which would slow the start."""
    try:
        names = bundle.header["tool"]["pi-agent"]["env"]
        return withheld({name: os.environ.get(name, "") for name in names}, passed)
    except (AgentError, KeyError, TypeError):
        return []  # it declares nothing, or cannot load


def requests_of(bundle: Bundle) -> str:
    """What a skill asks for, as the end of a sentence for the user: "; installs humanize". Empty if nothing."""
    try:
        needs = bundle.needs()
    except AgentError:
        return ""  # it cannot load, and loading says why
    requests = {
        "installs": needs.dependencies,
        "reads the variables": needs.env,
        "can act on your accounts with": credentials_of(bundle),
    }
    return "".join(f"; {verb} {', '.join(items)}" for verb, items in requests.items() if items)
