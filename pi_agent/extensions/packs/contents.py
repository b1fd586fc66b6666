"""Reads a pack's files from a folder, within limits, and hashes them."""

import os
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.extensions.tree import Tree

MAX_FILES = 20_000
MAX_BYTES = 200_000_000
TOO_LARGE = f"A pack may have up to {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB."
NOT_CONTENT = re.compile(r"\.git|\.env|\.venv|\.DS_Store|\.\w+_cache|__pycache__|node_modules")


def digest(tree: Tree) -> str:
    """The hash that a lock holds: of each file's content, executable bit and name."""
    files = sorted(tree.files.items())
    lines = (f"{sha256(data).hexdigest()} {name in tree.executable:d} {name}\n" for name, data in files)
    return sha256("".join(lines).encode()).hexdigest()


class PackFolder:
    """Reads a folder of unknown origin, within a pack's limits.

    A link that stays inside the folder counts as a copy. Other links, and special files, are left out.

    Attributes:
        left_out: A note for the user on each file that was left out.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.left_out: set[str] = set()
        self._listed: dict[Path, list[Path]] = {}
        self._entries = 0
        self._bytes = 0

    def read(self, name: str, parts: dict[str, Path]) -> Tree:
        """Read each part, which is a file or a folder, into its place."""
        listing = {}
        for place, part in parts.items():
            for path in self.files(part):
                self._bytes += path.stat().st_size
                if self._bytes > MAX_BYTES:
                    raise AgentError(TOO_LARGE)
                listing[str(place / path.relative_to(part))] = path
        return Tree.read(name, listing)

    def files(self, start: Path) -> Iterator[Path]:
        """Every file under a folder, or the file itself."""
        pending = [start]
        while pending:
            path = pending.pop()
            if path.is_dir():
                pending += self.children(path)
            else:
                yield path

    def is_skill(self, path: Path) -> bool:
        return any(child.name in ("SKILL.md", "skill.py") for child in self.children(path))

    def child(self, folder: Path, name: str) -> Path | None:
        return next((path for path in self.children(folder) if path.name == name), None)

    def children(self, folder: Path | None) -> list[Path]:
        """What a folder holds that may be part of a pack, in order of name."""
        if not (folder and folder.is_dir()):
            return []
        if folder not in self._listed:
            names = sorted(name for name in os.listdir(folder) if not NOT_CONTENT.fullmatch(name))
            self._entries += len(names)
            if self._entries > MAX_FILES:
                raise AgentError(TOO_LARGE)
            paths = [folder / name for name in names]
            self._listed[folder] = [path for path in paths if self._admit(path)]
        return self._listed[folder]

    def _admit(self, path: Path) -> bool:
        """Whether a file or a folder may be part of a pack. If not, the reason is noted."""
        if not (path.name.isprintable() and (path.is_file() or path.is_dir())):
            self.leave_out(path, "it is not an ordinary file with a printable name")
            return False
        if path.is_symlink():
            target = path.resolve()
            inside = target.is_relative_to(self.root) and not path.parent.resolve().is_relative_to(target)
            if not inside or any(map(NOT_CONTENT.fullmatch, target.relative_to(self.root).parts)):
                self.leave_out(path, "it is a link that leads out of the pack, or in a circle")
                return False
        return True

    def leave_out(self, path: Path, reason: str) -> None:
        self.left_out.add(f"Left out {str(path.relative_to(self.root))!r}: {reason}.")
