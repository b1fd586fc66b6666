"""What a scan remembers, so that the next costs little more than one `stat` for each path."""

import os
import time
from collections.abc import Iterable
from operator import attrgetter

import msgspec

from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.stat_index import entries_for, unchanged_folders

Found = tuple[int, int]  # a mode, and a stamp that changes whenever the content does
UNSURE = -1  # the stamp of something so new that it could change again within the same tick
_SECOND = 1_000_000_000
_FINE_TICK = _SECOND // 10  # ten times that of a file system whose times have fractions
_FOUND = msgspec.msgpack.Decoder(dict[bytes, Found])
_TELLING = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class Clock:
    """Tells whether a change time is old enough that any further change would get another."""

    def __init__(self) -> None:
        now = time.time_ns()
        self.coarsely_settled = now - 2 * _SECOND  # the tick of the coarsest file system
        self._finely_settled = now - _FINE_TICK

    def stamp(self, status: os.stat_result) -> int:
        """A number that changes whenever the content does."""
        changed = status.st_ctime_ns
        settled = self._finely_settled if changed % _SECOND else self.coarsely_settled
        if changed >= settled:
            return UNSURE
        return hash((status.st_ino, status.st_size, status.st_mtime_ns, changed))


class Files(msgspec.Struct, array_like=True, gc=False):
    """The ordinary files of one folder. They stay packed for as long as none of them changes.

    Attributes:
        names: Joined by slashes.
        others: The rest of the folder's names.
        digest: Of the files' statuses.
        index_entries: The same statuses, for git to compare. Empty while any file is too new for that.
    """

    names: bytes
    others: list[bytes]
    count: int
    size: int
    digest: int
    packed: bytes = b""
    index_entries: bytes = b""

    def pack(self, found: dict[bytes, Found]) -> None:
        """Keep each file's mode and stamp. If any is in doubt, the next scan looks at the folder afresh."""
        self.packed = msgspec.msgpack.encode(found)
        if any(not mode or stamp == UNSURE for mode, stamp in found.values()):
            self.digest = UNSURE
            self.index_entries = b""

    def unpack(self) -> dict[bytes, Found]:
        return _FOUND.decode(self.packed)

    def has_any(self, names: set[bytes]) -> bool:
        return bool(names) and not names.isdisjoint(self.names.split(b"/"))

    def if_unchanged(self, root: bytes, folder: bytes, clock: Clock) -> "Files | None":
        """Look at each file. If none has changed, return them, with index entries once they are old enough."""
        names = self.names.split(b"/")
        try:
            statuses = statuses_in(root + folder, names)
        except OSError:
            return None
        if digest_of(statuses) != self.digest:
            return None
        if self.index_entries:
            return self
        entries = entries_for(folder, zip(names, statuses, strict=True), clock.coarsely_settled)
        return msgspec.structs.replace(self, index_entries=entries)


def statuses_in(folder: bytes, names: list[bytes]) -> list[os.stat_result]:
    """The status of each name in a folder. Asking through the open folder saves the kernel a walk for each."""
    if not names:
        return []
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [os.lstat(name, dir_fd=descriptor) for name in names]
    finally:
        os.close(descriptor)


def digest_of(statuses: Iterable[os.stat_result]) -> int:
    """A number that changes when any of these files does. It is never UNSURE, as `hash` never gives -1."""
    return hash(tuple(map(_TELLING, statuses)))


class Layout(msgspec.Struct):
    """The folders and files as a scan saw them. Paths are relative to the project, and a folder's ends with a slash.

    Attributes:
        stamps: Of each folder, and of each file that has a say in what is ignored.
        names: What is in each folder, joined by slashes.
        user_rules: What the user's own configuration ignores.
    """

    stamps: dict[bytes, int] = {}
    names: dict[bytes, bytes] = {}
    files: dict[bytes, Files] = {}
    user_rules: bytes = b""
    ignored: set[bytes] = set()
    tracked: set[bytes] = set()

    def watch(self, root: bytes, path: bytes, clock: Clock) -> None:
        """Remember a path's stamp. Call it before the path is read, so that a change in between shows."""
        self.stamps[path] = _stamp_of(root, path, clock)

    def unchanged_for_git(self, git: Git, root: bytes) -> set[bytes]:
        """The folders in which git finds every ordinary file as it was. The others may be unchanged too."""
        indexed = {folder: files for folder, files in self.files.items() if files.index_entries}
        entries = {folder: files.index_entries for folder, files in indexed.items()}
        return unchanged_folders(git, root, entries, sum(files.count for files in indexed.values()))

    def changed(self, root: bytes, clock: Clock) -> set[bytes]:
        """The watched paths that have changed, or may have."""
        return {path for path, stamp in self.stamps.items() if stamp == UNSURE or stamp != _stamp_of(root, path, clock)}


def _stamp_of(root: bytes, path: bytes, clock: Clock) -> int:
    try:
        return clock.stamp(os.stat(os.path.join(root, path)))
    except OSError:
        return 0
