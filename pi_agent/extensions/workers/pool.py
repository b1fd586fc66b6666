"""The workers of one agent."""

import asyncio
from pathlib import Path

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.events import Emit
from pi_agent.extensions.workers.supervision import Worker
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

    async def close(self) -> None:
        """End every worker. A skill starts another when it is next called."""
        if spare := self._spare:
            self._spare = None
            await asyncio.gather(spare, return_exceptions=True)
        await asyncio.gather(*(worker.close() for worker in self._started))
