"""Asks git what a project ignores, and knows which ignored folders can be rebuilt."""

import os
import subprocess
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.listing import QUIET, REBUILDABLE, names_by_folder
from pi_agent.session.checkpoints.repositories import content_of, git_folder, shared_folder

_DEPENDENCIES = {b"node_modules", b"bower_components", b".venv", b".tox", b".nox", b"__pypackages__", b"Pods"}
_CACHES = {
    *(b"__pycache__", b".cache", b".mypy_cache", b".pytest_cache", b".ruff_cache", b".hypothesis"),
    *(b".gradle", b".next", b".nuxt", b".parcel-cache", b".svelte-kit", b".turbo"),
}


def why_rebuildable(name: bytes, children: set[bytes]) -> bytes | None:
    """The note for a folder that need not be stored if git ignores it."""
    if name in _CACHES:
        return QUIET
    if name in _DEPENDENCIES or not children.isdisjoint((b"pyvenv.cfg", b"CACHEDIR.TAG", b"conda-meta")):
        return REBUILDABLE
    return None


class Ignores:
    """What each repository in the project ignores, and which of those paths it tracks all the same.

    `read` raises subprocess.TimeoutExpired once all the listing has taken `seconds`.
    """

    def __init__(self, git: Git, root: bytes, seconds: float) -> None:
        self.ignored: set[bytes] = set()
        self.tracked: set[bytes] = set()  # with the folders that lead to them
        self._names: dict[bytes, set[bytes]] = {}  # `ignored` again, by folder
        self._git = git
        self._root = root
        self._deadline = time.monotonic() + seconds
        self.user_rules = content_of(git.user_file("core.excludesFile", "ignore"))

    def sources(self, folder: bytes) -> list[bytes]:
        """The files, beside each `.gitignore`, on which the answer for this repository depends."""
        tree = Path(os.fsdecode(self._root + folder))
        return [bytes(git_folder(tree) / "index"), bytes(shared_folder(tree) / "info" / "exclude")]

    def names_in(self, folder: bytes) -> set[bytes]:
        """The names in this folder that are ignored."""
        return self._names.get(folder, set())

    def add(self, ignored: Collection[bytes]) -> None:
        self.ignored.update(ignored)
        for folder, names in names_by_folder(ignored).items():
            self._names[folder] = self.names_in(folder) | names

    def read(self, folder: bytes) -> None:
        """Ask git about the repository whose work tree is this folder."""
        tree = Path(os.fsdecode(self._root + folder))
        index = git_folder(tree) / "index"
        with tempfile.NamedTemporaryFile(dir=self._git.folder) as excludes:
            excludes.write(self.user_rules + b"\n" + content_of(shared_folder(tree) / "info" / "exclude"))
            excludes.flush()
            options = ["-C", str(tree), "--work-tree=.", "-c", f"core.excludesFile={excludes.name}"]
            status = self._list(*options, "status", "--porcelain", "--ignored=matching", "--untracked-files=normal")
            ignored = [folder + line[3:].removesuffix(b"/") for line in status if line.startswith(b"!! ")]
            self.add(ignored)
            if ignored and index.is_file():
                self._read_tracked(folder, options, index)

    def _read_tracked(self, folder: bytes, options: list[str], index: Path) -> None:
        try:
            paths = self._list(*options, "ls-files", "-ci", "--exclude-standard", GIT_INDEX_FILE=str(index))
        except AgentError:  # a split or SHA-256 index can be read only with the project's own settings
            return
        for path in paths:
            while path:
                self.tracked.add(folder + path)
                path = path.rpartition(b"/")[0]

    def _list(self, *arguments: str, **variables: str) -> list[bytes]:
        timeout = self._deadline - time.monotonic()
        if timeout <= 0:
            raise subprocess.TimeoutExpired("git", 0)
        return self._git.run("--no-optional-locks", *arguments, "-z", timeout=timeout, **variables).split(b"\0")
