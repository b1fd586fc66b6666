"""Lists what a checkpoint holds. git only says what is ignored: it sees no modes, folders or nested repositories."""

import os
import stat
import subprocess
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from stat import S_ISREG

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.ignores import Ignores, why_rebuildable
from pi_agent.session.checkpoints.layout import Files, Layout
from pi_agent.session.checkpoints.listing import CROWDED
from pi_agent.session.checkpoints.reader import ProjectReader

MAX_FILE_BYTES = 10_000_000
MAX_TOTAL_BYTES = 1_000_000_000
MAX_FILES = 200_000
MAX_SECONDS = 15
MAX_IGNORED_FOLDER_FILES = 2_000
MAX_IGNORED_FOLDER_BYTES = 50_000_000
MAX_IGNORED_FILES = 10_000
MAX_IGNORED_BYTES = 100_000_000


class TooLarge(AgentError):
    """The folder is past the stated limits of a checkpoint."""


class HoldsHome(AgentError):
    """The folder is the user's home or lies above it, so a checkpoint would copy every credential."""


def scan(git: Git, paths: Paths, pinned: Collection[bytes], earlier: Layout | None = None) -> Scan:
    """List everything in the project, and the `pinned` files. The `earlier` scan's layout spares most of the work.

    Raises TooLarge or HoldsHome if the folder is one that gets no checkpoints.
    """
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(paths.project):
        raise HoldsHome("it holds all of your home folder")
    try:
        with ThreadPoolExecutor(1) as beside:
            result = _Walk(git, paths, earlier or Layout(), beside).run()
    except subprocess.TimeoutExpired:
        raise TooLarge(f"listing its files takes over {MAX_SECONDS} s") from None
    for path in pinned:
        result.pin(paths.project, path)
    return result


