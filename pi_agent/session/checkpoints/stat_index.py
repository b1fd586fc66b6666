"""Has git find which files have changed since the last scan, by giving it an index of how they looked then.

Git does that in half the time, on every core, and while this process does other work. It only compares each file's
status with its entry, and reads no file. It may compare whole seconds only, so a newer file must have no entry.
"""

import os
import struct
import tempfile
from collections.abc import Iterable

from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints.git import EMPTY_BLOB, Git
from pi_agent.session.checkpoints.listing import folder_of

MIN_FILES = 2_000  # with fewer, starting git takes longer than it saves
HEADER = struct.Struct(">4sII")  # a signature, the version and the number of entries
_ENTRY = struct.Struct(">10I20sH")  # ctime, mtime, device, inode, mode, owner, group, size, blob and the path's length
_ANY_BLOB = bytes.fromhex(EMPTY_BLOB.decode())  # with another, git would take every empty file for changed
_NO_CHECKSUM = bytes(20)
_SECOND = 1_000_000_000
_32_BITS = 0xFFFF_FFFF
_LONGEST_LENGTH = 0xFFF


def entries_for(folder: bytes, statuses: Iterable[tuple[bytes, os.stat_result]], settled: int) -> bytes:
    """The index entries for these files of one folder, or none at all if any has changed since the time `settled`."""
    parts: list[bytes] = []
    for name, status in statuses:
        changed = status.st_ctime_ns
        modified = status.st_mtime_ns
        if changed >= settled:
            return b""
        length = len(folder) + len(name)
        entry = _ENTRY.pack(
            changed // _SECOND & _32_BITS,
            changed % _SECOND,
            modified // _SECOND & _32_BITS,
            modified % _SECOND,
            status.st_dev & _32_BITS,
            status.st_ino & _32_BITS,
            status.st_mode,
            status.st_uid,
            status.st_gid,
            status.st_size,
            _ANY_BLOB,
            length if length < _LONGEST_LENGTH else _LONGEST_LENGTH,
        )
        parts += (entry, folder, name, bytes(8 - (_ENTRY.size + length) % 8))  # padded to a multiple of eight bytes
    return b"".join(parts)


def unchanged_folders(git: Git, root: bytes, entries: dict[bytes, bytes], count: int) -> set[bytes]:
    """The folders whose files all still match their `entries`, of which there are `count`. Empty if git cannot say."""
    if count < MIN_FILES:
        return set()
    try:
        with tempfile.NamedTemporaryFile(dir=git.folder) as index:
            # Unsorted, which does not matter to a command that goes through them one by one.
            index.write(b"".join([HEADER.pack(b"DIRC", 2, count), *entries.values(), _NO_CHECKSUM]))
            index.flush()
            os.utime(index.name, (0, 0))  # or git would read any file that is dated later than the index
            command = ["-C", os.fsdecode(root), "--work-tree=.", "diff-files", "--name-only", "-z"]
            changed = git.run(*command, GIT_INDEX_FILE=index.name).split(b"\0")[:-1]
    except (AgentError, OSError):
        return set()
    return entries.keys() - set(map(folder_of, changed))
