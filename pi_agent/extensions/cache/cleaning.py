"""The caps of the cache, and the removal of what is over them. docs/settings.md states them for users."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import abandoned_drafts, locked, new_draft_name, remove
from pi_agent.extensions.bundle import SHARED_FILES
from pi_agent.extensions.cache.claims import AGENT, RUNNING, Claims, InUse
from pi_agent.extensions.cache.needed import locked_packs, needed_names
from pi_agent.extensions.packs.copies import installed_in_unused_copies
from pi_agent.sandbox.capture import SPILL_AGE_LIMIT, SPILL_FOLDER_LIMIT

DAY = 24 * 3600
MB = 10**6
_LAST_CLEANED = "cleaned"


class Cap(Struct, frozen=True):
    """How many bytes of unneeded items a folder may hold, and for how long. The oldest items go first."""

    size: int
    seconds: float


CAPS = {
    "skills": Cap(20 * MB, 30 * DAY),
    "packages": Cap(1_000 * MB, 30 * DAY),
    "output": Cap(SPILL_FOLDER_LIMIT, SPILL_AGE_LIMIT),
    "pasted": Cap(100 * MB, 7 * DAY),
    "mcp": Cap(1_000 * MB, 30 * DAY),
    "seen": Cap(50 * MB, 90 * DAY),
}
_NOTHING = Cap(-1, 0)
# Only downloads. The rest of that folder holds installed servers, and some keep their data beside their code.
_MCP_DOWNLOADS = ("uv_cache_dir", "npm_config_cache/_cacache", "npm_config_cache/_logs")


class Housekeeping:
    """Marks an agent as running until it closes, and cleans the cache when that is due."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        Claims.of(paths.cache).keep(AGENT, self)

    async def clean_if_due(self) -> None:
        """Clean once a day, and after a skill or a package was added. Only `pi-agent clean` reports a failure."""
        paths = self._paths
        changed = max(_modified(paths.snapshots), _modified(paths.cache / "packages"))
        if _modified(paths.cache / _LAST_CLEANED) < max(changed, time.time() - DAY):
            with suppress(OSError):
                await asyncio.to_thread(clean_cache, paths, everything=False)

    async def close(self) -> None:
        Claims.of(self._paths.cache).release(AGENT, self)
        await self.clean_if_due()


def clean_cache(paths: Paths, *, everything: bool) -> int:
    """Remove what is over the caps, or `everything` that nothing needs. Returns the number of bytes freed."""
    paths.cache.mkdir(exist_ok=True)
    with locked(paths.cache):
        in_use = InUse.find(paths.cache)
        unneeded = _unused_files(paths, in_use)
        try:
            unneeded |= _unneeded_versions(paths, in_use)
        except (AgentError, OSError):  # a damaged record must not lift the other caps
            if everything:
                raise
        for kind, items in unneeded.items():
            # A session that is resumed needs its record in `seen`.
            cap = _NOTHING if everything and kind != "seen" else CAPS[kind]
            for item in _over(cap, items):
                with suppress(OSError):  # renaming is quick, so the slow deletion can wait until the lock is free
                    item.rename(new_draft_name(item.parent).with_suffix(".locked"))
    freed = sum(map(_free, _leftovers(paths)))
    if everything and in_use.since is None:  # an agent with --trust may use a lock that no record leads to
        freed += sum(map(_free, list(installed_in_unused_copies(paths, locked_packs(paths)))))
    with suppress(OSError):
        (paths.cache / _LAST_CLEANED).touch()
    return freed


def _unneeded_versions(paths: Paths, in_use: InUse) -> dict[str, list[Path]]:
    """By folder, the skills' snapshots and the packages that no project and no running agent needs."""
    needed = in_use.names | needed_names(paths)
    return {
        kind: [item for item in _items(paths.cache / kind) if item.name.partition(".")[0] not in needed]
        for kind in ("skills", "packages")
    }


def _unused_files(paths: Paths, in_use: InUse) -> dict[str, list[Path]]:
    """By folder, the outputs, pictures and downloads that no running agent may be using."""
    unneeded = {}
    for kind in ("output", "pasted", "seen"):
        # Whatever came after an agent started may be that agent's.
        before = max(in_use.since or float("inf"), time.time() - CAPS[kind].seconds)
        unneeded[kind] = [item for item in _items(paths.cache / kind) if _modified(item) < before]
    if in_use.since is None:
        unneeded["mcp"] = [item for name in _MCP_DOWNLOADS for item in (paths.cache / "mcp").glob(name)]
    return unneeded


def _over(cap: Cap, items: list[Path]) -> Iterator[Path]:
    """The items that are too old, or that do not fit in the cap beside the newer ones."""
    sizes: dict[int, int] = {}  # by inode, as snapshots share their files
    total = 0
    for item in sorted(items, key=_modified, reverse=True):
        if total <= cap.size:
            for status in _files_in(item):
                total += status.st_size - sizes.get(status.st_ino, 0)
                sizes[status.st_ino] = status.st_size
        if total > cap.size or _modified(item) < time.time() - cap.seconds:
            yield item


def _leftovers(paths: Paths) -> Iterator[Path]:
    """What can be deleted for good: abandoned drafts, and then the files that only those drafts used."""
    cache = paths.cache
    store = paths.home / "packs"
    folders = [cache / name for name in (*CAPS, RUNNING, "packs", "mcp/npm_config_cache")]
    folders += [paths.home, paths.home / "trust", store, *paths.home.glob("sessions/*/")]
    for folder in folders:
        yield from abandoned_drafts(folder)
    # Drafts that were never locked, which only their age shows to be abandoned.
    hidden = [*store.glob(".draft-*"), *cache.glob("packages/.[0-9a-f]*"), *cache.glob("skills/.[0-9a-f]*")]
    yield from (draft for draft in hidden if _modified(draft) < time.time() - DAY)
    yield from (seal for seal in _items(cache / "packs") if not (store / seal.name).exists())
    for file in _items(cache / SHARED_FILES):
        if any(status.st_nlink == 1 for status in _files_in(file)):
            yield file


def _free(item: Path) -> int:
    """Delete an item. Returns the bytes freed, which leaves out files that have another hard link."""

    def size() -> int:
        return sum(status.st_size for status in _files_in(item) if status.st_nlink == 1)

    before = size()
    remove(item)
    return before - size()


def _items(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*"))


def _files_in(item: Path) -> Iterator[os.stat_result]:
    files = [str(item)]
    if item.is_dir() and not item.is_symlink():
        files = [f"{parent}/{name}" for parent, _, names in os.walk(item) for name in names]
    for file in files:
        with suppress(OSError):
            yield os.lstat(file)


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0
