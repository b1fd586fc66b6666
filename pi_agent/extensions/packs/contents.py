"""Reads a pack from a folder, in the one layout that is hashed, stored and loaded: skills/NAME and prompts/NAME.md."""

import os
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from pi_agent.core.errors import AgentError, suggest
from pi_agent.extensions.tree import Tree

MAX_FILES = 20_000
MAX_BYTES = 200_000_000
TOO_LARGE = f"A pack may have up to {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB."
_NOT_CONTENT = re.compile(r"\.git|\.env|\.venv|\.DS_Store|\.\w+_cache|__pycache__|node_modules")


def digest(tree: Tree) -> str:
    """The hash that a lock holds: of each file's content, executable bit and name."""
    files = sorted(tree.files.items())
    lines = (f"{sha256(data).hexdigest()} {name in tree.executable:d} {name}\n" for name, data in files)
    return sha256("".join(lines).encode()).hexdigest()


class PackFolder:
    """A folder of unknown origin. A link that stays inside counts as a copy, and anything odd is left out."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.left_out: set[str] = set()
        self._listed: dict[Path, list[Path]] = {}
        self._entries = self._bytes = 0

    def layout(self, name: str, only: Sequence[str] = ()) -> dict[str, Path]:
        """Where each skill and prompt goes, and where it is now. `name` is for a folder that is itself one skill."""
        top = {path.name: path for path in self._children(self.root)}
        if self._is_skill(self.root):
            return pick({f"skills/{name}": self.root}, only)
        found = []
        for path in self._children(top.get("skills")):  # anything that holds no skill may be a helper, so it stays
            found += list(self._skills_in(path)) or [path]
        if not any(path.suffix == ".py" or self._is_skill(path) for path in found):
            found = list(self._skills_in(self.root))
        parts = {f"prompts/{path.name}": path for path in self._children(top.get("prompts")) if path.suffix == ".md"}
        for path in sorted(found, key=lambda path: len(path.parts)):
            if (first := parts.setdefault(f"skills/{path.name}", path)).resolve() != path.resolve():
                self._leave_out(path, f"{first.relative_to(self.root)} has the same name")
        if not parts:
            raise AgentError("It is not a pack: it has no SKILL.md, skill.py, skills/*.py or prompts/*.md.")
        return pick(parts, only)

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
        pending = [start]
        while pending:
            if (path := pending.pop()).is_dir():
                pending += self._children(path)
            else:
                yield path

    def _skills_in(self, start: Path) -> Iterator[Path]:
        pending = [start]
        while pending:
            if self._is_skill(path := pending.pop()):
                yield path
            else:
                pending += self._children(path)[::-1]

    def _is_skill(self, path: Path) -> bool:
        return any(child.name in ("SKILL.md", "skill.py") for child in self._children(path))

    def _children(self, folder: Path | None) -> list[Path]:
        if not (folder and folder.is_dir()):
            return []
        if folder not in self._listed:
            names = sorted(name for name in os.listdir(folder) if not _NOT_CONTENT.fullmatch(name))
            self._entries += len(names)
            if self._entries > MAX_FILES:
                raise AgentError(TOO_LARGE)
            self._listed[folder] = [path for name in names if self._is_plain(path := folder / name)]
        return self._listed[folder]

    def _is_plain(self, path: Path) -> bool:
        if not (path.name.isprintable() and (path.is_file() or path.is_dir())):
            return self._leave_out(path, "it is not an ordinary file with a printable name")
        if path.is_symlink():
            target = path.resolve()
            inside = target.is_relative_to(self.root) and not path.parent.resolve().is_relative_to(target)
            if not inside or any(map(_NOT_CONTENT.fullmatch, target.relative_to(self.root).parts)):
                return self._leave_out(path, "it is a link that leads out of the pack, or in a circle")
        return True

    def _leave_out(self, path: Path, reason: str) -> bool:
        self.left_out.add(f"Left out {str(path.relative_to(self.root))!r}: {reason}.")
        return False


def pick(parts: dict[str, Path], only: Sequence[str]) -> dict[str, Path]:
    """The parts of these names, or all of them. A single-file skill brings its test."""
    names = {place: re.sub(r"^test_(?=.*\.py$)|\.(py|md)$", "", Path(place).name) for place in parts}
    for name in sorted(set(only) - set(names.values())):
        raise AgentError(f"There is no skill or prompt {name!r}. {suggest(name, sorted(set(names.values())))}")
    return {place: path for place, path in parts.items() if not only or names[place] in only}
