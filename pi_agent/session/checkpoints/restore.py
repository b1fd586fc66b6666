"""Makes the planned changes to the project's files."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.changes import Change
from pi_agent.session.checkpoints.listing import Stored, first_few, is_folder
from pi_agent.session.checkpoints.store import Store

_NAMED = 200


def apply(changes: list[Change], store: Store) -> None:
    """Change every path that can be changed. Raises OSError afterwards, naming those that could not."""
    failures: list[str] = []
    targets = [(store.locate(change.path), change) for change in changes if not change.kept]
    wanted = [(path, change, change.then) for path, change in targets if change.then]
    folder_modes = {path: item.mode for path, _, item in wanted if is_folder(item)}
    blobs = [item.blob for _, _, item in wanted]
    for _ in store.read(blobs):  # a damaged store must show before anything is touched
        pass
    with _unlocked({path.parent for path, _ in targets}, folder_modes):
        for path, change in reversed(targets):
            if change.now and not _stays(change.now, change.then):
                with _noting(failures, change):
                    _remove(_direct(path))
        for (path, change, item), data in zip(wanted, store.read(blobs), strict=True):
            with _noting(failures, change):
                make_folders(path.parent)
                _put(path, item, data)
    if failures:
        raise OSError(f"all but {first_few(failures, _NAMED)}")


def make_folders(folder: Path) -> None:
    """Create a folder and those above it. Raises OSError if a link is on the way."""
    if not os.path.lexists(folder):
        make_folders(folder.parent)
        folder.mkdir()
    _direct(folder / "child")


@contextmanager
def _noting(failures: list[str], change: Change) -> Iterator[None]:
    """Note a path that cannot be changed, such as another user's, and go on with the rest."""
    try:
        yield
    except OSError as error:
        failures.append(f"{change.name} ({error.strerror})")


def _put(path: Path, item: Stored, data: bytes) -> None:
    """Make one folder, link or file as the checkpoint has it."""
    if is_folder(item):
        path.mkdir(mode=0o700, exist_ok=True)
    elif stat.S_ISLNK(item.mode):
        os.symlink(data, path)
    else:
        owner = path.stat() if path.exists() else path.parent.stat()
        write_atomically(path, data)
        with suppress(PermissionError):  # root, in a container, must not take over a mounted project
            os.chown(path, owner.st_uid, owner.st_gid)
        path.chmod(stat.S_IMODE(item.mode))


@contextmanager
def _unlocked(folders: set[Path], modes: dict[Path, int]) -> Iterator[None]:
    """Make read-only folders writable for a while. Afterwards they have their old mode, or the one in `modes`."""
    for folder in filter(_is_real_folder, folders):
        mode = folder.stat().st_mode
        if not mode & stat.S_IWUSR:
            folder.chmod(mode | stat.S_IWUSR)
            modes.setdefault(folder, mode)
    try:
        yield
    finally:
        for folder in filter(_is_real_folder, sorted(modes, reverse=True)):
            folder.chmod(stat.S_IMODE(modes[folder]))


def _stays(now: Stored, then: Stored | None) -> bool:
    """Whether a path need not be removed first. A folder stays for its content, and a file until it is replaced."""
    return then is not None and stat.S_IFMT(now.mode) == stat.S_IFMT(then.mode) != stat.S_IFLNK


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if _is_real_folder(path):
            path.rmdir()
        else:
            path.unlink()


def _direct(path: Path) -> Path:
    """Return the path, or raise OSError if a link is on the way to it.

    This runs outside the sandbox, so a link that appeared since the scan must not lead it out of the project.
    """
    if not _is_real_folder(path.parent):
        raise OSError(errno.ENOTDIR, "It is no longer a folder", str(path.parent))
    return path


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path