class _Walk:
    """One scan. It takes all that git does not ignore, and then as much of the rest as fits."""

    def __init__(self, git: Git, paths: Paths, earlier: Layout, beside: ThreadPoolExecutor) -> None:
        self._reader = ProjectReader(git, paths)
        self._root = os.path.join(bytes(paths.project), b"")
        self._ignored: dict[bytes, os.stat_result] = {}
        self._result = Scan(MAX_FILE_BYTES)
        self._unchanged_count = 0
        self._earlier = earlier
        self._unchanged_for_git = beside.submit(earlier.unchanged_for_git, git, self._root)
        self._ignores = Ignores(git, self._root, MAX_SECONDS)
        self._changed = earlier.changed(self._root, self._result.clock)
        has_same_names = bool(earlier.stamps) and not self._changed
        self._knows_ignores = has_same_names and earlier.user_rules == self._ignores.user_rules
        if self._knows_ignores:
            self._ignores.add(earlier.ignored)
            self._ignores.tracked = earlier.tracked

    def run(self) -> Scan:
        result = self._result
        self._walk_project()
        self._add_ignored(result)
        for repository in result.repositories:
            self._reader.add_settings(result, repository)
        result.layout.user_rules = self._ignores.user_rules
        result.layout.ignored = self._ignores.ignored
        result.layout.tracked = self._ignores.tracked
        return result

    def _walk_project(self) -> None:
        """Go through every folder that git does not ignore. What it ignores is only collected, in `_ignored`."""
        result = self._result
        ignores = self._ignores
        folders: list[tuple[bytes, bool, bytes | None]] = [(b"", False, None)]
        while folders:
            folder, inside_ignored, rebuildable = folders.pop()
            names = self._names_in(folder)
            if not folder or b".git" in names:
                self._read_ignores(folder)
            if folder and not rebuildable:
                rebuildable = why_rebuildable(os.path.basename(folder[:-1]), set(names))
                if rebuildable and names and all(self._is_ignored(folder + name) for name in names):
                    result.skip(folder[:-1], rebuildable)  # such as .venv, which holds its own .gitignore
                    continue
            items = self._add_files(folder, names, inside_ignored=inside_ignored)
            for path, status in items.items():
                ignored = inside_ignored or path in ignores.ignored
                if ignored and path not in ignores.tracked and path != folder + b".git":
                    if rebuildable:
                        result.skip(path, rebuildable)
                    else:
                        self._ignored[path] = status
                elif self._reader.add(result, path, status):
                    folders.append((path + b"/", ignored, rebuildable))
            if len(result.found) + self._unchanged_count > MAX_FILES or result.size > MAX_TOTAL_BYTES:
                raise TooLarge(f"it holds over {MAX_FILES:,} paths or {MAX_TOTAL_BYTES / 1e9:g} GB")

    def _names_in(self, folder: bytes) -> list[bytes]:
        """The names in a folder. One that has not changed is not listed again."""
        layout = self._result.layout
        self._watch(folder)
        if self._earlier.names.get(folder) and folder not in self._changed:
            names = self._earlier.names[folder].split(b"/")
        else:
            names = self._reader.names_in(self._result, folder)
        layout.names[folder] = b"/".join(names)
        if b".gitignore" in names:
            self._watch(folder + b".gitignore")
        return names

    def _watch(self, path: bytes) -> None:
        """Have the next scan notice if this path changes."""
        if path in self._earlier.stamps and path not in self._changed:
            self._result.layout.stamps[path] = self._earlier.stamps[path]
        else:
            self._result.layout.watch(self._root, path, self._result.clock)

    def _read_ignores(self, repository: bytes) -> None:
        for source in self._ignores.sources(repository):
            self._watch(source)
        if not self._knows_ignores:
            self._ignores.read(repository)

    def _add_files(self, folder: bytes, names: list[bytes], *, inside_ignored: bool) -> dict[bytes, os.stat_result]:
        """Add a folder's ordinary files. Returns the status of everything else in it, by path."""
        if inside_ignored:
            return self._reader.look_at(self._result, folder, names)
        unchanged = self._add_unchanged_files(folder)
        if unchanged:
            return self._reader.look_at(self._result, folder, unchanged.others)
        return self._add_ordinary_files(folder, names)

    def _add_unchanged_files(self, folder: bytes) -> Files | None:
        """Take over a folder's ordinary files from the earlier scan, if they are as they were. Returns them if so."""
        files = self._earlier.files.get(folder)
        if files is None or folder in self._changed:
            return None
        if folder not in self._unchanged_for_git.result():
            files = files.if_unchanged(self._root, folder, self._result.clock)
            if files is None:
                return None
        if not self._knows_ignores and files.has_any(self._ignores.names_in(folder)):
            return None
        self._result.layout.files[folder] = files
        self._result.unchanged.add(folder)
        self._result.size += files.size
        self._unchanged_count += files.count
        return files

    def _add_ordinary_files(self, folder: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
        """Add all the small, regular files of a folder at once. Returns the status of the rest, by path."""
        result = self._result
        statuses = self._reader.statuses(result, folder, names)
        odd = self._reader.odd_names(folder, names) | self._ignores.names_in(folder)
        ordinary = {
            name: status
            for name, status in statuses.items()
            if S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and name not in odd
        }
        rest = [name for name in names if name not in ordinary]
        if ordinary:
            result.add_ordinary_files(folder, ordinary, rest)
        return {folder + name: statuses[name] for name in rest if name in statuses}

    def _is_ignored(self, path: bytes) -> bool:
        return path in self._ignores.ignored and path not in self._ignores.tracked

    def _add_ignored(self, result: Scan) -> None:
        """Add the ignored files and folders that fit within the limits: files first, and the smallest first."""
        parts = {}
        looks_left = 5 * MAX_IGNORED_FILES  # so that many huge folders cost no more time than a few
        for path in sorted(self._ignored, key=lambda path: (stat.S_ISDIR(self._ignored[path].st_mode), len(path))):
            result.skip(path, CROWDED)
            if looks_left > 0:
                part = Scan(MAX_FILE_BYTES, clock=result.clock)
                if self._walk_ignored(part, path):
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

    def _walk_ignored(self, part: Scan, top: bytes) -> bool:
        """Fill `part` with an ignored file or folder. Returns False as soon as that proves too large."""
        if not self._reader.add(part, top, self._ignored[top]):
            return True
        folders = [top]
        while folders:
            folder = folders.pop()
            names = self._reader.names_in(part, folder + b"/", MAX_IGNORED_FOLDER_FILES + 1)
            note = why_rebuildable(os.path.basename(folder), set(names))
            if note:
                part.skip(folder, note)
                continue
            for path, status in self._reader.look_at(part, folder + b"/", names).items():
                if self._reader.add(part, path, status):
                    folders.append(path)
                if len(part.found) > MAX_IGNORED_FOLDER_FILES or part.size > MAX_IGNORED_FOLDER_BYTES:
                    return False
        return True
