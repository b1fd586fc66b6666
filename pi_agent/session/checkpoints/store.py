"""A project's checkpoint store: a bare git repository under the agent's home, with no index and so no stale locks.

A checkpoint is a tree with one blob for each path, named `BUCKET/MODE:QUOTED-PATH`. That holds any name and any mode,
and git never touches the project's files, so no attribute can change their bytes.
"""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec

from pi_agent.config.paths import Paths, key_for
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked, write_atomically
from pi_agent.session.checkpoints.adoption import Adoption
from pi_agent.session.checkpoints.commits import Mirrors, Refs
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.layout import UNSURE, Found, Layout
from pi_agent.session.checkpoints.listing import Listing, Sides, Stored, folder_of
from pi_agent.session.checkpoints.repositories import content_of
from pi_agent.session.checkpoints.scan import scan
from pi_agent.session.checkpoints.writing import Base, write_tree

_FORMAT = "v1"
_LAST_VERSION = 2
_LEFTOVERS = (
    *("fast_import_crash_*", "tmp*", ".[!.]*", "refs/*/.[!.]*", "writing"),
    *("objects/tmp_*", "objects/*/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep"),
)


class _Last(msgspec.Struct):
    """The latest checkpoint and its scan, so that the next one reads only what changed."""

    version: int = 1
    tree: str = ""
    unpacked: dict[bytes, Found] = {}  # all that is not among the layout's ordinary files
    layout: Layout = msgspec.field(default_factory=Layout)

    def found_outside(self, folders: Collection[bytes]) -> dict[bytes, Found]:
        """All that it found, but for the ordinary files of these folders."""
        found = dict(self.unpacked)
        for folder, files in self.layout.files.items():
            if folder not in folders:
                found |= files.unpack()
        return found


