"""Lists what a checkpoint holds. git only says what is ignored: it sees no modes, folders or nested repositories."""

import os
import stat
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from zlib import crc32

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import DRAFT_PREFIX, remove_stale_draft
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.ignores import Ignores, why_rebuildable
from pi_agent.session.checkpoints.listing import CROWDED, LARGE, QUIET, SPECIAL
from pi_agent.session.checkpoints.repositories import SETTINGS, is_linked_worktree, shared_folder
from pi_agent.session.log import is_session_file

MAX_FILE_BYTES = 10_000_000
MAX_TOTAL_BYTES = 1_000_000_000
MAX_FILES = 200_000
MAX_SECONDS = 15
MAX_IGNORED_FOLDER_FILES = 2_000
MAX_IGNORED_FOLDER_BYTES = 50_000_000
MAX_IGNORED_FILES = 10_000
MAX_IGNORED_BYTES = 100_000_000
_DRAFT = DRAFT_PREFIX.encode()
_CLOCK_TICK_NS = 2_000_000_000  # of the coarsest file system

Found = tuple[int, int]  # a mode, and a stamp that changes whenever the content does
UNSURE = -1  # the stamp of a file so new that it could change again within the same tick


class TooLarge(AgentError):
    """The folder is past the stated limits of a checkpoint."""


class HoldsHome(AgentError):
    """The folder is the user's home or lies above it, so a checkpoint would copy every credential."""


@dataclass
class Scan:
    """Paths relative to the project. Those that are not to be stored have the mode 0, and a note."""

    found: dict[bytes, Found] = field(default_factory=dict)
    notes: dict[bytes, bytes] = field(default_factory=dict)
    repositories: set[bytes] = field(default_factory=set)  # their git folders
    size: int = 0
    settled: int = field(default_factory=lambda: time.time_ns() - _CLOCK_TICK_NS)

    def skip(self, path: bytes, note: bytes) -> None:
        self.found[path] = (0, crc32(note) + (len(note) << 32))
        self.notes[path] = note

    def add(self, path: bytes, status: os.stat_result, *, any_size: bool = False) -> None:
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            self.found[path] = (mode, 0)
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            self.skip(path, SPECIAL)
        elif status.st_size > MAX_FILE_BYTES and not any_size:
            self.skip(path, b"%s %o %d %d" % (LARGE, mode, status.st_size, status.st_mtime_ns))
        else:
            stamp = hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            self.found[path] = (mode, stamp if status.st_ctime_ns < self.settled else UNSURE)
            self.size += status.st_size

    def pin(self, project: Path, path: bytes) -> None:
        """Add a file whatever its size and place, if it exists."""
        with suppress(OSError):
            self.add(path, os.lstat(os.path.join(bytes(project), path)), any_size=True)


def scan(git: Git, paths: Paths, pinned: Collection[bytes] = ()) -> Scan:
    """Everything in the project, and the `pinned` files. No link is followed."""
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(paths.project):
        raise HoldsHome("it holds all of your home folder")
    try:
        result = _Walk(git, paths).run()
    except subprocess.TimeoutExpired:
        raise TooLarge(f"listing its files takes over {MAX_SECONDS} s") from None
    for path in pinned:
        result.pin(paths.project, path)
    return result


