"""Gathers the facts that identify a folder on disk. A fact that a git checkout could copy is no proof."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_agent.config.births import UNKNOWN, Birth, birth_of

SECOND = 1_000_000_000


class Sighting(msgspec.Struct, frozen=True):
    """How a folder looks at one moment.

    Attributes:
        repository: Stands for the git folder that all of a repository's worktrees share. Empty if there is none.
        keepsake: When git made this checkout, to the nanosecond. A move to another disk or a backup keeps that,
            a clone gets its own, and no stranger knows it.
    """

    path: bytes
    birth: Birth
    repository: str = ""
    keepsake: int = 0

    @classmethod
    def of(cls, folder: Path) -> "Sighting":
        """Look at a folder now. Its `.git` is a folder in a main checkout, and a file in a linked worktree."""
        birth = birth_of(folder)
        git = folder / ".git"
        with suppress(OSError, ValueError):
            status = os.lstat(git)
            if stat.S_ISDIR(status.st_mode):
                return cls(bytes(folder), birth, _name_of(git), _modified(git / "description"))
            if stat.S_ISREG(status.st_mode):
                return cls(bytes(folder), birth, _repository_of_worktree(folder, birth), status.st_mtime_ns)
        return cls(bytes(folder), birth)

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self.path))

    def is_still_there(self) -> bool:
        return os.path.isdir(self.path) and birth_of(self.folder).time == self.birth.time

    def has_anything_born_before(self, time: int) -> bool:
        return any(birth_of(entry).time <= time for entry in self._entries())

    def predates(self, time: int) -> bool:
        """Whether this folder, or one that it was restored from, can have existed then."""
        if self.birth.time <= time or 0 < self.keepsake <= time:
            return True
        return any(_modified(entry) <= time for entry in self._entries())

    def _entries(self) -> list[Path]:
        try:
            return [entry for entry in self.folder.iterdir() if entry.name != ".git"]
        except OSError:
            return []


def _repository_of_worktree(folder: Path, birth: Birth) -> str:
    """The repository that a worktree belongs to, or nothing.

    Anyone can write a `.git` file, so the repository must point back, and must have done so for this very folder.
    """
    own = _target_of(folder / ".git")
    back = own / "gitdir"
    if own.parent.name != "worktrees" or not back.is_file():
        return ""
    if _target_of(back) != folder / ".git" or back.stat().st_ctime_ns < birth.time:
        return ""
    return _name_of(own.parent.parent)


def _target_of(pointer: Path) -> Path:
    with pointer.open("rb") as file:
        target = file.readline(10_000).removeprefix(b"gitdir: ").strip()
    return Path(os.path.realpath(pointer.parent / os.fsdecode(target)))


def _name_of(git_folder: Path) -> str:
    birth = birth_of(git_folder)
    made = _modified(git_folder / "description")
    if birth == UNKNOWN and not made:
        return ""
    return f"{git_folder.lstat().st_ino}-{made or birth.time}"


def _modified(path: Path) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return 0
