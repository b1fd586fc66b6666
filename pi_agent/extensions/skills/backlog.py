"""Loads skills in the background when very many are new, so that the prompt does not wait for them."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping

from pi_agent.api.hooks import SPECS
from pi_agent.core.events import Emit, Status
from pi_agent.extensions.bundle import Bundle

MANY = 40  # up to this many new skills are simply waited for
_REPORT_SECONDS = 2
# Signs of a hook or a replaced tool, and of code that could take one from elsewhere or build one as it runs.
_MAY_INTERVENE = re.compile(
    "|".join([*SPECS, "hookimpl", "pluggy", r"\breplace\b(?!\()", "dependencies", r"import\s+\*", r"sys\.path"])
    + r"|\b(exec|eval|globals|vars|setattr)\(|\btool\([^)]*\*\*"
)


def can_wait(bundle: Bundle) -> bool:
    """Whether a run may start without this skill: its code plainly has no hook, and replaces no tool."""
    for name in bundle.code:
        if name.endswith((".so", ".pyc")):  # compiled code cannot be searched
            return False
        if name.endswith(".py") and _MAY_INTERVENE.search(bundle.text(name)):
            return False
    return True


def mentions(bundle: Bundle, name: str) -> bool:
    """Whether a skill's code has this name as a word."""
    word = re.compile(rf"\b{re.escape(name)}\b")
    return any(word.search(bundle.text(file)) for file in bundle.code)


class Progress:
    """Tells the user how far a long load has come, every few seconds."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._done = 0
        self._total = 0
        self._reported_at = 0.0

    def add(self, count: int) -> None:
        self._total += count
        if count:
            self._report()

    def advance(self) -> bool:
        """Count one skill as done. Returns whether that was reported."""
        self._done += 1
        if self._done < self._total and time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return False
        self._report()
        if self._done == self._total:
            self._done = 0
            self._total = 0
        return True

    def end(self) -> None:
        """Give up on the rest."""
        if self._done < self._total:
            self._total = self._done
            self._report()

    def _report(self) -> None:
        self._reported_at = time.monotonic()
        if self._total > MANY:
            text = f"Loading new skills ({self._done:,} of {self._total:,})"
            self._emit(Status(text if self._done < self._total else ""))


class Backlog:
    """The skills that wait for their turn, by key.

    Args:
        publish: Puts what has loaded so far into use. That takes time with many skills, so it is called seldom.
    """

    def __init__(self, emit: Emit, publish: Callable[[], None]) -> None:
        self._publish = publish
        self._progress = Progress(emit)
        self._waiting: dict[str, Callable[[], Awaitable[None]]] = {}
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._driver: asyncio.Task[None] | None = None
        self._spare_cores = 1  # for the session

    @property
    def busy(self) -> bool:
        return bool(self._driver and not self._driver.done())

    def add(self, jobs: Mapping[str, Callable[[], Awaitable[None]]]) -> None:
        self._progress.add(len(jobs.keys() - self._waiting.keys()))
        self._waiting |= jobs
        if jobs and not self.busy:
            self._driver = asyncio.create_task(self._drive())

    async def finish(self, keys: list[str] | None = None) -> None:
        """Wait for these skills, which go to the front, or for all."""
        if keys is None:
            self._spare_cores = 0
            tasks = [self._driver] if self._driver else []
        else:
            for key in self._waiting.keys() & keys:
                self._start(key)
            tasks = [self._loading[key] for key in keys if key in self._loading]
        if tasks:
            await asyncio.wait(tasks)
        self._publish()

    async def close(self) -> None:
        """Stop loading. What has loaded is remembered, so the next start goes on from there."""
        tasks = [task for task in (self._driver, *self._loading.values()) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _drive(self) -> None:
        """Load all the waiting skills, a few at a time."""
        cores = os.cpu_count() or 2
        while self._waiting or self._loading:
            at_once = max(1, cores - self._spare_cores)
            while self._waiting and len(self._loading) < at_once:
                self._start(next(iter(self._waiting)))
            await asyncio.wait(self._loading.values(), return_when=asyncio.FIRST_COMPLETED)
        self._publish()

    def _start(self, key: str) -> None:
        """Begin to load a waiting skill. If an earlier version of it is still loading, that finishes first."""
        earlier = self._loading.get(key)
        job = self._waiting.pop(key)

        async def load() -> None:
            try:
                if earlier:
                    await earlier
                await job()
            finally:
                if self._loading[key] is asyncio.current_task():
                    del self._loading[key]
            if self._progress.advance():
                self._publish()

        self._loading[key] = asyncio.create_task(load())
