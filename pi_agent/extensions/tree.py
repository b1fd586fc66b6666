"""A tree of files, held in memory. A skill, a settings file and a pack are each read, shown and written as one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pi_agent.core.files import read_bytes

Listing = Mapping[str, str | Path]  # by its name within a tree, where each file is on disk


@dataclass(frozen=True)
class Tree:
    """The content is read once, so what the user approves and what is used are the same bytes.

    Attributes:
        files: The content of each file, by its path within the tree.
        executable: The names of the files that can be run.
    """

    name: str
    files: dict[str, bytes]
    executable: frozenset[str] = field(default=frozenset(), compare=False)

    @classmethod
    def read(cls, name: str, listing: Listing, limit: Callable[[str], int | None] = lambda _: None) -> Self:
        """Read the listed files. `limit` gives the most bytes that a file of some name may have."""
        files = {file: read_bytes(path, limit(file)) for file, path in listing.items()}
        executable = frozenset(file for file, path in listing.items() if os.stat(path).st_mode & 0o100)
        return cls(name, files, executable)

    def text(self, name: str) -> str:
        """A file as text, which is empty if there is no such file."""
        return self.files.get(name, b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def only(self, names: Iterable[str]) -> Self:
        """The same tree, with just these of its files."""
        files = {name: self.files[name] for name in names}
        return replace(self, files=files, executable=self.executable.intersection(files))

    def differences(self, other: Tree) -> list[str]:
        """The names of the files that are not the same in both."""
        names = {name for name in self.files | other.files if self.files.get(name) != other.files.get(name)}
        return sorted(names | (self.executable ^ other.executable))

    def write_to(self, folder: Path) -> None:
        for name, data in self.files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if name in self.executable:
                path.chmod(0o755)
