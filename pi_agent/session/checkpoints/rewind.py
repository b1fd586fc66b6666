"""One restore: what it would change, how that is put to the user, the work itself, and the report."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Self

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question, Status
from pi_agent.session.checkpoints.authorship import moved_work_of_others, verdicts_since
from pi_agent.session.checkpoints.changes import (
    ELSEWHERE,
    LATE,
    OTHER,
    UNCLEAR,
    UNTICKED,
    Change,
    plan,
    uncovered,
)
from pi_agent.session.checkpoints.elsewhere import as_if_taken_here, sessions_work
from pi_agent.session.checkpoints.journal import Journal, Pinned, Verdict
from pi_agent.session.checkpoints.listing import Listing, first_few, folders_above, is_ordinary, shown, was_left_out
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.recovery import recoveries
from pi_agent.session.checkpoints.restore import apply
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.diffs import Diff, compare
from pi_agent.session.session import Session

RESTORE = "Restore the files"
RESTORE_ALL = "Restore them, and undo the others' changes too"
TAKE = "Take the files"
TAKE_ALL = "Take them, and replace the others' changes too"
KEEP = "Keep the files as they are"

_LISTED = 200
_VERBS = ("delete", "revert", "create", "keep", "lost")  # the most harmful first
_KEPT_BECAUSE = {"other": OTHER, "unclear": UNCLEAR}


class RestoreQuestion(Question, dict=True):
    """Asks whether to restore. An interface may use `rewind` to show the diff, and to untick files first."""

    def about(self, rewind: "Rewind") -> Self:
        self.rewind = rewind  # no field, so that it is never encoded
        return self


class Rewind:
    """The way from the present files to the checkpoint `tree`. Call `look` first.

    Attributes:
        present: The checkpoint of the files as they are.
        everything: Whether other people's changes are undone as well.
        result: The checkpoint of the files after `run`.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        session: Session,
        tree: str,
        *,
        everything: bool = False,
        only: Collection[bytes] | None = None,
    ) -> None:
        """`only` limits it to these files and folders."""
        self.present = ""
        self.result: str | None = None
        self._ticked: set[bytes] = set()
        self._unticked: set[bytes] = set()
        self._only = None if only is None else set(only)
        self.changes: list[Change] = []
        self.everything = everything
        self._checkpoints = checkpoints
        self._store = checkpoints.store
        self._session = session
        self._tree = tree
        self._there = self._store.borrow(session.id, tree)  # if it was taken in another worktree
        self._now: Listing = {}
        self._then: Listing = {}

    @property
    def changes_anything(self) -> bool:
        return not all(change.kept for change in self.changes)

    @property
    def others(self) -> list[Change]:
        """What is kept only because it may be someone else's work."""
        return [change for change in self.changes if change.kept in (*_KEPT_BECAUSE.values(), ELSEWHERE)]

    @property
    def ordered(self) -> list[Change]:
        return sorted(self.changes, key=lambda change: _VERBS.index(change.verb))

    @property
    def choices(self) -> list[Change]:
        """What the user can tick or untick. A folder goes along with what is in it."""
        open_to_choice = [change for change in self.ordered if change.kept in ("", *_KEPT_BECAUSE.values())]
        folders = {folder for change in open_to_choice for folder in folders_above(change.path)}
        return [change for change in open_to_choice if change.path not in folders]

    def choose(self, ticked: Collection[bytes]) -> None:
        """Change only these of the `choices`, even those that others changed. The next `look` heeds it."""
        self._ticked = {*ticked, *(folder for path in ticked for folder in folders_above(path))}
        self._unticked = {change.path for change in self.changes if not change.kept} - self._ticked

    async def look(self) -> None:
        """Take a checkpoint, and plan the changes. Whatever has changed since an earlier look is kept."""
        earlier = self.present
        present = await self._checkpoints.take(self._session)
        if not present:
            raise AgentError("Nothing was changed: with no checkpoint of the present, a restore could not be undone.")
        self.present = present
        await asyncio.to_thread(self._plan, earlier or present)

    def question(self, goal: str, *, head_moved: bool) -> Question:
        title = f"Restore {goal}?\n{self._tally() or 'This session changed none'}."
        options = [RESTORE, KEEP]
        if self._there:
            title += f" {self._origin}"
        if self.others:
            title += f" {self._others_stay}"
            options.append(RESTORE_ALL)
        if head_moved:
            title += " Git's HEAD has moved since, and stays where it is."
        return self._question(title, options)

    def take_question(self, source: str) -> Question:
        title = f"Take these files from {source}?\n{self._tally() or 'None to change'}."
        if self.others:
            return self._question(f"{title} {self._others_stay}", [TAKE, KEEP, TAKE_ALL])
        return self._question(title, [TAKE, KEEP])

    def diff(self, changes: list[Change]) -> Diff:
        """What these changes would do to the present files."""
        return compare(self._store, {change.path: (change.now, change.then) for change in changes})

    async def run(self) -> None:
        """Change the files. It always runs to its end, and a cancellation reaches the caller at its next await."""
        task = asyncio.current_task()
        assert task
        self._checkpoints.emit(Status("Restoring the files"))
        work = asyncio.create_task(self._restore())
        while not work.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        self._checkpoints.emit(Status(""))
        if task.cancelling():
            task.uncancel()
            task.cancel()
        work.result()

    def report(self, opening: str, recover_command: str) -> str:
        """Say what became of the files: the sentence `opening`, and every way in which they are not as they were."""
        kept = [change.explained for change in self.changes if change.kept]
        if kept:
            opening += f", but for {len(kept):,}: {first_few(kept, _LISTED)}"
        lines = [f"{opening}."]
        if self._there:
            lines.append(self._origin)
        doubtful = [change.explained for change in self.changes if change.remark and not change.kept]
        if doubtful:
            lines.append(f"Brought back: {first_few(doubtful)}.")
        blind = uncovered(self._now, self._then)
        if blind:
            lines.append(f"Checkpoints do not cover {first_few(blind)}.")
        for recovery in recoveries(self._store, self._tree, self._then):
            lost = recovery.lost()
            if lost:
                what = f"{shown(recovery.path)} no longer has what it had then of {first_few(lost)}"
                lines.append(f"{what}. To get that back: `{recover_command}`.")
        return "\n".join(lines)

    @property
    def _journal(self) -> Journal:
        assert self._checkpoints.journal
        return self._checkpoints.journal

    @property
    def _others_stay(self) -> str:
        return f"{len(self.others):,} that others changed, or may have, will be kept."

    @property
    def _origin(self) -> str:
        assert self._there
        return f"That checkpoint was taken in another worktree, {self._there.project}."

    def _verdicts(self) -> dict[bytes, Verdict]:
        verdicts = verdicts_since(self._journal, self._tree)
        for path in moved_work_of_others(self._journal, self._tree, self._now, self._then):
            if verdicts.get(path) != "unclear":
                verdicts[path] = "other"
        return verdicts

    def _own_to_this_worktree(self, there: Store) -> dict[bytes, str]:
        """The paths to keep when the checkpoint is another worktree's: all but the session's own work."""
        if self.everything or self._only is not None:
            return {}
        work = sessions_work(self._store, there, self._session.id, self._tree, self.present)
        return dict.fromkeys((self._now.keys() | self._then.keys()) - work, ELSEWHERE)

    def _plan(self, listed: str) -> None:
        """Work out `changes`. Whatever differs from the checkpoint `listed`, which the user was shown, is kept."""
        self._now = self._store.listing(self.present)
        self._then = self._store.listing(self._tree)
        if self._there:
            self._then = as_if_taken_here(self._then, self._now)
            remarks = {}
            verdicts = {}
            keep = self._own_to_this_worktree(self._there)
        else:
            remarks = self._add_originals()
            verdicts = self._verdicts()
            keep = {}
        keep |= dict.fromkeys(self._unticked, UNTICKED)
        keep |= dict.fromkeys(self._store.differences(listed, self.present), LATE)
        for path, verdict in verdicts.items():
            if verdict == "maybe deleted":
                remarks[path] = "unclear who deleted it"
            elif self.everything and self._only is not None:
                remarks[path] = _KEPT_BECAUSE[verdict]
            elif not self.everything and path not in self._ticked:
                keep.setdefault(path, _KEPT_BECAUSE[verdict])
        unchosen = self._unchosen()
        pinned = set() if self._there else self._journal.pinned - self._unknown_then()
        changes = plan(self._now, self._then, keep | dict.fromkeys(unchosen, UNTICKED), pinned)
        changes = [change for change in changes if not (change.kept and change.path in unchosen)]
        self.changes = [replace(change, remark=remarks.get(change.path, "")) for change in changes]

    def _unchosen(self) -> set[bytes]:
        """The paths that `only` leaves out. Raises AgentError if it names one that neither checkpoint has."""
        if self._only is None:
            return set()
        paths = self._now.keys() | self._then.keys()
        unknown = self._only - paths - {b"."}
        if unknown:
            raise AgentError(
                f"Nothing was changed: no checkpoint has {shown(min(unknown))}, either at that point or now."
            )
        differing = (path for path in paths if self._now.get(path) != self._then.get(path))
        return {path for path in differing if not _is_within(path, self._only)}

    def _tally(self) -> str:
        counts = Counter(change.verb for change in self.changes if not change.kept)
        return ", ".join(f"{counts[verb]:,} to {verb}" for verb in _VERBS if counts[verb])

    def _question(self, title: str, options: list[str]) -> Question:
        lines = [str(change) for change in self.ordered[:_LISTED]]
        if len(self.changes) > _LISTED:
            lines.append(f"and {len(self.changes) - _LISTED:,} more")
        return RestoreQuestion(title, options, "\n".join(lines), kind="restore").about(self)

    def _later_pins(self) -> list[Pinned]:
        """The files that were pinned after the checkpoint, and that it therefore left out."""
        pins = [event for event in self._journal.since(self._tree) if isinstance(event, Pinned)]
        return [pin for pin in pins if was_left_out(self._then, pin.path)]

    def _unknown_then(self) -> set[bytes]:
        """The pinned files whose originals went when the store reached its cap."""
        return {pin.path for pin in self._later_pins() if not self._store.has(self._session.id, pin.tree)}

    def _add_originals(self) -> dict[bytes, str]:
        """Fill the checkpoint's gaps with what file tools stored before they replaced it. Returns a remark for each."""
        remarks = {}
        for pin in self._later_pins():
            if self._store.has(self._session.id, pin.tree):
                original = self._store.listing(pin.tree)
                self._then |= original
                if original:
                    remarks[pin.path] = "as a file tool first found it"
        return remarks

    async def _restore(self) -> None:
        span = self._journal.begin("command")
        try:
            await asyncio.to_thread(self._apply)
        finally:
            self._journal.end(span)
            self.result = await self._checkpoints.take(self._session, warn_of_hooks=False)

    def _apply(self) -> None:
        try:
            apply(self.changes, self._store)
        finally:
            self._refill_repositories()

    def _refill_repositories(self) -> None:
        created = {change.path for change in self.changes if change.verb == "create"}
        for recovery in recoveries(self._store, self._tree, self._then):
            if recovery.path in created:  # the whole repository was deleted, so no commit is undone
                with suppress(AgentError):  # the report names what is still lost
                    recovery.recover()


def _is_within(path: bytes, chosen: set[bytes]) -> bool:
    """Whether a path was chosen. Git's own files, and those outside the project, must be named one by one."""
    return path in chosen or (is_ordinary(path) and not chosen.isdisjoint([b".", *folders_above(path)]))
