"""A project's checkpoint store: a bare git repository under the agent's home, with no index and so no stale locks.

A checkpoint is a tree with one blob for each path, named `BUCKET/MODE:QUOTED-PATH`. That holds any name and any mode,
and git never touches the project's files, so no attribute can change their bytes.
"""

import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes
from zlib import crc32

import msgspec

from pi_agent.config.paths import Paths, key_for
from pi_agent.core.errors import AgentError
from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.scan import SKIPPED, UNSURE, Found, scan

_FORMAT = "v1"


class Stored(NamedTuple):
    mode: int
    blob: bytes


class _Last(msgspec.Struct):
    """The latest checkpoint and its scan, so that the next one reads only what changed."""

    tree: str = ""
    found: dict[bytes, Found] = {}


class Store:
    def __init__(self, paths: Paths, folder: Path | None = None) -> None:
        self.folder = folder or paths.home / "checkpoints" / _FORMAT / paths.project_key
        self.git = Git(self.folder, paths.project)
        self._paths = paths

    def has(self, session_id: str, tree: str) -> bool:
        """Equal files make equal trees, so only the session's own ref shows that it took this one here."""
        return bool(re.fullmatch("[0-9a-f]{40}", tree)) and (self._refs(session_id) / tree).exists()

    def save(self, session_id: str, skipping_as: str | None = None) -> str:
        """Store the project for as long as this session exists, and return the tree. Skips what a given tree did."""
        with self._locked(fcntl.LOCK_SH):
            self._create()
            earlier = self.listing(skipping_as) if skipping_as and self.has(session_id, skipping_as) else {}
            found = scan(self.git, self._paths, [path for path, item in earlier.items() if not item.mode])
            last = self._read_last()
            changed = [path for path, item in found.items() if item[1] == UNSURE or last.found.get(path) != item]
            if changed or len(found) != len(last.found) or not last.tree:
                (self.folder / "last").unlink(missing_ok=True)  # if it is the cause of a failure, it causes only one
                last = _Last(self._write_tree(found, changed, last), found)
                write_atomically(self.folder / "last", msgspec.msgpack.encode(last))
            self._keep(last.tree, session_id)
            return last.tree

    def listing(self, tree: str) -> dict[bytes, Stored]:
        rows = re.findall(rb"blob (\w+)\t\w+/(\d+):(.*)", self.git.run("ls-tree", "-r", tree))
        return {unquote_to_bytes(path): Stored(int(mode, 8), blob) for blob, mode, path in rows}

    def differences(self, old: str, new: str) -> set[bytes]:
        names = self.git.run("diff-tree", "-r", "--name-only", old, new).split()
        return {unquote_to_bytes(name.partition(b":")[2]) for name in names}

    def read(self, blobs: list[bytes]) -> Iterator[bytes]:
        with self.git.start("cat-file", "--batch") as process:
            assert process.stdin and process.stdout
            for blob in blobs:
                process.stdin.write(blob + b"\n")
                process.stdin.flush()
                size = process.stdout.readline().rpartition(b" ")[2].strip()
                if not size.isdigit() or len(data := process.stdout.read(int(size) + 1)) <= int(size):
                    raise AgentError(f"The checkpoint store {self.folder} is damaged: it lacks {blob.decode()}.")
                yield data[:-1]

    def share(self, session_id: str, fork_id: str) -> None:
        with self._locked(fcntl.LOCK_SH):
            for ref in self._refs(session_id).glob("[0-9a-f]*"):
                self._keep(ref.name, fork_id)

    def release(self, session_id: str) -> None:
        """Free the trees that no other session has."""
        with self._locked(fcntl.LOCK_EX):
            shutil.rmtree(self._refs(session_id), ignore_errors=True)
            if not any(self.folder.glob("refs/*/*")):
                shutil.rmtree(self.folder)
                return
            # Nothing else runs now, so all but `last` are what a kill left behind.
            for pattern in ("last", "fast_import_crash_*", "tmp*", "objects/pack/*.keep", "objects/pack/tmp_*"):
                for leftover in self.folder.glob(pattern):
                    leftover.unlink()
            self.git.run("repack", "-a", "-d", "-n", "-q", "--window=0", "--no-write-bitmap-index")
            self.git.run("prune", "--expire=now")

    @contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        """Agents share a store. Freeing needs it alone, or it would prune what is being written."""
        for folder in (self.folder.parent.parent, self.folder.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(f"{self.folder}.lock", os.O_RDONLY | os.O_CREAT, 0o600)) as lock:
            fcntl.flock(lock, kind)
            yield

    def _create(self) -> None:
        """This is all that git needs of a repository. Unlike `git init`, it is safe to repeat, to race and to kill."""
        for folder in (self.folder, self.folder / "objects", self.folder / "refs"):
            folder.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.folder / "HEAD", b"ref: refs/heads/unused\n")

    def _refs(self, session_id: str) -> Path:
        return self.folder / "refs" / key_for(Path(session_id))

    def _keep(self, tree: str, session_id: str) -> None:
        self._refs(session_id).mkdir(mode=0o700, exist_ok=True)
        write_atomically(self._refs(session_id) / tree, f"{tree}\n".encode())

    def _read_last(self) -> _Last:
        try:
            return msgspec.msgpack.decode((self.folder / "last").read_bytes(), type=_Last)
        except (FileNotFoundError, msgspec.DecodeError):
            return _Last()

    def _write_tree(self, found: dict[bytes, Found], changed: list[bytes], last: _Last) -> str:
        with self.git.start("-c", "core.compression=1", "fast-import", "--quiet", "--done", "--depth=0") as process:
            assert process.stdin and process.stdout
            stream = process.stdin
            stream.write(b"commit refs/heads/draft\ncommitter pi-agent <> 0 +0000\ndata 0\n")
            if last.found:
                stream.write(b'M 040000 %s ""\n' % last.tree.encode())
            for path in (last.found.keys() - found.keys()) | (last.found.keys() & changed):
                stream.write(b"D %s\n" % _name(path, last.found[path][0]))
            for path in changed:
                self.git.check()
                found[path] = _send(stream, bytes(self._paths.project), path, found[path])
            # fast-import builds trees only inside a commit, which the reset then drops.
            stream.write(b'ls ""\n\nreset refs/heads/draft\n\ndone\n')
            stream.close()
            answer = process.stdout.read()
        return answer.split()[2].decode()


def stores_of(paths: Paths, session_id: str) -> list[Store]:
    """One for every folder that the session has worked in."""
    found = Store(paths).folder.parent.glob(f"*/refs/{key_for(Path(session_id))}")
    return [Store(paths, refs.parents[1]) for refs in found]


def _name(path: bytes, mode: int) -> bytes:
    return b"%02x/%o:%s" % (crc32(path) % 256, mode, quote_from_bytes(path, safe="").encode())


def _send(stream: IO[bytes], root: bytes, path: bytes, item: Found) -> Found:
    data, source = b"", os.path.join(root, path)
    try:
        if stat.S_ISLNK(item[0]):
            data = os.readlink(source)
        elif stat.S_ISREG(item[0]):
            with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                data = file.readall()
    except OSError:  # unreadable, or gone since the scan
        item = SKIPPED
    stream.write(b"M 100644 inline %s\ndata %d\n%s\n" % (_name(path, item[0]), len(data), data))
    return item
