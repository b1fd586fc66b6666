"""Reads whole files within a limit, replaces files and folders in one step, and locks them between processes."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO, TextIOWrapper
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.core.text import byte_size

DRAFT_PREFIX = ".pi-agent-draft-"
FILE_DRAFT_SECONDS = 10
_UNLOCKED_DRAFT_SECONDS = 3_600


def read_bytes(path: str | Path, limit: int | None = None) -> bytes:
    """A file's content. One of over `limit` bytes is refused by name and size, without being read."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if limit is not None and size > limit:
            raise AgentError(f"{path} has {byte_size(size)}, which is over the limit of {byte_size(limit)}.")
        return file.read()


def read_text(path: Path, limit: int | None = None) -> str:
    return decode_text(read_bytes(path, limit), path)


def decode_text(data: bytes, path: Path) -> str:
    """The text of a file that a person typed: UTF-8, with or without a BOM, with any line ends."""
    try:
        return TextIOWrapper(BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise AgentError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on a folder, or on a file, which is made if it is missing. It ends with the process at the latest.

    Without `wait`, a lock that someone else holds raises BlockingIOError.
    """
    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives a free name beside `path`. The file or folder that is made there replaces `path` if the block succeeds."""
    draft = new_draft_name(path.parent)
    try:
        yield draft
        publish(draft, path)
    except BaseException:
        remove(draft)
        raise


def new_draft_name(folder: Path) -> Path:
    return folder / f"{DRAFT_PREFIX}{os.urandom(6).hex()}"


def publish(draft: Path, path: Path) -> None:
    """Move a finished draft into place. A folder gives way to one that another process has just put there."""
    try:
        draft.replace(path)
    except OSError:
        if not (draft.is_dir() and path.is_dir()):
            raise
        remove(draft)


def write_new(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Create a file that has this mode from the start."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a reader, or a crash, finds either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        write_new(draft, data, mode)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder for long work. It goes at the end or, after a kill, when the next one is made in `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    for draft in abandoned_drafts(parent):
        remove(draft)
    with ExitStack() as stack:
        while True:  # until it is locked, another process may take it for abandoned
            folder = new_draft_name(parent).with_suffix(".locked")
            folder.mkdir(mode=0o700)
            stack.callback(remove, folder)
            with suppress(FileNotFoundError):
                stack.enter_context(locked(folder))
            if folder.is_dir():
                break
        yield folder


def abandoned_drafts(folder: Path) -> Iterator[Path]:
    """What killed processes left here: scratch folders that nobody holds, and other drafts after an hour."""
    for draft in list(folder.glob(f"{DRAFT_PREFIX}*")):
        with suppress(OSError):
            if draft.suffix == ".locked":
                with locked(draft, shared=True, wait=False):
                    yield draft
            elif draft.lstat().st_mtime < time.time() - _UNLOCKED_DRAFT_SECONDS:
                yield draft


def remove_stale_draft(path: Path) -> None:
    """Delete the draft of a single file, unless it is so fresh that a save may still be writing it."""
    with suppress(OSError):
        if path.is_file() and path.lstat().st_ctime < time.time() - FILE_DRAFT_SECONDS:
            path.unlink()


def remove(path: Path) -> None:
    """Delete a file or a folder of our own, as far as that is possible. Links are not followed."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
