"""Works out what turns the project from one checkpoint into another, and does it."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.store import Store, Stored

_LISTED, _NAMED = 200, 5
_VERBS = {
    "delete": "",
    "revert": "",
    "create": "",
    "keep": "ignored or too large, then or now",
    "lost": "gone, and never stored",
}


@dataclass(frozen=True)
class Change:
    """`kept` marks a path that would change, but holds something that no checkpoint could bring back."""

    path: bytes
    now: Stored | None
    then: Stored | None
    kept: bool = False

    @property
    def verb(self) -> str:
        if self.kept:
            return "keep" if self.now else "lost"
        return "delete" if not self.then else "revert" if self.now else "create"

    @property
    def name(self) -> str:
        name = self.path.decode(errors="backslashreplace")
        return (name if name.isprintable() else repr(name)) + ("/" if _is_folder(self.then or self.now) else "")

    def __str__(self) -> str:
        return f"{self.verb:6} {self.name}" + (f" ({_VERBS[self.verb]})" if self.kept else "")


def describe(changes: list[Change], outside: set[bytes]) -> str:
    """The most harmful first. `outside` is what the agent did not change."""
    ordered = sorted(changes, key=lambda change: (list(_VERBS).index(change.verb), change.path not in outside))
    lines = [f"{change}{' (changed outside the runs)' * (change.path in outside)}" for change in ordered[:_LISTED]]
    return "\n".join(lines + [f"and {len(changes) - _LISTED:,} more"] * (len(changes) > _LISTED))


def tally(changes: list[Change]) -> str:
    counts = Counter(change.verb for change in changes if not change.kept)
    return ", ".join(f"{counts[verb]:,} to {verb}" for verb in _VERBS if counts[verb])


def exceptions(changes: list[Change]) -> str:
    """The end of a sentence that says that the files are as they were."""
    kept = [change for change in changes if change.kept]
    names = ", ".join(
        [*(f"{item.name} ({_VERBS[item.verb]})" for item in kept[:_NAMED]), *["…"] * (len(kept) > _NAMED)]
    )
    return f", but for {len(kept):,} that a restore never touches: {names}" if kept else ""


def plan(now: dict[bytes, Stored], then: dict[bytes, Stored]) -> list[Change]:
    """The changes, with a folder before its content. What either checkpoint skipped is left alone."""
    skipped = {path for listing in (now, then) for path, item in listing.items() if not item.mode}
    occupied = {folder for path in skipped if path in now for folder in _lineage(path)[1:]}
    changes = []
    for path in sorted(path for path in now.keys() | then.keys() if now.get(path) != then.get(path)):
        old, new = now.get(path), then.get(path)
        if path in occupied and not _is_folder(new):
            if new:
                changes.append(Change(path, old, new, kept=True))
        elif skipped.isdisjoint(_lineage(path)):
            changes.append(Change(path, old, new))
        elif new and (old or skipped.isdisjoint(_lineage(path)[1:])):
            changes.append(Change(path, old, new, kept=True))
    return changes


def apply(changes: list[Change], store: Store, project: Path) -> None:
    targets = [(project / os.fsdecode(change.path), change) for change in changes if not change.kept]
    folder_modes = {path: change.then.mode for path, change in targets if change.then and _is_folder(change.then)}
    blobs = [change.then.blob for _, change in targets if change.then]
    for _ in store.read(blobs):  # a damaged store must show before anything is touched
        pass
    with _unlocked({path.parent for path, _ in targets}, folder_modes):
        for path, change in reversed(targets):
            if change.now and not _stays(change.now, change.then):
                _remove(_direct(path))
        wanted = [(path, change.then) for path, change in targets if change.then]
        for (path, item), data in zip(wanted, store.read(blobs), strict=True):
            if _is_folder(item):
                _direct(path).mkdir(mode=0o700, exist_ok=True)
            elif stat.S_ISLNK(item.mode):
                os.symlink(data, _direct(path))
            else:
                owner = (path if path.exists() else path.parent).stat()
                write_atomically(_direct(path), data)
                with suppress(PermissionError):  # root, in a container, must not take over a mounted project
                    os.chown(path, owner.st_uid, owner.st_gid)
                path.chmod(stat.S_IMODE(item.mode))


@contextmanager
def _unlocked(folders: set[Path], modes: dict[Path, int]) -> Iterator[None]:
    """Make read-only folders writable for a while. Afterwards they have their old mode, or the one in `modes`."""
    for folder in filter(_is_real_folder, folders):
        if not (mode := folder.stat().st_mode) & stat.S_IWUSR:
            folder.chmod(mode | stat.S_IWUSR)
            modes.setdefault(folder, mode)
    try:
        yield
    finally:
        for folder in filter(_is_real_folder, sorted(modes, reverse=True)):
            folder.chmod(stat.S_IMODE(modes[folder]))


def _stays(now: Stored, then: Stored | None) -> bool:
    """A folder stays for its content, and a file until its replacement is whole."""
    return then is not None and stat.S_IFMT(now.mode) == stat.S_IFMT(then.mode) != stat.S_IFLNK


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if _is_real_folder(path):
            path.rmdir()
        else:
            path.unlink()


def _direct(path: Path) -> Path:
    """This runs outside the sandbox, so a link that appeared since the scan must not lead it out of the project."""
    if not _is_real_folder(path.parent):
        raise OSError(errno.ENOTDIR, "It is no longer a folder", str(path.parent))
    return path


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _is_folder(item: Stored | None) -> bool:
    return item is not None and stat.S_ISDIR(item.mode)


def _lineage(path: bytes) -> list[bytes]:
    """The path, then each folder above it."""
    parts = path.split(b"/")
    return [b"/".join(parts[:end]) for end in range(len(parts), 0, -1)]
