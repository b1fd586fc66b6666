"""Lets a first checkpoint take unchanged files from git's own objects, in place of reading and compressing each.

A blob stands for a file only if the file is just as git's index saw it, and git can have converted nothing. The blobs
are copied into the store, so nothing that later happens to the repository can harm a checkpoint.
"""

import os
import re
import struct
from binascii import hexlify
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints import scan
from pi_agent.session.checkpoints.git import Git, quoted
from pi_agent.session.checkpoints.layout import Found
from pi_agent.session.checkpoints.repositories import content_of, git_folder, shared_folder
from pi_agent.session.checkpoints.stat_index import HEADER

_MIN_INDEX_BYTES = 20_000  # about 200 files, below which reading them is quicker
_ENTRY = struct.Struct(">IIII4xI12xI20sH")  # ctime, mtime, inode, size, blob and flags
_EXTENDED = 0x4000
_SECOND = 1_000_000_000
_NO_STAMP = -2  # which no file has
_ATTRIBUTES = b".gitattributes"
# Converting line ends always changes the size, which is checked. These need not.
_HIDDEN_CONVERSION = re.compile(rb'filter=(?!lfs\s)|\bident\b|working-tree-encoding|\[filter(?! "lfs")|\[include', re.I)
_LFS_POINTER_SIZES = range(100, 1024)


class _Entry(msgspec.Struct, gc=False):
    """A file as git's index has it. `stamp` is the one that a scan gives the file if it has not changed since."""

    path: bytes
    stamp: int
    blob: bytes
    size: int


class Adoption:
    """Takes over a repository's blobs. Call `copy_blobs`, which can run beside the scan, and then `blobs_for`."""

    def __init__(self, git: Git, project: Path) -> None:
        self._git = git
        self._project = project
        self._shared = shared_folder(project)
        self._index = git_folder(project) / "index"
        self._entries: list[_Entry] = []
        self._copied: list[_Entry] = []

    def copy_blobs(self) -> None:
        """Copy the blobs that git has packed. If that fails, as in a damaged repository, every file is read."""
        with suppress(OSError, struct.error, ValueError):
            self._entries = _read_index(self._index)
        if not self._entries or len(self._entries) > scan.MAX_FILES:
            return
        loose = self._loose_objects()  # each takes longer to copy than its file takes to read
        wanted = [entry for entry in self._entries if entry.size <= scan.MAX_FILE_BYTES and entry.blob not in loose]
        if not wanted or sum(entry.size for entry in wanted) > scan.MAX_TOTAL_BYTES:
            return
        with suppress(AgentError):
            sizes = self._run(["cat-file", "--buffer", "--batch-check=%(objectsize)"], wanted).splitlines()
            usable = [entry for entry, size in zip(wanted, sizes, strict=True) if size == b"%d" % entry.size]
            if usable:
                self._run(["pack-objects", "--quiet", "--window=0", "--compression=1", "objects/pack/pack"], usable)
            self._copied = usable

    def blobs_for(self, found: dict[bytes, Found]) -> dict[bytes, bytes]:
        """By path, the blobs in the store that hold these files' exact bytes."""

        def unchanged(entries: list[_Entry]) -> list[_Entry]:
            return [entry for entry in entries if found.get(entry.path, (0, 0))[1] == entry.stamp]

        if not self._copied:
            return {}
        tracked_rules = [entry for entry in self._entries if entry.path.endswith(_ATTRIBUTES)]
        if unchanged(tracked_rules) != tracked_rules:
            return {}  # so the rules under which git read the files are not known
        rules = self._rules([path for path in found if path.endswith(_ATTRIBUTES)])
        if _HIDDEN_CONVERSION.search(rules):
            return {}
        doubtful_sizes = _LFS_POINTER_SIZES if b"filter=lfs" in rules else ()
        return {entry.path: entry.blob for entry in unchanged(self._copied) if entry.size not in doubtful_sizes}

    def _loose_objects(self) -> set[bytes]:
        found: set[bytes] = set()
        for folder in (self._shared / "objects").glob("[0-9a-f][0-9a-f]"):
            with suppress(OSError):
                prefix = folder.name.encode()
                found.update(prefix + name for name in os.listdir(bytes(folder)))
        return found

    def _rules(self, attribute_files: list[bytes]) -> bytes:
        """The text of every file that can have told git to convert something."""
        configs = [self._shared / "config", self._index.with_name("config.worktree")]
        own_settings = b"\n".join(map(content_of, configs))
        named = re.findall(rb'(?im)^\s*attributesfile\s*=\s*"?([^"\n]*)', own_settings)
        files = [self._project / os.path.expanduser(os.fsdecode(name)) for name in (*attribute_files, *named)]
        files += [self._shared / "info" / "attributes", Path("/etc/gitattributes")]
        files.append(self._git.user_file("core.attributesFile", "attributes"))
        return b"\n".join([own_settings, *map(content_of, files), b""])

    def _run(self, arguments: list[str], entries: list[_Entry]) -> bytes:
        """Run git on these entries' blobs, with the project's objects in sight."""
        with self._git.start(*arguments, GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(self._shared / "objects")) as process:
            return process.communicate(b"\n".join([entry.blob for entry in entries]) + b"\n")[0]


def _read_index(index: Path) -> list[_Entry]:
    """The entries of an index in format 2 or 3. Raises struct.error if it is too small to be worth reading."""
    status = index.stat()
    data = content_of(index) if status.st_size >= _MIN_INDEX_BYTES else b""
    signature, version, count = HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3):
        return []
    written = status.st_mtime_ns
    entries = []
    start = HEADER.size
    for _ in range(count):
        changed, changed_ns, modified, modified_ns, inode, size, blob, flags = _ENTRY.unpack_from(data, start)
        name = start + _ENTRY.size + (2 if flags & _EXTENDED else 0)
        end = data.index(0, name)
        changed = changed * _SECOND + changed_ns
        stamp = hash((inode, size, modified * _SECOND + modified_ns, changed))
        if changed >= written:  # it may have changed again within the same tick
            stamp = _NO_STAMP
        entries.append(_Entry(data[name:end], stamp, hexlify(blob), size))
        start += (end - start + 8) & ~7  # each is padded to a multiple of eight bytes
    return entries
