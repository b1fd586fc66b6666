"""Ties the submodules and linked worktrees inside a copy to the copy's own repository.

Each has a `.git` file that says where its git folder is. As copied, that leads to the project's, or nowhere.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.repositories import content_of, git_folder, shared_folder

WORKTREE_SETTING = re.compile(rb"(?m)^\s*worktree = (.*)$")
_NOT_COPIED = shutil.ignore_patterns("*.lock", "*.ipc", "gitdir", "commondir")  # .ipc is the socket of core.fsmonitor


def tie_inner_trees(project: Path, copy: Path) -> None:
    """Call it once the copy has its `.git`."""
    own = git_folder(project).resolve()
    for original in _submodule_folders(own):
        setting = WORKTREE_SETTING.search(content_of(original / "config"))
        tree = _tree_in_copy(original / os.fsdecode(setting[1]), project, copy) if setting else None
        folder = copy / ".git" / original.relative_to(own)
        if tree and folder.resolve() == folder:
            _tie_submodule(tree, folder)
    for pointer in shared_folder(project).glob("worktrees/*/gitdir"):
        dot_git = pointer.parent / os.fsdecode(content_of(pointer).strip())
        tree = _tree_in_copy(dot_git.parent, project, copy)
        if tree:
            _tie_worktree(tree, pointer.parent, copy / ".git" / "worktrees" / pointer.parent.name)


def _submodule_folders(repository: Path) -> Iterator[Path]:
    """The git folders of its submodules, and of theirs."""
    for folder, below, files in os.walk(repository / "modules"):
        if "HEAD" in files:
            below[:] = [name for name in below if name == "modules"]
            yield Path(folder)


def _tree_in_copy(tree: Path, project: Path, copy: Path) -> Path | None:
    """The copy of a work tree, if that lies inside the project and has a `.git` file."""
    tree = Path(os.path.realpath(tree))
    if project not in tree.parents:
        return None
    copied = copy / tree.relative_to(project)
    dot_git = copied / ".git"
    return copied if dot_git.is_file() and dot_git.resolve() == dot_git else None


def _tie_submodule(tree: Path, folder: Path) -> None:
    setting = b"\tworktree = " + os.fsencode(os.path.relpath(tree, folder))
    write_atomically(folder / "config", WORKTREE_SETTING.sub(lambda _: setting, content_of(folder / "config")))
    _point(tree, folder)


def _tie_worktree(tree: Path, original: Path, folder: Path) -> None:
    shutil.copytree(original, folder, symlinks=True, ignore=_NOT_COPIED)
    (folder / "gitdir").write_bytes(bytes(tree / ".git") + b"\n")
    (folder / "commondir").write_bytes(b"../..\n")
    _point(tree, folder)


def _point(tree: Path, folder: Path) -> None:
    """By a relative path, which also holds where a sandbox shows the copy at the project's path."""
    write_atomically(tree / ".git", b"gitdir: %s\n" % os.fsencode(os.path.relpath(folder, tree)))
