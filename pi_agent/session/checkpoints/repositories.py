"""Finds its way around a project's git repositories by reading their files, so that none of their settings apply."""

import os
import re
from contextlib import suppress
from pathlib import Path

_RULES = (b"info/exclude", b"info/attributes")
# What, in a git folder, can make git run code, and what people write there by hand.
SETTINGS = (b"config", b"config.worktree", b"commondir", b"hooks", *_RULES)
_CONFIG = re.compile(rb"(^|/)\.git/(modules/.+/)?config(\.worktree)?$")
_HOOK = re.compile(rb"(^|/)\.git/(modules/.+/)?(hooks/.+|hooks|commondir)$")


def git_folder(tree: Path) -> Path:
    """The folder with a work tree's HEAD and index."""
    return _follow(tree / ".git", tree / ".git", b"gitdir: ")


def shared_folder(tree: Path) -> Path:
    """The folder with a work tree's objects, refs and hooks."""
    own = git_folder(tree)
    return _follow(own, own / "commondir")


def is_linked_worktree(tree: Path) -> bool:
    """A command can point `.git` at any repository, so that repository must point back."""
    own = git_folder(tree)
    return os.path.realpath(_follow(own, own / "gitdir")) == str(tree / ".git") != str(own)


def is_config(path: bytes) -> bool:
    return bool(_CONFIG.search(path))


def is_hook(path: bytes) -> bool:
    return bool(_HOOK.search(path))


def repository_of_rules(path: bytes) -> bytes | None:
    """The git folder whose own ignore rules or attributes are in this file, if it is such a file."""
    is_rules = b"/.git/" in b"/" + path and path.endswith(_RULES)
    return path.rsplit(b"/", 2)[0] if is_rules else None


def head_moved_since(project: Path, when: float) -> bool:
    """Going by git's own log of HEAD, which a commit, a checkout and a reset all add to."""
    log = git_folder(project) / "logs" / "HEAD"
    return os.path.isfile(log) and log.stat().st_mtime > when


def content_of(path: Path) -> bytes:
    """Empty for anything but a file that can be read."""
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return b""


def _follow(folder: Path, pointer: Path, prefix: bytes = b"") -> Path:
    """In a submodule or a linked work tree, a file says where git's folder really is."""
    target = content_of(pointer).removeprefix(prefix).strip().partition(b"\0")[0]
    return pointer.parent / os.fsdecode(target) if target else folder
