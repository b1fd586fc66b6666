"""Lists what a checkpoint holds. git only says what is ignored: it sees no modes, folders or nested repositories."""

import os
import re
import stat
import subprocess
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from stat import S_ISREG

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import DRAFT_PREFIX, remove_stale_draft
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.ignores import Ignores, why_rebuildable
from pi_agent.session.checkpoints.layout import Files, Layout, statuses_in
from pi_agent.session.checkpoints.listing import CROWDED, QUIET, SPECIAL, names_by_folder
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
# A name that may be a session, lead to a repository, or be a draft. It is also found among names joined by slashes.
_ODD_NAME = re.compile(rb"\.(jsonl|git)(/|$)|" + re.escape(_DRAFT))


class TooLarge(AgentError):
    """The folder is past the stated limits of a checkpoint."""


class HoldsHome(AgentError):
    """The folder is the user's home or lies above it, so a checkpoint would copy every credential."""


def scan(git: Git, paths: Paths, pinned: Collection[bytes], earlier: Layout | None = None) -> Scan:
    """Everything in the project, and the `pinned` files. No link is followed."""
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
    """Takes all that git does not ignore, and then as much of the rest as fits, the smallest first."""

    def __init__(self, git: Git, paths: Paths, earlier: Layout, beside: ThreadPoolExecutor) -> None:
        self._git = git
        self._project = paths.project
        self._root = os.path.join(bytes(paths.project), b"")
        self._private = {bytes(path).removeprefix(self._root) for path in (paths.home, paths.cache, *paths.private)}
        self._private_names = names_by_folder(self._private)
        self._ignored: dict[bytes, os.stat_result] = {}
        self._result = Scan(MAX_FILE_BYTES)
        self._unchanged_count = 0
        self._earlier = earlier
        self._unchanged_for_git = beside.submit(earlier.unchanged_for_git, git, self._root)
        self._ignores = Ignores(git, self._root, MAX_SECONDS)
        self._changed = earlier.changed(self._root, self._result.clock)
        self._knows_ignores = bool(earlier.stamps) and not self._changed
        self._knows_ignores &= earlier.user_rules == self._ignores.user_rules
        if self._knows_ignores:
            self._ignores.add(earlier.ignored)
            self._ignores.tracked = earlier.tracked

    def run(self) -> Scan:
        result = self._result
        self._walk_project()
        self._add_ignored(result)
        for repository in result.repositories:
            self._add_settings(result, repository)
        result.layout.user_rules = self._ignores.user_rules
        result.layout.ignored = self._ignores.ignored
        result.layout.tracked = self._ignores.tracked
        return result

    def _walk_project(self) -> None:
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
            if inside_ignored:
                items = self._look_at(result, folder, names)
            elif files := self._add_unchanged_files(folder):
                items = self._look_at(result, folder, files.others)
            else:
                items = self._add_ordinary_files(folder, names)
            for path, status in items.items():
                ignored = inside_ignored or path in ignores.ignored
                if ignored and path not in ignores.tracked and path != folder + b".git":
                    if rebuildable:
                        result.skip(path, rebuildable)
                    else:
                        self._ignored[path] = status
                elif self._add(result, path, status):
                    folders.append((path + b"/", ignored, rebuildable))
            if len(result.found) + self._unchanged_count > MAX_FILES or result.size > MAX_TOTAL_BYTES:
                raise TooLarge(f"it holds over {MAX_FILES:,} paths or {MAX_TOTAL_BYTES / 1e9:g} GB")

    def _names_in(self, folder: bytes) -> list[bytes]:
        """A folder that has not changed still has the same names."""
        layout = self._result.layout
        self._watch(folder)
        if self._earlier.names.get(folder) and folder not in self._changed:
            names = self._earlier.names[folder].split(b"/")
        else:
            names = self._list(self._result, folder)
        layout.names[folder] = b"/".join(names)
        if b".gitignore" in names:
            self._watch(folder + b".gitignore")
        return names

    def _watch(self, path: bytes) -> None:
        if path in self._earlier.stamps and path not in self._changed:
            self._result.layout.stamps[path] = self._earlier.stamps[path]
        else:
            self._result.layout.watch(self._root, path, self._result.clock)

    def _read_ignores(self, repository: bytes) -> None:
        for source in self._ignores.sources(repository):
            self._watch(source)
        if not self._knows_ignores:
            self._ignores.read(repository)

    def _add_unchanged_files(self, folder: bytes) -> Files | None:
        """The folder's ordinary files, if the last scan's word about them still holds."""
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
        """Does what `_add` would for nearly every path, at a fraction of the cost. Returns the others."""
        result = self._result
        statuses = self._statuses(result, folder, names)
        odd = self._odd_names(folder, names)
        ordinary = {
            name: status
            for name, status in statuses.items()
            if S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and name not in odd
        }
        rest = [name for name in names if name not in ordinary]
        if ordinary:
            result.add_ordinary_files(folder, ordinary, rest)
        return {folder + name: statuses[name] for name in rest if name in statuses}

    def _odd_names(self, folder: bytes, names: list[bytes]) -> set[bytes]:
        """The names in a folder that `_add` must see, whatever their status."""
        odd = self._private_names.get(folder, set()) | self._ignores.names_in(folder)
        if _ODD_NAME.search(b"/".join(names)):
            odd.update(filter(_ODD_NAME.search, names))
        return odd

    def _is_ignored(self, path: bytes) -> bool:
        return path in self._ignores.ignored and path not in self._ignores.tracked

    def _add_ignored(self, result: Scan) -> None:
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
        """Fill `part` with an ignored file or folder. Gives up, with False, as soon as that proves too much."""
        folders = [top] if self._add(part, top, self._ignored[top]) else []
        while folders:
            folder = folders.pop()
            names = self._list(part, folder + b"/", MAX_IGNORED_FOLDER_FILES + 1)
            if note := why_rebuildable(os.path.basename(folder), set(names)):
                part.skip(folder, note)
                continue
            for path, status in self._look_at(part, folder + b"/", names).items():
                if self._add(part, path, status):
                    folders.append(path)
                if len(part.found) > MAX_IGNORED_FOLDER_FILES or part.size > MAX_IGNORED_FOLDER_BYTES:
                    return False
        return True

    def _list(self, result: Scan, folder: bytes, limit: int | None = None) -> list[bytes]:
        try:
            if limit is None:
                return os.listdir(self._root + folder)
            with os.scandir(self._root + folder) as items:
                return [item.name for item in islice(items, limit)]
        except OSError:
            if not folder:
                raise
            result.skip(folder[:-1], SPECIAL)
            return []

    def _look_at(self, result: Scan, folder: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
        """The status of each name, by path."""
        return {folder + name: status for name, status in self._statuses(result, folder, names).items()}

    def _statuses(self, result: Scan, folder: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
        """The status of each name that has one. The others are noted in `result`."""
        self._git.check()
        with suppress(OSError):
            return dict(zip(names, statuses_in(self._root + folder, names), strict=True))
        statuses = {}
        for name in names:  # one by one, to find which cannot be read
            try:
                statuses[name] = os.lstat(self._root + folder + name)
            except OSError:
                result.skip(folder + name, SPECIAL)
        return statuses

    def _add(self, result: Scan, path: bytes, status: os.stat_result) -> bool:
        """Returns whether it is a folder to go into."""
        place = self._root + path
        if os.path.basename(path).startswith(_DRAFT):  # a kill in mid-save leaves one, and only this walk passes by
            remove_stale_draft(Path(os.fsdecode(place)))
            return False
        if path in self._private or (path.endswith(b".jsonl") and os.path.isfile(place) and is_session_file(place)):
            result.skip(path, QUIET)
            return False
        result.add(path, status)
        if place.endswith(b"/.git"):
            self._add_repository(result, Path(os.fsdecode(place)).parent)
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
                elif not result.is_packed(path):
                    result.add(path, status)