class _Walk:
    """Takes all that git does not ignore, and then as much of the rest as fits, the smallest first."""

    def __init__(self, git: Git, paths: Paths) -> None:
        self._git = git
        self._project = paths.project
        self._root = os.path.join(bytes(paths.project), b"")
        self._private = set(map(bytes, [paths.home, paths.cache, *paths.private]))
        self._ignores = Ignores(git, self._root, MAX_SECONDS)
        self._ignored: list[os.DirEntry[bytes]] = []

    def run(self) -> Scan:
        result = self._walk_project()
        self._add_ignored(result)
        for repository in result.repositories:
            self._add_settings(result, repository)
        return result

    def _walk_project(self) -> Scan:
        result = Scan()
        ignores = self._ignores
        folders: list[tuple[bytes, bool, bytes | None]] = [(b"", False, None)]
        while folders:
            folder, inside_ignored, rebuildable = folders.pop()
            items = self._list(result, folder)
            names = {item.name for item in items}
            if not folder or b".git" in names:
                ignores.read(folder)
            if folder and not rebuildable:
                rebuildable = why_rebuildable(os.path.basename(folder[:-1]), names)
                if rebuildable and names and all(self._is_ignored(folder + name) for name in names):
                    result.skip(folder[:-1], rebuildable)  # such as .venv, which holds its own .gitignore
                    continue
            for item in items:
                path = folder + item.name
                ignored = inside_ignored or path in ignores.ignored
                if ignored and path not in ignores.tracked and item.name != b".git":
                    if rebuildable:
                        result.skip(path, rebuildable)
                    else:
                        self._ignored.append(item)
                elif self._add(result, path, item):
                    folders.append((path + b"/", ignored, rebuildable))
            if len(result.found) > MAX_FILES or result.size > MAX_TOTAL_BYTES:
                raise TooLarge(f"it holds over {MAX_FILES:,} paths or {MAX_TOTAL_BYTES / 1e9:g} GB")
        return result

    def _is_ignored(self, path: bytes) -> bool:
        return path in self._ignores.ignored and path not in self._ignores.tracked

    def _add_ignored(self, result: Scan) -> None:
        parts = {}
        looks_left = 5 * MAX_IGNORED_FILES  # so that many huge folders cost no more time than a few
        for item in sorted(self._ignored, key=lambda item: (item.is_dir(follow_symlinks=False), len(item.path))):
            path = item.path.removeprefix(self._root)
            result.skip(path, CROWDED)
            if looks_left > 0:
                part = Scan()
                if self._walk_ignored(part, path, item):
                    parts[path] = part
                looks_left -= len(part.found)
        files_left = MAX_IGNORED_FILES
        bytes_left = MAX_IGNORED_BYTES
        for path in sorted(parts, key=lambda path: (len(parts[path].found) > 1, parts[path].size, path)):
            part = parts[path]
            if len(part.found) <= files_left and part.size <= bytes_left:
                files_left -= len(part.found)
                bytes_left -= part.size
                result.found |= part.found
                result.notes |= part.notes
                result.repositories |= part.repositories

    def _walk_ignored(self, part: Scan, top: bytes, item: os.DirEntry[bytes]) -> bool:
        """Fill `part` with an ignored file or folder. Gives up, with False, as soon as that proves too much."""
        folders = [top] if self._add(part, top, item) else []
        while folders:
            folder = folders.pop()
            items = self._list(part, folder + b"/", MAX_IGNORED_FOLDER_FILES + 1)
            if note := why_rebuildable(os.path.basename(folder), {item.name for item in items}):
                part.skip(folder, note)
                continue
            for child in items:
                path = folder + b"/" + child.name
                if self._add(part, path, child):
                    folders.append(path)
                if len(part.found) > MAX_IGNORED_FOLDER_FILES or part.size > MAX_IGNORED_FOLDER_BYTES:
                    return False
        return True

    def _list(self, result: Scan, folder: bytes, limit: int | None = None) -> list[os.DirEntry[bytes]]:
        self._git.check()
        try:
            with os.scandir(self._root + folder) as items:
                return list(islice(items, limit))
        except OSError:
            if not folder:
                raise
            result.skip(folder[:-1], SPECIAL)
            return []

    def _add(self, result: Scan, path: bytes, item: os.DirEntry[bytes]) -> bool:
        """Returns whether it is a folder to go into."""
        if item.name.startswith(_DRAFT):  # a kill in mid-save leaves one, and only this walk ever passes by
            remove_stale_draft(Path(os.fsdecode(item.path)))
            return False
        if item.path in self._private or (path.endswith(b".jsonl") and item.is_file() and is_session_file(item.path)):
            result.skip(path, QUIET)
            return False
        try:
            status = item.stat(follow_symlinks=False)
        except OSError:
            result.skip(path, SPECIAL)
            return False
        result.add(path, status)
        if item.name == b".git":
            self._add_repository(result, Path(os.fsdecode(item.path)).parent)
            return False
        return stat.S_ISDIR(status.st_mode)

    def _add_repository(self, result: Scan, tree: Path) -> None:
        folder = Path(os.path.realpath(shared_folder(tree)))
        is_ours = folder.is_relative_to(self._project) or is_linked_worktree(tree)
        if is_ours and folder != self._project and os.path.isdir(folder / "objects"):
            result.repositories.add(os.fsencode(os.path.relpath(folder, self._project)))

    def _add_settings(self, result: Scan, repository: bytes) -> None:
        """Of a git folder, only what can make git run code is stored as files."""
        paths = [repository, *(repository + b"/" + name for name in SETTINGS)]
        hooks = repository + b"/hooks"
        if not os.path.islink(self._root + hooks):
            with suppress(OSError):
                names = os.listdir(self._root + hooks)
                paths += [hooks + b"/" + name for name in names if not name.endswith(b".sample")]
        for path in paths:
            with suppress(OSError):
                status = os.lstat(self._root + path)
                if stat.S_ISDIR(status.st_mode) and path not in (repository, hooks):
                    result.skip(path, QUIET)
                else:
                    result.add(path, status)
