"""Keeps a repository's commits within reach of a checkpoint: its refs as a note, and its objects as hard links.

The links are kept in mirrors of the `objects` folder. A mirror only grows. Once git or a command has removed an object
file, a new mirror begins, and the old one stays for as long as one of its checkpoints does.
"""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_agent.config.record_names import key_for
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.listing import COMMITS
from pi_agent.session.checkpoints.repositories import content_of

MAX_COPIED_BYTES = 500_000_000  # for each mirror, where the store is on another file system and links cannot be made
_SETTLED_NS = 2_000_000_000
_OBJECT_FOLDER = re.compile("[0-9a-f]{2}|pack")
_OBJECT_FILE = re.compile(r"[0-9a-f]{38,62}|.+-[0-9a-f]{40,64}\.(pack|idx|promisor)")
_REF_FILES = ("HEAD", "packed-refs", "shallow", "objects/info/alternates", "logs/HEAD", "logs/refs/stash")
_REF_FOLDERS = ("refs", "reftable", "logs/refs/heads")


class Refs(msgspec.Struct):
    """The files of a git folder that say where its branches, tags and stashes are, and where they were."""

    version: int
    files: dict[bytes, bytes]

    @classmethod
    def read(cls, repository: Path) -> "Refs":
        """Those of a git folder as it is now, without its remote-tracking branches."""
        paths = [repository / name for name in _REF_FILES]
        for name in _REF_FOLDERS:
            for folder, below, files in os.walk(repository / name):
                if folder == str(repository / "refs") and "remotes" in below:
                    below.remove("remotes")  # there can be thousands, and a fetch brings them back
                paths += [Path(folder, file) for file in files if not file.endswith(".lock")]
        files_by_name = {bytes(path.relative_to(repository)): content_of(path) for path in sorted(paths)}
        return cls(1, {name: data for name, data in files_by_name.items() if data})

    @classmethod
    def from_note(cls, note: bytes) -> "Refs":
        return msgspec.msgpack.decode(note.partition(b" ")[2], type=cls)

    def as_note(self) -> bytes:
        return COMMITS + b" " + msgspec.msgpack.encode(self)


class Mirrors:
    """The mirrors of one repository. Each is a folder with `objects/`, and with `trees/` to name its checkpoints."""

    def __init__(self, git: Git, project: Path, repository: bytes) -> None:
        self._git = git
        relative = Path(os.fsdecode(repository))  # which stays the same when the project moves
        self._source = project / relative / "objects"
        self._folder = git.folder / "mirrors" / key_for(relative)

    def update(self, tree: str) -> bool:
        """Hold the repository's present objects for this checkpoint. Returns whether a mirror was left behind."""
        newest = max(self._folder.glob("[0-9]*"), default=None)
        mirror = newest
        if not mirror or not self._extend(mirror):
            mirror = self._folder / str(time.time_ns())
            for folder in (self._folder.parent, self._folder, mirror, mirror / "objects", mirror / "trees"):
                folder.mkdir(mode=0o700, exist_ok=True)
            self._extend(mirror)
        (mirror / "trees" / tree).touch(0o600)
        return newest not in (None, mirror)

    def objects_of(self, tree: str) -> list[Path]:
        """The object files that are held for a checkpoint."""
        claims = self._folder.glob(f"*/trees/{tree}")
        return [file for claim in claims for file in claim.parents[1].glob("objects/*/*") if _is_object(file.name)]

    def _extend(self, mirror: Path) -> bool:
        """Link the objects that are new. False if the mirror holds one that the repository has lost."""
        present = set(filter(_OBJECT_FOLDER.fullmatch, _names(self._source)))
        room = MAX_COPIED_BYTES - int(content_of(mirror / "copied") or 0)
        for name in sorted(present | _names(mirror / "objects"), reverse=True):
            self._git.check()
            source = self._source / name
            target = mirror / "objects" / name
            changed = _change_time(source)
            if changed and target.exists() and target.stat().st_mtime_ns == changed:
                continue
            wanted = set(filter(_is_object, _names(source)))
            held = set(filter(_is_object, _names(target)))
            if held - wanted:
                return False
            target.mkdir(mode=0o700, exist_ok=True)
            copied = 0
            for file in wanted - held:
                with suppress(FileNotFoundError):  # git is packing it just now
                    copied += link_or_copy(f"{source}/{file}", f"{target}/{file}", room - copied)
            if copied:
                room -= copied
                (mirror / "copied").write_text(str(MAX_COPIED_BYTES - room))
            if changed < time.time_ns() - _SETTLED_NS:
                os.utime(target, ns=(changed, changed))  # so that an unchanged folder need not be listed again
        return True


def link_or_copy(source: str, target: str, room: float = float("inf")) -> int:
    """Give a file a second name, or else copy it if there is `room`. Returns the bytes that were copied."""
    try:
        os.link(source, target, follow_symlinks=False)
        return 0
    except OSError:  # another file system, or another user's file
        size = os.lstat(source).st_size
    if size > room:
        return 0
    draft = Path(target).with_name("tmp_copy")
    try:
        draft.unlink(missing_ok=True)
        shutil.copy(source, draft, follow_symlinks=False)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return size


def _is_object(name: str) -> bool:
    return bool(_OBJECT_FILE.fullmatch(name)) and not name.startswith(".")


def _names(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _change_time(folder: Path) -> int:
    try:
        return folder.stat().st_ctime_ns
    except OSError:
        return 0