class Store:
    def __init__(self, paths: Paths, folder: Path | None = None) -> None:
        self.folder = folder or paths.home / "checkpoints" / _FORMAT / paths.folder_key
        self.git = Git(self.folder, paths.project)
        self.project = paths.project
        self._paths = paths

    def has(self, session_id: str, tree: str) -> bool:
        """Equal files make equal trees, so only the session's own ref shows that it took this one here."""
        return bool(re.fullmatch("[0-9a-f]{40}", tree)) and (self.refs_of(session_id) / tree).exists()

    def borrow(self, session_id: str, tree: str) -> "Store | None":
        """The store of the other worktree in which the session took this checkpoint. It becomes readable here."""
        if self.has(session_id, tree):
            return None
        for folder in self._paths.relatives():
            there = Store(Paths(self._paths.home, folder.path, folder.path), self.folder.with_name(folder.key))
            if there.has(session_id, tree):
                self.create()
                self.git.borrowed.add(there.folder)
                return there
        return None

    def save(self, session_id: str, pinned: Collection[bytes] = ()) -> str:
        """Store the project and the `pinned` files for as long as this session exists, and return the tree."""
        with self.writing():
            last = self._usable_last()
            result, blobs = self._scan(pinned, last)
            for repository in result.repositories:  # refs before objects, the reverse of how git writes them
                result.skip(repository + b"/objects", Refs.read(self.locate(repository)).as_note())
            known = last.found_outside(result.unchanged)
            changed = [path for path, item in result.found.items() if item[1] == UNSURE or known.get(path) != item]
            tree = last.tree
            if changed or len(result.found) != len(known) or not tree:
                (self.folder / "last").unlink(missing_ok=True)  # if it is the cause of a failure, it causes only one
                tree = write_tree(self.git, self.project, result, changed, Base(tree, known), blobs)
            result.pack()
            latest = _Last(_LAST_VERSION, tree, result.found, result.layout)
            if latest != last or not (self.folder / "last").exists():
                write_atomically(self.folder / "last", msgspec.msgpack.encode(latest))
            for repository in result.repositories:
                if Mirrors(self.git, self.project, repository).update(tree):
                    (self.folder / "grown").touch(0o600)
            self._keep(tree, session_id)
            return tree

    def save_file(self, session_id: str, path: bytes) -> str:
        """Store one file of any size as a tree of its own, which is empty if there is no such file."""
        with self.writing():
            result = Scan()
            result.pin(self.project, path)
            tree = write_tree(self.git, self.project, result, list(result.found), Base("", {}), {})
            self._keep(tree, session_id)
            return tree

    def save_over(self, base: str, root: Path, changed: Scan, gone: Listing, session_id: str | None) -> str:
        """Store `base` without what is `gone`, and with the `changed` paths of another folder. Hold `writing`.

        With no session, the tree lasts only until the next cleaning.
        """
        without = Base(base, {path: (item.mode, UNSURE) for path, item in gone.items()})
        tree = write_tree(self.git, root, changed, list(changed.found), without, {})
        if session_id:
            self._keep(tree, session_id)
        return tree

    def covers(self, tree: str, path: bytes) -> bool:
        """Whether a checkpoint holds this file's content. False too if that cannot be told at once."""
        last = self._read_last()
        files = last.layout.files.get(folder_of(path))
        found = last.unpacked | (files.unpack() if files else {})
        return last.tree == tree and found.get(path, (0, 0))[0] != 0

    def listing(self, tree: str) -> Listing:
        rows = re.findall(rb"blob (\w+)\t\w+/(\d+):(.*)", self.git.run("ls-tree", "-r", tree))
        blobs = list({blob for blob, mode, _ in rows if mode == b"0"})
        notes = dict(zip(blobs, self.read(blobs), strict=True))
        return {
            unquote_to_bytes(path): Stored(int(mode, 8), blob, notes[blob] if mode == b"0" else b"")
            for blob, mode, path in rows
        }

    def differences(self, old: str, new: str) -> dict[bytes, bytes]:
        """The paths that differ, each with its new blob, which is all zeros if the path has gone."""
        if old == new:
            return {}
        rows = re.findall(rb"(\w+) \w\t\w+/\d+:(.*)", self.git.run("diff-tree", "-r", old, new))
        return {unquote_to_bytes(path): blob for blob, path in sorted(rows)}  # a new mode is two rows; zeros go first

    def sides(self, pairs: list[tuple[str, str]]) -> list[dict[bytes, Sides]]:
        """For each pair of checkpoints, the paths that differ, as they are in both. One process serves all."""
        with self.git.start("diff-tree", "-r", "--stdin") as process:
            output = process.communicate("".join(f"{old} {new}\n" for old, new in pairs).encode())[0]
        parts = re.split(rb"(?m)^\w+ \w+\n", output)[1:]
        if len(parts) != len(pairs):
            raise AgentError(f"The checkpoint store {self.folder} is damaged: it lacks a checkpoint.")
        tables = [re.findall(rb"(\w+) (\w+) \w\t\w+/(\d+):(.*)", part) for part in parts]
        blobs = list({blob for rows in tables for row in rows if row[2] == b"0" for blob in row[:2] if int(blob, 16)})
        notes = dict(zip(blobs, self.read(blobs), strict=True)) if blobs else {}
        results = []
        for rows in tables:
            old: Listing = {}
            new: Listing = {}
            for old_blob, new_blob, mode, path in rows:  # a new mode is two rows
                for side, blob in ((old, old_blob), (new, new_blob)):
                    if int(blob, 16):
                        side[unquote_to_bytes(path)] = Stored(int(mode, 8), blob, notes[blob] if mode == b"0" else b"")
            results.append({path: (old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys())})
        return results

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
        with self.locked():
            for ref in self.refs_of(session_id).glob("[0-9a-f]*"):
                self._keep(ref.name, fork_id)
                shutil.copystat(ref, self.refs_of(fork_id) / ref.name)  # it is no newer for being shared
            if journal := content_of(self.journal_of(session_id)):
                write_atomically(self.journal_of(fork_id), journal)

    def was_dropped(self, tree: str) -> bool:
        """Whether this checkpoint went when the store reached its cap."""
        return tree.encode() in content_of(self.folder / "dropped").split()

    def locate(self, path: bytes) -> Path:
        """The absolute path for one in a checkpoint."""
        return Path(os.path.normpath(self.project / os.fsdecode(path)))

    def refs_of(self, session_id: str) -> Path:
        return self.folder / "refs" / key_for(Path(session_id))

    def journal_of(self, session_id: str) -> Path:
        return self.folder / "journals" / key_for(Path(session_id))

    def create(self) -> None:
        """This is all that git needs of a repository. Unlike `git init`, it is safe to repeat, to race and to kill."""
        inside = [self.folder / name for name in ("objects", "refs", "journals")]
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder, *inside):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not content_of(self.folder / "HEAD"):
            with suppress(FileNotFoundError):  # another agent took the draft for a leftover, and wrote its own
                write_atomically(self.folder / "HEAD", b"ref: refs/heads/unused\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Agents that share a store take turns, so the first stores the files and the others find them there."""
        with ExitStack() as lock:
            while True:  # not a blocking wait, which nothing could interrupt
                with suppress(BlockingIOError):
                    lock.enter_context(locked(Path(f"{self.folder}.lock"), wait=False))
                    break
                self.git.check()
                time.sleep(0.005)
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, and remove the partial files of a failure, or of an earlier writer that was killed."""
        self.create()
        with self.locked():
            self.create()  # a cleaning may have come in between
            marker = self.folder / "writing"
            if marker.exists():
                self.remove_leftovers()
            try:
                marker.touch(0o600)
                yield
            except BaseException:
                self.remove_leftovers()
                raise
            marker.unlink(missing_ok=True)

    def remove_leftovers(self) -> None:
        for pattern in _LEFTOVERS:
            for leftover in self.folder.glob(pattern):
                with suppress(OSError):
                    leftover.unlink()

    def forget_last_unless_in(self, trees: set[str]) -> None:
        if self._read_last().tree not in trees:
            (self.folder / "last").unlink(missing_ok=True)

    def _keep(self, tree: str, session_id: str) -> None:
        self.refs_of(session_id).mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.refs_of(session_id) / tree, f"{tree}\n".encode())

    def _usable_last(self) -> _Last:
        """A store that has lost its objects starts afresh."""
        last = self._read_last()
        try:
            if last.tree:
                self.git.run("cat-file", "-e", last.tree)
        except AgentError:
            return _Last()
        return last

    def _read_last(self) -> _Last:
        try:
            last = msgspec.msgpack.decode((self.folder / "last").read_bytes(), type=_Last)
        except (FileNotFoundError, msgspec.DecodeError):
            return _Last()
        return last if last.version == _LAST_VERSION else _Last()

    def _scan(self, pinned: Collection[bytes], last: _Last) -> tuple[Scan, dict[bytes, bytes]]:
        """Also returns the blobs of the files that need not be read. Only a first checkpoint takes git's word."""
        if last.tree:
            return scan(self.git, self._paths, pinned, last.layout), {}
        adoption = Adoption(self.git, self.project)
        with ThreadPoolExecutor(1) as beside:
            copying = beside.submit(adoption.copy_blobs)
            result = scan(self.git, self._paths, pinned, last.layout)
            copying.result()
        return result, adoption.blobs_for(result.found)


def stores_of(paths: Paths, session_id: str) -> list[Store]:
    """One for every folder that the session has worked in."""
    found = Store(paths).folder.parent.glob(f"*/refs/{key_for(Path(session_id))}")
    return [Store(paths, refs.parents[1]) for refs in found]
