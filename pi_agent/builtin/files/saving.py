"""Changes a user's file so that a full disk loses nothing, and nothing but its content changes."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def save(path: Path, data: bytes) -> None:
    """`path` has its links resolved."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, data, None)
        return
    status = path.stat()
    # uv and pnpm link a package's files into every project, so there a change in place would reach them all.
    if status.st_nlink == 1 or {"site-packages", "node_modules"}.intersection(path.parts):
        with suppress(PermissionError):  # its owner or its folder is not ours, so a copy cannot take its place
            _replace(path, data, status)
            return
    _overwrite(path, data, status)


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = path.with_name(f".pi-agent-{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
            file.write(data)
        if old:
            os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(path, draft)  # the mode, and extended attributes such as ACLs
            os.utime(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes, old: os.stat_result) -> None:
    """In place. The part past the old end goes first, so that a lack of room shows before any old byte is lost."""
    try:
        with path.open("ab") as file:
            file.write(data[old.st_size :])
    except OSError:
        os.truncate(path, old.st_size)
        raise
    with path.open("r+b") as file:
        file.write(data[: old.st_size])
        file.truncate(len(data))
    with suppress(PermissionError):
        path.chmod(old.st_mode)  # a write clears the setuid bit
