"""Stores what an attempt has done in its copy of the project, as a checkpoint of the project itself."""

import os
import stat
from collections.abc import Collection

from pi_agent.config.paths import Paths
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.ignores import why_rebuildable
from pi_agent.session.checkpoints.listing import LARGE, Listing, folders_above, is_ordinary
from pi_agent.session.checkpoints.scan import scan
from pi_agent.session.checkpoints.store import Store


class CopyWatch:
    """Finds what has changed in a copy, and stores that on top of the checkpoint `base`. Call it in a thread.

    Make one when the copy is complete, and before any tool runs in it. The copy's repositories are left out, so no hook
    or setting of git can reach the project through an attempt.
    """

    def __init__(self, store: Store, paths: Paths, base: str, pinned: Collection[bytes]) -> None:
        self._store = store
        self._paths = paths
        self._root = os.path.join(bytes(paths.project), b"")
        self._base = base
        self._pinned = [path for path in pinned if is_ordinary(path)]
        self._listing: Listing | None = None
        self._folders = self._folder_inodes()
        self._since = self._next_tick()

    def save(self, session_id: str | None) -> str:
        """The tree of the copy as it is now. It is kept for as long as the session, if one is given."""
        with self._store.writing():
            if self._listing is None:
                self._listing = self._store.listing(self._base)
            before = self._listing
            now = scan(self._store.git, self._paths, self._pinned)
            changed = self._changed(now, before)
            gone = {
                path: item
                for path, item in before.items()
                if path in changed.found or (path not in now.found and (item.mode or item.reason == LARGE))
            }
            gone = {path: item for path, item in gone.items() if is_ordinary(path)}
            return self._store.save_over(self._base, self._paths.project, changed, gone, session_id)

    def _changed(self, now: Scan, before: Listing) -> Scan:
        """The part of a scan that differs from the checkpoint `before`."""
        # A file keeps its time when the folder above it takes another's place.
        replaced = {path for path, inode in self._folder_inodes().items() if self._folders.get(path, inode) != inode}
        changed = Scan(notes=now.notes)
        for path, found in now.found.items():
            mode = found[0]
            old = before.get(path)
            if not old or old.mode != mode:
                differs = True
            elif not mode:
                differs = old.note != now.notes[path]
            elif stat.S_ISDIR(mode):
                differs = False
            else:
                differs = self._was_touched(path) or bool(replaced and replaced.intersection(folders_above(path)))
            if differs and is_ordinary(path):
                changed.found[path] = found
        return changed

    def _was_touched(self, path: bytes) -> bool:
        try:
            return os.lstat(self._root + path).st_ctime_ns >= self._since
        except OSError:
            return True

    def _folder_inodes(self) -> dict[bytes, int]:
        """The inode of each folder, by which one that was replaced can be told."""
        inodes = {}
        pending = [self._root]
        while pending:
            try:
                folders = [item for item in os.scandir(pending.pop()) if item.is_dir(follow_symlinks=False)]
            except OSError:
                continue
            for item in folders:
                inodes[item.path.removeprefix(self._root)] = item.inode()
                if item.name != b".git" and not why_rebuildable(item.name, set()):
                    pending.append(item.path)
        return inodes

    def _next_tick(self) -> int:
        """A time, by the clock that stamps files, that is later than that of any file in the copy."""
        clock = self._paths.project.parent
        os.utime(clock)
        first = clock.stat().st_ctime_ns
        while clock.stat().st_ctime_ns == first:
            os.utime(clock)
        return clock.stat().st_ctime_ns
