"""Tells this session's changes from other people's, by comparing change times with the spans in which its tools ran."""

import os
import stat
from pathlib import Path

from pi_agent.core.messages import ToolResult, User
from pi_agent.session.checkpoints.git import EMPTY_BLOB
from pi_agent.session.checkpoints.journal import Event, Journal, Noticed, Span, Taken, Verdict
from pi_agent.session.checkpoints.listing import Listing, folders_above
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.session import Session

_SECOND = 1_000_000_000


class Judge:
    """Says who made the changes that came after the time `since`."""

    def __init__(self, project: Path, journal: Journal, since: int) -> None:
        self._root = os.path.join(bytes(project), b"")
        self._since = since
        self._own = journal.own_spans(since)
        self._others = journal.others_spans(since)

    def verdict(self, path: bytes) -> Verdict | None:
        """Who changed this path last. None means this session."""
        times = [self._change_time(item) for item in (path, *folders_above(path), b"")]
        # A file keeps its time when the folder above it is renamed, and a deleted one has none.
        changed = next((time for time in times if time and _latest(time) >= self._since), 0)
        own = _kinds_at(self._own, changed, path)
        if times[0] is None:
            return self._who_deleted(changed, own)
        others = _kinds_at(self._others, changed, path)
        if "write" in own:
            return None
        if "write" in others or not own:
            return "other"
        if "command" in own and "command" not in others and not self._was_written_by_another(path, changed):
            return None
        return "unclear"

    def has_changed(self, path: bytes) -> bool:
        return (self._change_time(path) or 0) > self._since

    def _was_written_by_another(self, path: bytes, changed: int) -> bool:
        """Whether a file's content is from a time when none of our tools ran.

        A command that only renames a file, or sets its mode, leaves the time at which it was written.
        """
        try:
            status = os.lstat(self._root + path)
        except OSError:
            return False
        written = status.st_mtime_ns
        if not stat.S_ISREG(status.st_mode) or not self._since < written < changed:
            return False
        return not any(span.start <= _latest(written) and written <= span.end for span in self._own)

    def _who_deleted(self, folder_changed: int, own: set[str]) -> Verdict | None:
        """Who deleted a path. Its folder's time is that of the deletion, or of a later change in the folder."""
        if "command" in own:
            return None
        if any(span.kind != "write" and span.start <= _latest(folder_changed) for span in self._own):
            return "maybe deleted"
        return "other"

    def _change_time(self, path: bytes) -> int | None:
        try:
            return os.lstat(self._root + path).st_ctime_ns
        except OSError:
            return None


def verdicts_since(journal: Journal, tree: str) -> dict[bytes, Verdict]:
    """What others changed, or may have, after a checkpoint."""
    return verdicts_in(journal.since(tree))


def verdicts_in(events: list[Event]) -> dict[bytes, Verdict]:
    """By path, the first sure verdict in these events, or else the last doubtful one."""
    found: dict[bytes, Verdict] = {}
    for event in events:
        pairs: list[tuple[bytes, Verdict]] = []
        if isinstance(event, Taken):
            pairs = event.verdicts
        elif isinstance(event, Noticed):
            pairs = [(event.path, event.verdict)]
        for path, verdict in pairs:
            if found.get(path) in (None, "maybe deleted"):
                found[path] = verdict
    return found


def moved_work_of_others(journal: Journal, tree: str, now: Listing, then: Listing) -> list[bytes]:
    """Files that hold what someone else wrote after a checkpoint, though the session may have renamed them since."""
    theirs = {blob for event in journal.since(tree) if isinstance(event, Taken) for blob in event.blobs}
    theirs -= {EMPTY_BLOB, *(item.blob for item in then.values())}
    return [path for path, item in now.items() if item.blob in theirs and stat.S_ISREG(item.mode)]


def fill_journal(journal: Journal, session: Session, store: Store) -> None:
    """Give a journal to a session whose checkpoints have none. What changed while no run was on counts as others'."""
    ends: dict[str | None, tuple[str | None, bool]] = {None: (None, False)}  # the nearest tree, and if a tool ran since
    for entry in session.entries.values():
        before, tool_ran = ends[entry.parent]
        tool_ran |= isinstance(entry, ToolResult)
        for tree in (session.first_checkpoints.get(entry.id), session.checkpoints.get(entry.id)):
            if tree and store.has(session.id, tree):
                is_runs_work = tool_ran and not isinstance(entry, User)  # a run that was killed has no end
                changed = _changed_between_runs(journal, store, before, tree) if before and not is_runs_work else {}
                journal.add(Taken(tree, journal.now(), [(path, "other") for path in changed], [*changed.values()]))
                before = tree
                tool_ran = False
        ends[entry.id] = (before, tool_ran)
    present = ends[session.head][0]
    if not present and journal.last:  # it went back to before its first prompt
        present = next(event.tree for event in journal.events if isinstance(event, Taken))
    if session.with_files and present and journal.last and journal.last.tree != present:
        journal.add(Taken(present, journal.now()))


def _changed_between_runs(journal: Journal, store: Store, old: str, new: str) -> dict[bytes, bytes]:
    """The paths that differ, with their new blobs, but for those that stayed as another branch left them."""
    changed = store.differences(old, new)
    if not changed or not journal.last:
        return changed
    since_last = store.differences(journal.last.tree, new)
    return {path: blob for path, blob in changed.items() if path in since_last}


def _latest(time: int) -> int:
    """The latest moment that a file's time can stand for. Some file systems round down by up to two seconds."""
    if time and time % _SECOND == 0:
        return time + 2 * _SECOND
    return time


def _kinds_at(spans: list[Span], time: int, path: bytes) -> set[str]:
    """The kinds of the spans that could have changed this path at that time."""
    name = os.path.basename(path)
    running = (span for span in spans if span.start <= _latest(time) and time <= span.end)
    return {span.kind for span in running if span.kind != "write" or name in span.path.split(b"/")}
