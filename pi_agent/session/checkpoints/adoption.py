"""Lets a first checkpoint take unchanged files from git's own objects, in place of reading and compressing each.

A blob stands for a file only if the file is just as git's index saw it, and git can have converted nothing. The blobs
are copied into the store, so nothing that later happens to the repository can harm a checkpoint.
"""

import os
import re
import struct
from contextlib import suppress
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints import scan
from pi_agent.session.checkpoints.git import Git, quoted
from pi_agent.session.checkpoints.layout import Found
from pi_agent.session.checkpoints.repositories import content_of, git_folder, shared_folder

_MIN_INDEX_BYTES = 20_000  # about 200 files, below which reading them is quicker
_HEADER = struct.Struct(">4sII")
_ENTRY = struct.Struct(">IIII4xI12xI20sH")  # ctime, mtime, inode, size, blob and flags
_EXTENDED = 0x4000
_SECOND = 1_000_000_000
_NO_STAMP = -2  # which no file has
_ATTRIBUTES = b".gitattributes"
# Converting line ends always changes the size, which is checked. These need not.
_HIDDEN_CONVERSION = re.compile(rb'filter=(?!lfs\s)|\bident\b|working-tree-encoding|\[filter(?! "lfs")|\[include', re.I)
_LFS_POINTER_SIZES = range(100, 1024)


class Adoption:
    """Call `copy_blobs`, which can run beside the scan, and then `blobs_for`."""

    def __init__(self, git: Git, project: Path) -> None:
        self._git = git
        self._project = project
        self._shared = shared_folder(project)
        self._index = git_folder(project) / "index"
        self._entries: dict[bytes, tuple[int, bytes, int]] = {}  # by path: the scan's stamp, the blob and the size
        self._copied: set[bytes] = set()  # each is a blob and its size
        with suppress(OSError, struct.error, ValueError):
            self._entries = _read_index(self._index)

    def copy_blobs(self) -> None:
        """If that fails, as in a damaged repository, every file is read."""
        wanted = {blob: size for _, blob, size in self._entries.values() if size <= scan.MAX_FILE_BYTES}
        if not wanted or len(wanted) > scan.MAX_FILES or sum(wanted.values()) > scan.MAX_TOTAL_BYTES:
            return
        with suppress(AgentError):
            check = ["cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)"]
            sizes = self._run(check, list(wanted)).splitlines()
            usable = {b"%s %d" % pair for pair in wanted.items()}.intersection(sizes)
            pack = ["pack-objects", "--quiet", "--window=0", "--compression=1", "objects/pack/pack"]
            if usable:
                self._run(pack, [line[:40] for line in sizes if line in usable])
            self._copied = usable

    def blobs_for(self, found: dict[bytes, Found]) -> dict[bytes, bytes]:
        """By path, the blobs in the store that hold these files' exact bytes."""
        if not self._copied:
            return {}
        unchanged = {path for path, entry in self._entries.items() if found.get(path, (0, 0))[1] == entry[0]}
        if any(path.endswith(_ATTRIBUTES) for path in self._entries.keys() - unchanged):
            return {}  # so the rules under which git read the files are not known
        rules = self._rules([path for path in found if path.endswith(_ATTRIBUTES)])
        if _HIDDEN_CONVERSION.search(rules):
            return {}
        doubtful_sizes = _LFS_POINTER_SIZES if b"filter=lfs" in rules else ()
        return {
            path: blob
            for path, (_, blob, size) in self._entries.items()
            if path in unchanged and b"%s %d" % (blob, size) in self._copied and size not in doubtful_sizes
        }

    def _rules(self, attribute_files: list[bytes]) -> bytes:
        """The text of every file that can have told git to convert something."""
        configs = [self._shared / "config", self._index.with_name("config.worktree")]
        own_settings = b"\n".join(map(content_of, configs))
        named = re.findall(rb'(?im)^\s*attributesfile\s*=\s*"?([^"\n]*)', own_settings)
        files = [self._project / os.path.expanduser(os.fsdecode(name)) for name in (*attribute_files, *named)]
        files += [self._shared / "info" / "attributes", Path("/etc/gitattributes")]
        files.append(self._git.user_file("core.attributesFile", "attributes"))
        return b"\n".join([own_settings, *map(content_of, files), b""])

    def _run(self, arguments: list[str], lines: list[bytes]) -> bytes:
        with self._git.start(*arguments, GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(self._shared / "objects")) as process:
            return process.communicate(b"\n".join(lines) + b"\n")[0]


def _read_index(index: Path) -> dict[bytes, tuple[int, bytes, int]]:
    """The entries of formats 2 and 3. A file that is no older than the index may have changed within the same tick."""
    status = index.stat()
    data = content_of(index) if status.st_size >= _MIN_INDEX_BYTES else b""
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3):
        return {}
    entries = {}
    start = _HEADER.size
    for _ in range(count):
        changed, changed_ns, modified, modified_ns, inode, size, blob, flags = _ENTRY.unpack_from(data, start)
        name = start + _ENTRY.size + (2 if flags & _EXTENDED else 0)
        end = data.index(0, name)
        changed = changed * _SECOND + changed_ns
        stamp = hash((inode, size, modified * _SECOND + modified_ns, changed))
        entries[data[name:end]] = (stamp if changed < status.st_mtime_ns else _NO_STAMP, blob.hex().encode(), size)
        start += (end - start + 8) & ~7  # each is padded to a multiple of eight bytes
    return entries
