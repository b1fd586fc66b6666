"""What a checkpoint says about each path of the project."""

import stat
from collections.abc import Iterable
from typing import NamedTuple

# Why a path was not stored. The note of such a path begins with one of these, and an empty note gives no reason.
LARGE = b"large"  # then its mode, size and time, so that a change to it can be named
CROWDED = b"crowded"  # ignored by git, and past the limits for that
REBUILDABLE = b"rebuildable"
SPECIAL = b"special"  # a pipe, a socket, or something that cannot be read
QUIET = b"quiet"  # a cache or the agent's own data, which is not worth a word
COMMITS = b"commits"  # a repository's objects; then its refs


class Stored(NamedTuple):
    """One path in a checkpoint. The mode 0 marks a path that was there but was not stored, and `note` says why."""

    mode: int
    blob: bytes
    note: bytes = b""

    @property
    def reason(self) -> bytes:
        return self.note.partition(b" ")[0]


Listing = dict[bytes, Stored]  # by path, relative to the project
Sides = tuple[Stored | None, Stored | None]  # one path in an older and in a newer checkpoint


def is_folder(item: Stored | None) -> bool:
    return item is not None and stat.S_ISDIR(item.mode)


def folders_above(path: bytes) -> list[bytes]:
    """The folders that lead to a path, the nearest first."""
    parts = path.split(b"/")
    return [b"/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


def folder_of(path: bytes) -> bytes:
    """The folder that holds a path, with a slash at its end. For the project itself that is empty."""
    return path[: path.rfind(b"/") + 1]


def is_ordinary(path: bytes) -> bool:
    """Whether it is one of the project's own paths: not outside the project, and not a part of a `.git`."""
    return not path.startswith(b"../") and b".git" not in path.split(b"/")


def names_by_folder(paths: Iterable[bytes]) -> dict[bytes, set[bytes]]:
    names: dict[bytes, set[bytes]] = {}
    for path in paths:
        folder = folder_of(path)
        names.setdefault(folder, set()).add(path[len(folder) :])
    return names


def was_left_out(listing: Listing, path: bytes) -> bool:
    """Whether the checkpoint cannot say what this file held, or that there was none."""
    if path in listing:
        return not listing[path].mode
    above = [listing[folder] for folder in folders_above(path) if folder in listing]
    return path.startswith(b"../") or not all(item.mode for item in above)


def shown(path: bytes) -> str:
    """A path as text that is safe to print."""
    name = path.decode(errors="backslashreplace")
    return name if name.isprintable() else repr(name)


def first_few(names: list[str], limit: int = 8) -> str:
    """The names as one phrase, such as "a, b and 4 more"."""
    text = ", ".join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit:,} more"
    return text
