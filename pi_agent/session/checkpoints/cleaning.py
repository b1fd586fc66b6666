"""Keeps checkpoint stores small: packs them, frees what no checkpoint needs, and holds each to its cap."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.session.checkpoints.repositories import content_of
from pi_agent.session.checkpoints.store import Store

MAX_STORE_BYTES = 2_000_000_000
PACK_AFTER_BYTES = 4_000_000


def clean_checkpoints(paths: Paths) -> int:
    """Free whatever no checkpoint needs, in the stores of all projects. Returns the number of bytes freed."""
    freed = 0
    for folder in Store(paths).folder.parent.glob("*/"):
        store = Store(paths, folder)
        with store.writing():
            before = _size(folder)
            _clean(store)
            freed += max(0, before - _size(folder))
    return freed


def release(store: Store, session_id: str) -> None:
    """Free the checkpoints of a deleted session that no other session has."""
    with store.writing():
        shutil.rmtree(store.refs_of(session_id))
        store.journal_of(session_id).unlink(missing_ok=True)
        _clean(store)


def tidy(store: Store) -> None:
    """Clean a store if it has grown by a quarter since the last time. That keeps the work in step with the growth."""
    size = _size(store.folder / "objects")
    record = store.folder / "packed-size"
    if not record.exists():  # a first checkpoint has no earlier versions to be packed against
        _note_size(store)
    packed = int(content_of(record) or 0)
    has_grown = size - packed > max(PACK_AFTER_BYTES, packed // 4) or (store.folder / "grown").exists()
    if has_grown or size > MAX_STORE_BYTES:
        with store.writing():
            _clean(store)


def _clean(store: Store) -> None:
    """Pack a store, and drop its oldest checkpoints until it is under its cap. Hold its lock."""
    if not _refs(store):
        shutil.rmtree(store.folder)
        return
    store.remove_leftovers()
    (store.folder / "writing").touch(0o600)
    _pack(store)
    while _size(store.folder) > MAX_STORE_BYTES and _drop_oldest(store):
        _pack(store)
    (store.folder / "grown").unlink(missing_ok=True)
    _note_size(store)


def _pack(store: Store) -> None:
    """Store each version of a file as its difference from a like one, and free all that no ref leads to."""
    trees = {ref.name for ref in _refs(store)}
    store.forget_last_unless_in(trees)
    options = ["-c", "pack.compression=1", "-c", "pack.threads=1", "-c", "pack.windowMemory=200m"]
    store.git.run(*options, "repack", "-a", "-d", "-n", "-q", "--window=4", "--no-write-bitmap-index")
    store.git.run("prune", "--expire=now")
    for mirror in store.folder.glob("mirrors/*/*"):
        if trees.isdisjoint(claim.name for claim in mirror.glob("trees/*")):
            shutil.rmtree(mirror)


def _drop_oldest(store: Store) -> bool:
    """Give up the oldest tenth of the checkpoints, but never the last two, which undo needs. False if none went."""
    refs = sorted(_refs(store), key=lambda ref: ref.stat().st_mtime_ns, reverse=True)
    older = list(dict.fromkeys(ref.name for ref in refs))[2:]
    doomed = set(older[-max(1, len(older) // 10) :])
    with open(os.open(store.folder / "dropped", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as record:
        record.writelines(f"{tree}\n" for tree in doomed)
    for ref in refs:
        if ref.name in doomed:
            ref.unlink()
    return bool(doomed)


def _refs(store: Store) -> list[Path]:
    return list(store.folder.glob("refs/*/[0-9a-f]*"))


def _note_size(store: Store) -> None:
    record = store.folder / "packed-size"
    record.touch(0o600)
    record.write_text(str(_size(store.folder / "objects")))


def _size(folder: Path) -> int:
    """The bytes that removing a folder would free, so a file that has a name elsewhere too does not count."""
    names_seen: dict[int, int] = {}
    total = 0
    for parent, _, files in os.walk(folder):
        for file in files:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, file))
                names_seen[status.st_ino] = names_seen.get(status.st_ino, 0) + 1
                if names_seen[status.st_ino] == status.st_nlink:
                    total += status.st_size
    return total
