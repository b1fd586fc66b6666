"""Tells one folder from another by its inode and time of birth, which a rename keeps and no copy or checkout has."""

import ctypes
import os
import struct
import sys
from pathlib import Path
from typing import NamedTuple

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_INO_AND_BTIME = 0x900
_STATX = struct.Struct("=I28xQ40xqI")  # the mask, the inode, and the birth's seconds and nanoseconds
_LIBC = ctypes.CDLL(None)


class Birth(NamedTuple):
    """Identifies a folder. An inode alone is not enough, as the next folder often gets that of a deleted one."""

    inode: int
    time: int  # in nanoseconds


UNKNOWN = Birth(0, 0)


def birth_of(path: Path) -> Birth:
    """A path's birth, or UNKNOWN if it is missing or its file system keeps none. A link is not followed."""
    if sys.platform == "darwin":
        try:
            status = os.lstat(path)
        except OSError:
            return UNKNOWN
        return Birth(status.st_ino, int(status.st_birthtime * 1e9))
    answer = ctypes.create_string_buffer(256)
    statx = getattr(_LIBC, "statx", None)  # Python's own `stat` leaves the birth out
    if not statx or statx(_AT_FDCWD, bytes(path), _AT_SYMLINK_NOFOLLOW, _STATX_INO_AND_BTIME, answer):
        return UNKNOWN
    mask, inode, seconds, nanoseconds = _STATX.unpack_from(answer)
    if mask & _STATX_INO_AND_BTIME != _STATX_INO_AND_BTIME or not seconds:
        return UNKNOWN
    return Birth(inode, seconds * 1_000_000_000 + nanoseconds)


def settle_birth(folder: Path) -> None:
    """Fix a folder's birth with an empty change. In a container, a folder of the image is reborn at its first write."""
    try:
        os.chown(folder, -1, -1)
    except OSError:  # then no other write can come either
        return
