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
from itertools import chain
from pathlib import Path
from urllib.parse import unquote_to_bytes

from pi_agent.config.paths import Paths
from pi_agent.config.record_names import key_for
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked, write_atomically
from pi_agent.session.checkpoints.adoption import Adoption
from pi_agent.session.checkpoints.commits import Mirrors, Refs
from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.last_scan import LastScan
from pi_agent.session.checkpoints.layout import UNSURE
from pi_agent.session.checkpoints.listing import Listing, Sides, Stored
from pi_agent.session.checkpoints.repositories import content_of
from pi_agent.session.checkpoints.scan import scan
from pi_agent.session.checkpoints.writing import Base, write_tree

_FORMAT = "v1"
_NOT_STORED = b"0"  # as a mode
_NO_BLOB = b"0" * 40
_LEFTOVERS = (
    *("fast_import_crash_*", "tmp*", ".[!.]*", "refs/*/.[!.]*", "writing"),
    *("objects/tmp_*", "objects/*/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep"),
)


class Store:
    """Writes and reads the checkpoints of one folder. Most methods run git, so call them in a thread."""

    def __init__(self, paths: Paths, folder: Path | None = None) -> None:
        self.folder = folder or paths.home / "checkpoints" / _FORMAT / paths.folder_key
        self.git = Git(self.folder, paths.project)
        self.project = paths.project
        self._paths = paths

    def has(self, session_id: str, tree: str) -> bool:
        """Whether the session took this checkpoint here. Equal files make equal trees, so its own ref must say so."""
        return bool(re.fullmatch("[0-9a-f]{40}", tree)) and (self.refs_of(session_id) / tree).exists()

    def borrow(self, session_id: str, tree: str) -> "Store | None":
        """Make readable a checkpoint that the session took in another worktree. Returns that worktree's store."""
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
                LastScan.forget(self.folder)  # if it is the cause of a failure, it causes only one
                tree = write_tree(self.git, self.project, result, changed, Base(tree, known), blobs)
            result.pack()
            LastScan.of(tree, result).write(self.folder, over=last)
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
        last = LastScan.read(self.folder)
        return last.tree == tree and last.has_stored(path)

    def listing(self, tree: str) -> Listing:
        """Every path of a checkpoint."""
        rows = re.findall(rb"blob (\w+)\t\w+/(\d+):(.*)", self.git.run("ls-tree", "-r", tree))
        notes = self._notes({blob for blob, mode, _ in rows if mode == _NOT_STORED})
        return {unquote_to_bytes(path): _stored(mode, blob, notes) for blob, mode, path in rows}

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
        unstored = [(old, new) for old, new, mode, _ in chain(*tables) if mode == _NOT_STORED]
        notes = self._notes(set(chain(*unstored)) - {_NO_BLOB})
        return [_sides_in(rows, notes) for rows in tables]

    def read(self, blobs: list[bytes]) -> Iterator[bytes]:
        """The content of each blob, in turn."""
        with self.git.start("cat-file", "--batch") as process:
            assert process.stdin and process.stdout
            for blob in blobs:
                process.stdin.write(blob + b"\n")
                process.stdin.flush()
                size = process.stdout.readline().rpartition(b" ")[2].strip()
                data = process.stdout.read(int(size) + 1) if size.isdigit() else b""
                if not data or len(data) <= int(size):
                    raise AgentError(f"The checkpoint store {self.folder} is damaged: it lacks {blob.decode()}.")
                yield data[:-1]

    def share(self, session_id: str, fork_id: str) -> None:
        """Give a fork the session's checkpoints and its journal."""
        with self.locked():
            for ref in self.refs_of(session_id).glob("[0-9a-f]*"):
                self._keep(ref.name, fork_id)
                shutil.copystat(ref, self.refs_of(fork_id) / ref.name)  # it is no newer for being shared
            journal = content_of(self.journal_of(session_id))
            if journal:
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
        """Make the least that git needs of a repository. Unlike `git init`, it is safe to repeat, race and kill."""
        inside = [self.folder / name for name in ("objects", "refs", "journals")]
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder, *inside):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not content_of(self.folder / "HEAD"):
            with suppress(FileNotFoundError):  # another agent took the draft for a leftover, and wrote its own
                write_atomically(self.folder / "HEAD", b"ref: refs/heads/unused\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the store's lock. Agents take turns, so the first stores the files and the others find them there."""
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
        if LastScan.read(self.folder).tree not in trees:
            LastScan.forget(self.folder)

    def _notes(self, blobs: set[bytes]) -> dict[bytes, bytes]:
        """By blob, the notes of paths that were not stored."""
        if not blobs:
            return {}
        return dict(zip(blobs, self.read(list(blobs)), strict=True))

    def _keep(self, tree: str, session_id: str) -> None:
        """Add the ref that keeps a checkpoint for as long as its session exists."""
        self.refs_of(session_id).mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.refs_of(session_id) / tree, f"{tree}\n".encode())

    def _usable_last(self) -> LastScan:
        """The note of the latest checkpoint. A store that has lost its objects starts afresh."""
        last = LastScan.read(self.folder)
        try:
            if last.tree:
                self.git.run("cat-file", "-e", last.tree)
        except AgentError:
            return LastScan()
        return last

    def _scan(self, pinned: Collection[bytes], last: LastScan) -> tuple[Scan, dict[bytes, bytes]]:
        """Scan the project. For a first checkpoint, also return the blobs that git had, by path."""
        if last.tree:
            return scan(self.git, self._paths, pinned, last.layout), {}
        adoption = Adoption(self.git, self.project)
        with ThreadPoolExecutor(1) as beside:
            copying = beside.submit(adoption.copy_blobs)
            result = scan(self.git, self._paths, pinned, last.layout)
            copying.result()
        return result, adoption.blobs_for(result.found)


def stores_of(paths: Paths, session_id: str) -> list[Store]:
    """The store of every folder that the session has worked in."""
    found = Store(paths).folder.parent.glob(f"*/refs/{key_for(Path(session_id))}")
    return [Store(paths, refs.parents[1]) for refs in found]


def _stored(mode: bytes, blob: bytes, notes: dict[bytes, bytes]) -> Stored:
    if mode == _NOT_STORED:
        return Stored(0, blob, notes[blob])
    return Stored(int(mode, 8), blob)


def _sides_in(rows: list[tuple[bytes, bytes, bytes, bytes]], notes: dict[bytes, bytes]) -> dict[bytes, Sides]:
    """Gather the rows of one `diff-tree` by path. A path whose mode has changed has two rows."""
    old: Listing = {}
    new: Listing = {}
    for old_blob, new_blob, mode, quoted_path in rows:
        path = unquote_to_bytes(quoted_path)
        if old_blob != _NO_BLOB:
            old[path] = _stored(mode, old_blob, notes)
        if new_blob != _NO_BLOB:
            new[path] = _stored(mode, new_blob, notes)
    return {path: (old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys())}
