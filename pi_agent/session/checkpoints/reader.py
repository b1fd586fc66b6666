"""Looks at single folders and paths for a scan, and decides how each is recorded. It follows no link."""

import os
import re
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.files import DRAFT_PREFIX, remove_stale_draft
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.layout import statuses_in
from pi_agent.session.checkpoints.listing import QUIET, SPECIAL, names_by_folder
from pi_agent.session.checkpoints.repositories import SETTINGS, is_linked_worktree, shared_folder
from pi_agent.session.log import is_session_file

_DRAFT = DRAFT_PREFIX.encode()
# A name that may be a session, lead to a repository, or be a draft. It is also found among names joined by slashes.
_ODD_NAME = re.compile(rb"\.(jsonl|git)(/|$)|" + re.escape(_DRAFT))


class ProjectReader:
    """Reads one project. Each method notes what it finds, or cannot read, in the `result` that it is given."""

    def __init__(self, git: Git, paths: Paths) -> None:
        self._git = git
        self._project = paths.project
        self._root = os.path.join(bytes(paths.project), b"")
        self._private = {bytes(path).removeprefix(self._root) for path in (paths.home, paths.cache, *paths.private)}
        self._private_names = names_by_folder(self._private)

    def odd_names(self, folder: bytes, names: list[bytes]) -> set[bytes]:
        """The names in a folder that must go through `add`, even if they are small, regular files."""
        odd = set(self._private_names.get(folder, ()))
        if _ODD_NAME.search(b"/".join(names)):
            odd.update(filter(_ODD_NAME.search, names))
        return odd

    def names_in(self, result: Scan, folder: bytes, limit: int | None = None) -> list[bytes]:
        """The names in a folder, or only the first `limit` of them."""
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

    def look_at(self, result: Scan, folder: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
        """The status of each name, by path."""
        return {folder + name: status for name, status in self.statuses(result, folder, names).items()}

    def statuses(self, result: Scan, folder: bytes, names: list[bytes]) -> dict[bytes, os.stat_result]:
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

    def add(self, result: Scan, path: bytes, status: os.stat_result) -> bool:
        """Record one path. Returns whether it is a folder to go into."""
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
        """Note the git folder of a work tree, if it is the project's own."""
        folder = Path(os.path.realpath(shared_folder(tree)))
        is_ours = folder.is_relative_to(self._project) or is_linked_worktree(tree)
        if is_ours and folder != self._project and os.path.isdir(folder / "objects"):
            result.repositories.add(os.fsencode(os.path.relpath(folder, self._project)))

    def add_settings(self, result: Scan, repository: bytes) -> None:
        """Record the files of a git folder that can make git run code. No others are stored as files."""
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
