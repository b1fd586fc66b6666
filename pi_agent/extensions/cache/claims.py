"""Lets a running agent say what it uses in the cache, so that no other process cleans that away."""

from __future__ import annotations

import os
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from pi_agent.core.files import abandoned_drafts, locked, remove, scratch_folder

RUNNING = "running"
AGENT = "agent"  # every running agent makes this claim, which covers the outputs and pictures that it may write
_open: weakref.WeakValueDictionary[Path, Claims] = weakref.WeakValueDictionary()


class Claims:
    """One process's claims, as empty files in a locked folder. They end with the process, however it ends.

    An agent that cannot write the cache, as inside another agent's sandbox, does without.
    """

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder: Path | None = None
        held = ExitStack()
        weakref.finalize(self, held.close)
        with suppress(OSError):
            self._folder = held.enter_context(scratch_folder(cache / RUNNING))

    @classmethod
    def of(cls, cache: Path) -> Claims:
        """This process's claims in a cache."""
        return _open.get(cache) or _open.setdefault(cache, cls(cache))

    def keep(self, name: str, holder: object) -> None:
        """Keep the item of this name for as long as `holder` lives. Call it before looking whether the item exists."""
        if not self._folder:
            return
        mark = _mark(name, holder)
        with suppress(OSError), locked(self._cache, shared=True):
            (self._folder / mark).touch(exist_ok=False)
            weakref.finalize(holder, self._unmark, mark)

    def release(self, name: str, holder: object) -> None:
        self._unmark(_mark(name, holder))

    def _unmark(self, mark: str) -> None:
        if self._folder:
            remove(self._folder / mark)


def _mark(name: str, holder: object) -> str:
    return f"{name}.{id(holder):x}"


class InUse(Struct, frozen=True):
    """What the running agents have claimed, and when the first of them started."""

    names: set[str]
    since: float | None

    @classmethod
    def find(cls, cache: Path) -> InUse:
        """Read the claims of every running process. Hold the cache's lock until the answer has been acted on."""
        ended = set(abandoned_drafts(cache / RUNNING))
        names: set[str] = set()
        starts: list[float] = []
        for folder in set((cache / RUNNING).glob("*")) - ended:
            with suppress(OSError):
                names.update(mark.partition(".")[0] for mark in os.listdir(folder))
                starts += [mark.stat().st_mtime for mark in folder.glob(f"{AGENT}.*")]
        return cls(names, min(starts, default=None))
