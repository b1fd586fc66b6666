"""The workers of one folder's skills."""

import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.events import Emit
from pi_agent.extensions.workers.worker import Worker
from pi_agent.sandbox.launcher import Launcher


class Workers:
    """Starts workers, and keeps a spare once one is likely to be needed."""

    def __init__(self, paths: Paths, keys: Keys, launcher: Launcher, emit: Emit) -> None:
        self.paths = paths
        self.keys = keys
        self.launcher = launcher
        self.emit = emit
        self._spare: asyncio.Task[Worker] | None = None
        self._started: list[Worker] = []
        self._background: set[asyncio.Task[None]] = set()

    def warm_up(self) -> None:
        self._spare = self._spare or asyncio.create_task(self._start(None))

    async def take(self, packages: Path | None) -> Worker:
        if self._spare and not packages:
            spare, self._spare = self._spare, None
            if (worker := await spare).alive:
                return worker
        return await self._start(packages)

    async def _start(self, packages: Path | None) -> Worker:
        worker = await Worker.start(self.launcher, packages)
        self._started = [*(other for other in self._started if other.alive), worker]
        return worker

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work that nobody waits for, such as a restart. It is cancelled when the pool closes."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.end_all()

    async def end_all(self) -> None:
        """End every worker. A skill starts another when it is next needed."""
        if spare := self._spare:
            self._spare = None
            await asyncio.gather(spare, return_exceptions=True)
        await asyncio.gather(*(worker.close() for worker in self._started))
