"""Changes a user's file so that a full disk loses nothing, and nothing but its content changes."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.core.files import drafted, locked, write_atomically, write_new

_LOCK_SECONDS = 10


@asynccontextmanager
async def alone_in(folder: Path) -> AsyncIterator[None]:
    """Keeps other agents from saving in this folder. A lock on the file would be lost when a copy takes its place."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _LOCK_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(locked(folder, wait=False))
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise AgentError(f"Nothing was written: another program keeps {folder} locked.") from None
                await asyncio.sleep(0.005)
        yield


def save(path: Path, data: bytes) -> None:
    """Create the file, or replace its content. `path` must have its links resolved."""
    if not path.exists():
        write_atomically(path, data, 0o666)
        return
    status = path.stat()
    # uv and pnpm link a package's files into every project, so there a change in place would reach them all.
    if status.st_nlink == 1 or {"site-packages", "node_modules"}.intersection(path.parts):
        with suppress(PermissionError):  # its owner or its folder is not ours, so a copy cannot take its place
            _replace(path, data, status)
            return
    _overwrite(path, data, status)


def _replace(path: Path, data: bytes, old: os.stat_result) -> None:
    with drafted(path) as draft:
        write_new(draft, data)
        os.chown(draft, old.st_uid, old.st_gid)
        shutil.copystat(path, draft)  # the mode, and extended attributes such as ACLs
        os.utime(draft)


def _overwrite(path: Path, data: bytes, old: os.stat_result) -> None:
    """Write in place. The part past the old end goes first, so a full disk shows before any old byte is lost."""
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
