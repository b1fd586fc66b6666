"""Finds skills and prompts on disk, and notices cheaply when any has changed. It runs none of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.extensions.rank import Rank

MAX_FILES = 1_000
_OTHER_AGENTS_FOLDERS = (".claude", ".agents")
_NOT_CONTENT = {"__pycache__", "node_modules"}

Stamp = tuple[int, int, int, int] | None  # a file's inode, size and two times of change; None if it is missing


@dataclass(frozen=True)
class Root:
    """A folder that may hold `skills/` and `prompts/` and, if it is a pack, `agents/`.

    Attributes:
        label: What the user is told of its skills' source, such as "project".
        trusted: Its code needs no approval.
        documents_only: It is another agent's folder, whose code is not loaded.
        pins: By skill, its locked dependencies.
        working_copies: By skill, the folder that the model is given in place of the one under `base`.
    """

    base: Path
    label: str
    rank: Rank
    trusted: bool = False
    documents_only: bool = False
    pins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    working_copies: Mapping[str, Path] = field(default_factory=dict)


@dataclass
class Found:
    """What looks like a skill on disk. None of its files has been read yet.

    Attributes:
        files: By its name within the skill, each file's path. It is empty if the skill has no code.
        document: Its SKILL.md, if it has one.
        stamps: One for each of those files, so that a changed skill compares as different.
    """

    name: str
    path: Path
    root: Root
    files: dict[str, str]
    document: Path | None
    stamps: list[Stamp]

    @property
    def key(self) -> str:
        return f"{self.root.label}:{self.name}"

    @property
    def pins(self) -> Sequence[str]:
        """Its locked dependencies, if it is a pack's."""
        return self.root.pins.get(self.name, ())

    @property
    def folder(self) -> Path:
        """What the names in `files` are relative to."""
        return self.path.parent if self.is_single_file else self.path

    @property
    def is_single_file(self) -> bool:
        """Whether it is `NAME.py`, as opposed to a folder."""
        return self.path.suffix == ".py"


def own_roots(paths: Paths) -> list[Root]:
    """The project's and the user's folders, in order of precedence. One that is both counts once."""
    roots = [Root(paths.home, "user", Rank.USER, trusted=True), Root(paths.project, "project", Rank.PROJECT)]
    for folder in paths.folders_up_to_project:
        for name in _OTHER_AGENTS_FOLDERS:
            label = str((folder / name).relative_to(paths.project))
            roots.append(Root(folder / name, label, Rank.PROJECT, documents_only=True))
    for name in _OTHER_AGENTS_FOLDERS:
        roots.append(Root(Path.home().resolve() / name, f"~/{name}", Rank.USER, documents_only=True))
    unique: dict[Path, Root] = {}
    for root in roots:
        unique.setdefault(root.base, root)
    return sorted(unique.values(), key=lambda root: (root.rank, root.documents_only))


def origin_file(base: Path, name: str) -> Path:
    """The file which says that a skill was copied from a pack, and so takes the place of the pack's."""
    return base / "skills" / f".{name}.origin.toml"


class Discovered:
    """The skills, prompts and roles in some roots, in order of precedence.

    It remembers every path that it looked at, so `is_stale` costs one stat for each.
    """

    def __init__(self, roots: Sequence[Root]) -> None:
        self.skills: list[Found] = []
        self.prompts: list[Path] = []
        self.roles: list[Path] = []
        self._stamps: dict[str, Stamp] = {}
        for root in roots:
            self._scan_skills(root)
            if not root.documents_only:
                self.prompts += self._markdown(f"{root.base}/prompts")
            elif root.base.name == ".claude":
                self.prompts += self._commands(f"{root.base}/commands")
            if root.rank is Rank.PACK:
                self.roles += self._markdown(f"{root.base}/agents")
        self._drop_replaced()

    def is_stale(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def _markdown(self, folder: str) -> list[Path]:
        return [Path(item.path) for item in self._list(folder) if item.name.endswith(".md") and self._watch(item.path)]

    def _commands(self, folder: str) -> list[Path]:
        """Claude Code's prompt templates, which people sort into subfolders."""
        subfolders = [item.path for item in self._list(folder) if item.is_dir()]
        return [path for place in (folder, *subfolders) for path in self._markdown(place)]

    def _drop_replaced(self) -> None:
        """Leave out each skill of a pack that the user has made a copy of.

        A project's copy cannot replace a skill of the user's own packs, or a clone could switch their guards off.
        """
        own: dict[str, list[Root]] = {}
        for found in self.skills:
            if found.root.rank is not Rank.PACK:
                own.setdefault(found.name, []).append(found.root)

        def is_replaced(found: Found) -> bool:
            roots = [root for root in own.get(found.name, ()) if root.trusted or not found.root.trusted]
            return any(origin_file(root.base, found.name).exists() for root in roots)

        self.skills = [found for found in self.skills if found.root.rank is not Rank.PACK or not is_replaced(found)]

    def _scan_skills(self, root: Root) -> None:
        items = {item.name: item for item in self._list(f"{root.base}/skills")}
        for name in dict.fromkeys(name.removesuffix(".py") for name in items):
            self._scan_skill(root, name, items)

    def _scan_skill(self, root: Root, name: str, items: dict[str, os.DirEntry[str]]) -> None:
        """Add the skill of this name, if `items`, the content of `skills/`, has one: as `NAME/`, `NAME.py` or both."""
        path = f"{root.base}/skills/{name}"
        inside = set()
        if name in items and items[name].is_dir():
            inside = {child.name for child in self._list(path)}
        document = None
        if "SKILL.md" in inside:
            document = Path(root.working_copies.get(name, path), "SKILL.md")

        script = items.get(f"{name}.py")
        files: dict[str, str] = {}
        if "skill.py" in inside and not root.documents_only:
            files = self._files(path)
        elif script and script.is_file() and not name.startswith("test_") and not root.documents_only:
            path = script.path
            files = {file: items[file].path for file in (script.name, f"test_{script.name}") if file in items}
        if not (files or document):
            return

        stamps = [self._watch(file) for file in files.values()]
        if document:
            stamps.append(self._watch(str(document)))
            if not files:
                path = str(document.parent)
        self.skills.append(Found(name, Path(path), root, files, document, stamps))

    def _files(self, folder: str) -> dict[str, str]:
        """The files under a folder, by their names within it. It stops soon after the most that a skill may have."""
        files: dict[str, str] = {}
        pending = [folder]
        while pending and len(files) <= MAX_FILES:
            for item in self._list(pending.pop()):
                if item.is_dir(follow_symlinks=False):
                    pending.append(item.path)
                elif item.is_file():
                    files[item.path[len(folder) + 1 :]] = item.path
        return files

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        """A folder's files and folders, in order of name, without hidden ones and caches."""
        self._watch(folder)
        try:
            with os.scandir(folder) as items:
                named = [item for item in items if item.name[0] != "." and item.name not in _NOT_CONTENT]
                kept = [item for item in named if item.is_file() or item.is_dir()]  # reading a FIFO would hang
        except OSError:
            return []
        return sorted(kept, key=lambda item: item.name)

    def _watch(self, path: str) -> Stamp:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)
        return self._stamps[path]


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
