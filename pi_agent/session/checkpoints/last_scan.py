"""A store's note of its latest checkpoint, with which the next one reads only what has changed."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.layout import Found, Layout
from pi_agent.session.checkpoints.listing import folder_of

_VERSION = 2
_FILE = "last"


class LastScan(msgspec.Struct):
    """The latest checkpoint and what its scan found. With no `tree`, there was none.

    Attributes:
        unpacked: All that is not among the layout's ordinary files.
    """

    version: int = 1
    tree: str = ""
    unpacked: dict[bytes, Found] = {}
    layout: Layout = msgspec.field(default_factory=Layout)

    @classmethod
    def of(cls, tree: str, scan: Scan) -> "LastScan":
        """The note for a scan that has been packed."""
        return cls(_VERSION, tree, scan.found, scan.layout)

    @classmethod
    def read(cls, store: Path) -> "LastScan":
        """The store's note. One that is missing, damaged or of another version reads as empty."""
        try:
            last = msgspec.msgpack.decode((store / _FILE).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return cls()
        return last if last.version == _VERSION else cls()

    @staticmethod
    def forget(store: Path) -> None:
        (store / _FILE).unlink(missing_ok=True)

    def write(self, store: Path, over: "LastScan") -> None:
        """Replace the note `over`, unless that is the same and is still there."""
        if self != over or not (store / _FILE).exists():
            write_atomically(store / _FILE, msgspec.msgpack.encode(self))

    def has_stored(self, path: bytes) -> bool:
        """Whether the checkpoint holds this path's content."""
        files = self.layout.files.get(folder_of(path))
        found = self.unpacked | files.unpack() if files else self.unpacked
        mode, _ = found.get(path, (0, 0))
        return mode != 0

    def found_outside(self, folders: Collection[bytes]) -> dict[bytes, Found]:
        """All that the scan found, but for the ordinary files of these folders."""
        found = dict(self.unpacked)
        for folder, files in self.layout.files.items():
            if folder not in folders:
                found |= files.unpack()
        return found
