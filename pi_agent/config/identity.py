"""Knows a folder again after it has moved, and knows which folders are worktrees of one project.

Everything is stored under the key of one folder, and sharing means reading the keys of its relatives. So nothing
stored ever moves. A folder's key is that of the path where it was first seen, unless another folder has that one.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from pi_agent.config.births import UNKNOWN, settle_birth
from pi_agent.config.record_names import key_for
from pi_agent.config.sightings import SECOND, Sighting
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked, write_atomically

VERSION = 1


class Folder(msgspec.Struct, omit_defaults=True):
    """The stored record of one folder.

    Attributes:
        key: Names what is stored for this folder.
        project: The key that it shares with its relatives.
        seen: How it looked at `time`.
        former: The paths that it had before.
    """

    key: str
    project: str
    seen: Sighting
    time: int = 0
    former: list[bytes] = []

    @property
    def path(self) -> Path:
        return self.seen.folder

    @property
    def former_paths(self) -> list[Path]:
        return [Path(os.fsdecode(path)) for path in self.former]

    def is_at_its_path(self) -> bool:
        return self.seen.is_still_there()


class _Version(msgspec.Struct):
    """Read first, as the rest of a newer file may not decode."""

    version: int


class _Stored(_Version):
    """The content of folders.json."""

    folders: list[Folder]


def identify(home: Path, path: Path) -> Folder:
    """The record of the folder at this path. Only a folder that is new or has changed takes the lock, and writes."""
    seen = Sighting.of(path)
    for folder in reversed(known_folders(home)):
        if folder.seen == seen:
            return folder
    settle_birth(path)
    with _editing(home) as folders:
        return _place(home, folders, Sighting.of(path))


def follow(home: Path, folder: Folder) -> None:
    """Update the record of a folder that an agent is at work in, whatever has become of its files and `.git`."""
    seen = Sighting.of(folder.path)
    if seen.birth == folder.seen.birth and os.stat(seen.path).st_mtime_ns >= folder.time:
        with _editing(home) as folders:
            for record in [folder, *(other for other in folders if other.key == folder.key)]:
                _update(record, seen)


def relatives(home: Path, folder: Folder) -> list[Folder]:
    """The other folders of its project, also those that are gone."""
    return [other for other in known_folders(home) if other.project == folder.project and other.key != folder.key]


def known_folders(home: Path) -> list[Folder]:
    """Every record, oldest first. Raises AgentError if the file is damaged or from a newer release."""
    file = _file(home)
    try:
        data = file.read_bytes()
    except OSError:  # there is none yet, or this command runs in the sandbox
        return []
    try:
        if msgspec.json.decode(data, type=_Version).version > VERSION:
            raise AgentError(f"{file} is from a newer release. Upgrade pi-agent.")
        return msgspec.json.decode(data, type=_Stored).folders
    except msgspec.DecodeError as error:
        remedy = "Delete it, and each project is known by its present path."
        raise AgentError(f"{file} is damaged ({error}). {remedy}") from None


def _file(home: Path) -> Path:
    return home / "projects" / "folders.json"


@contextmanager
def _editing(home: Path) -> Iterator[list[Folder]]:
    """Lock, load and then save the records. Where the home cannot be written, a change holds for this process alone."""
    file = _file(home)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, exist_ok=True)
    if not os.access(file.parent, os.W_OK | os.R_OK):
        yield known_folders(home)
        return
    with locked(file.parent):
        folders = known_folders(home)
        if not folders:
            for path in _paths_with_data(home):
                _place(home, folders, Sighting.of(path))
        yield folders
        with suppress(OSError):
            write_atomically(file, msgspec.json.encode(_Stored(VERSION, folders)))


def _place(home: Path, folders: list[Folder], seen: Sighting) -> Folder:
    """Find the folder among those that are known, or add it."""
    folder = _same_folder(folders, seen)
    if folder and _holds_another_project(folder, seen):
        folder.seen = Sighting(folder.seen.path, UNKNOWN._replace(time=-1))  # nothing will match that
        folder = None
    folder = folder or _carried_over(folders, seen)
    if not folder:
        key = _new_key(home, folders, seen)
        folder = Folder(key, key, seen)
        folders.append(folder)
    if seen.repository:
        kin = (other for other in folders if other.seen.repository == seen.repository)
        folder.project = next((other for other in kin if _is_a_worktree(seen, other.seen)), folder).project
    _update(folder, seen)
    return folder


def _is_a_worktree(one: Sighting, other: Sighting) -> bool:
    """Whether either is a linked worktree. Two snapshots of a disk share a repository too, but have a `.git` each."""
    return not all(os.path.isdir(seen.folder / ".git") for seen in (one, other))


def _same_folder(folders: list[Folder], seen: Sighting) -> Folder | None:
    """The record with the same birth: at this path, or else gone from its own."""
    born_then = [folder for folder in reversed(folders) if folder.seen.birth.time == seen.birth.time]
    for folder in born_then:
        if folder.seen.path == seen.path:
            return folder
    for folder in born_then:
        if folder.seen.birth == seen.birth != UNKNOWN and not folder.is_at_its_path():
            return folder
    return None


def _holds_another_project(folder: Folder, seen: Sighting) -> bool:
    """Whether it was emptied, and filled with another repository. A new history for the same files is not that."""
    before = folder.seen
    if not (before.repository and seen.repository) or before.repository == seen.repository:
        return False
    if before.keepsake and before.keepsake == seen.keepsake:
        return False
    return seen.birth == UNKNOWN or not seen.has_anything_born_before(folder.time)


def _carried_over(folders: list[Folder], seen: Sighting) -> Folder | None:
    """The record of a checkout that is gone, if this is it on another disk or out of a backup."""
    for folder in folders:
        before = folder.seen
        is_telling = before.keepsake % SECOND or (before.keepsake and before.path == seen.path)
        if is_telling and before.keepsake == seen.keepsake and not folder.is_at_its_path():
            # If the original turns up again, it is a relative.
            original = Sighting(before.path, before.birth)
            folders.append(Folder(_spare_key(before), folder.project, original))
            return folder
    return None


def _update(folder: Folder, seen: Sighting) -> None:
    before = folder.seen
    if before.path != seen.path:
        folder.former = [path for path in (*folder.former, before.path) if path != seen.path]
    folder.seen = seen
    folder.time = time.time_ns()


def _new_key(home: Path, folders: list[Folder], seen: Sighting) -> str:
    """The key of the folder's path, unless that has been used for another folder."""
    key = key_for(seen.folder)
    if any(key in (folder.key, folder.project) for folder in folders):
        return _spare_key(seen)
    written = _last_written(home, key)
    if written and not seen.predates(written):
        return _spare_key(seen)
    return key


def _spare_key(seen: Sighting) -> str:
    return f"{key_for(seen.folder)}-{os.urandom(4).hex()}"


# Data from before this register, which is known only by the key of its path


def _last_written(home: Path, key: str) -> int:
    files = [*home.glob(f"sessions/{key}/*"), *home.glob(f"trust/{key}.toml")]
    return max((file.lstat().st_ctime_ns for file in files), default=0)


def _paths_with_data(home: Path) -> Iterator[Path]:
    """The folders that still exist. They are all entered at once, so that any of them can move from then on."""
    import tomllib

    names = set()
    for folder in home.glob("sessions/*/"):
        for file in folder.glob("*.jsonl"):
            with suppress(OSError, ValueError, KeyError, TypeError), file.open("rb") as lines:
                names.add(str(json.loads(lines.readline(100_000))["project"]))
                break
    for file in home.glob("trust/*.toml"):
        with suppress(OSError, ValueError, KeyError):
            names.add(str(tomllib.loads(file.read_text("utf-8"))["project"]))
    for name in sorted(names):
        if os.path.isdir(name) and _last_written(home, key_for(Path(name))):
            yield Path(name)
