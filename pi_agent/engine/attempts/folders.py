"""The folders that hold the copies. Each is locked while it is in use, so those of a killed agent can be told."""

import asyncio
import os
import stat
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.files import abandoned_drafts, remove, scratch_folder


@asynccontextmanager
async def folder_for_copy(paths: Paths) -> AsyncIterator[Path]:
    """A new, locked folder. It is removed at the end, even after a cancel."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(paths.attempts))
        try:
            yield folder
        finally:
            removing = asyncio.ensure_future(asyncio.to_thread(_remove_all, folder))
            try:
                await asyncio.shield(removing)
            finally:
                await removing  # after a cancel too, or the rest would be removed with the interface held up


def remove_abandoned(paths: Paths) -> None:
    """Remove the copies of agents that were killed."""
    for folder in abandoned_drafts(paths.attempts):
        _remove_all(folder)


def _remove_all(top: Path) -> None:
    """Remove a folder, also if it has read-only folders in it, as Go's modules are."""
    # Several times as fast as threads of ours, which would take turns.
    subprocess.run(["/bin/sh", "-c", 'command -p rm -rf -- "$0"', top], capture_output=True, check=False)
    for parent, folders, _ in os.walk(top):
        for name in folders:
            folder = Path(parent, name)
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
    remove(top)
