"""What a scan has found."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

from pi_agent.session.checkpoints.layout import Clock, Files, Found, Layout, digest_of
from pi_agent.session.checkpoints.listing import LARGE, SPECIAL, folder_of
from pi_agent.session.checkpoints.stat_index import entries_for


@dataclass
class Scan:
    """The paths that a scan has found, relative to the project. One that is not to be stored has the mode 0.

    Attributes:
        max_bytes: The size of the largest file to store.
        unchanged: The folders whose ordinary files are as in the last scan. Those are in `layout`, and not in `found`.
    """

    max_bytes: int = 0
    found: dict[bytes, Found] = field(default_factory=dict)
    notes: dict[bytes, bytes] = field(default_factory=dict)
    repositories: set[bytes] = field(default_factory=set)  # their git folders
    unchanged: set[bytes] = field(default_factory=set)
    size: int = 0
    layout: Layout = field(default_factory=Layout)
    clock: Clock = field(default_factory=Clock)

    def skip(self, path: bytes, note: bytes) -> None:
        """Record a path that is not to be stored. `note` says why."""
        self.found[path] = (0, crc32(note) + (len(note) << 32))
        self.notes[path] = note

    def add(self, path: bytes, status: os.stat_result, *, any_size: bool = False) -> None:
        """Record a path, unless it is too large or is no file, folder or link."""
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            self.found[path] = (mode, 0)
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            self.skip(path, SPECIAL)
        elif status.st_size > self.max_bytes and not any_size:
            self.skip(path, b"%s %o %d %d" % (LARGE, mode, status.st_size, status.st_mtime_ns))
        else:
            self.found[path] = (mode, self.clock.stamp(status))
            self.size += status.st_size

    def add_ordinary_files(self, folder: bytes, statuses: dict[bytes, os.stat_result], others: list[bytes]) -> None:
        """Add a folder's small, regular files at once. `others` are the rest of its names."""
        stamp = self.clock.stamp
        self.found |= {folder + name: (status.st_mode, stamp(status)) for name, status in statuses.items()}
        size = sum([status.st_size for status in statuses.values()])
        self.size += size
        files = Files(b"/".join(statuses), others, len(statuses), size, digest_of(statuses.values()))
        files.index_entries = entries_for(folder, statuses.items(), self.clock.coarsely_settled)
        self.layout.files[folder] = files

    def pin(self, project: Path, path: bytes) -> None:
        """Add a file whatever its size and place, if it exists."""
        if self.is_packed(path):
            return
        with suppress(OSError):
            self.add(path, os.lstat(os.path.join(bytes(project), path)), any_size=True)

    def is_packed(self, path: bytes) -> bool:
        """Whether it is among the files that were found unchanged."""
        folder = folder_of(path)
        return folder in self.unchanged and path in self.layout.files[folder].unpack()

    def pack(self) -> None:
        """Once they are stored, move the ordinary files from `found` to the layout."""
        for folder, files in self.layout.files.items():
            if folder not in self.unchanged:
                paths = [folder + name for name in files.names.split(b"/")]
                files.pack({path: self.found.pop(path) for path in paths})
