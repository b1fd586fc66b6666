"""The workers of one folder's skills."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit
from pi_agent.extensions.workers.protocol import ONLY_WARM_UP
from pi_agent.extensions.workers.worker import WORKER_COMMAND, Worker, fork_worker
from pi_agent.sandbox.launcher import Launcher

_PYDANTIC_DELAY = 0.2  # seconds


class Workers:
    """Starts workers, as forks of a warm parent where it can."""

    def __init__(self, paths: Paths, keys: Keys, launcher: Launcher, emit: Emit) -> None:
        self.paths = paths
        self.keys = keys
        self.launcher = launcher
        self.emit = emit
        self._warmed: set[bool] = set()  # the values of `with_pydantic` that a warm-up has had
        self._started: set[Worker] = set()
        self._background: set[asyncio.Task[None]] = set()

    @property
    def may_start_unasked(self) -> bool:
        """With no sandbox each process needs the user's consent, which is not asked for on a guess."""
        return not self.launcher.policy.for_process(WORKER_COMMAND)

    def expect_new_skill(self) -> None:
        """The parent cannot fork while it loads pydantic, so a skill that arrives at once gets to go first."""
        self.warm_up(with_pydantic=False)
        if True not in self._warmed:
            self.in_background(self._load_pydantic_soon())

    async def _load_pydantic_soon(self) -> None:
        await asyncio.sleep(_PYDANTIC_DELAY)
        self.warm_up(with_pydantic=True)

    def warm_up(self, *, with_pydantic: bool) -> None:
        """Start the warm parent now, because a worker is likely to be needed."""
        if self.may_start_unasked and not self._warmed & {True, with_pydantic}:
            self._warmed.add(with_pydantic)
            self.in_background(self._warm_up(with_pydantic))

    async def _warm_up(self, with_pydantic: bool) -> None:
        with suppress(AgentError, OSError):  # the first call will report it
            await fork_worker(self.launcher, [ONLY_WARM_UP], with_pydantic=with_pydantic)

    async def start(self, packages: Path | None, *, with_pydantic: bool) -> Worker:
        while True:
            mode = self.launcher.policy.mode
            worker = await Worker.start(self.launcher, packages, with_pydantic=with_pydantic)
            self._started.add(worker)
            worker.ended.add_done_callback(partial(self._forget, worker))
            if mode == self.launcher.policy.mode:
                return worker
            worker.kill()  # it was too late for `end_all`, and has the old mode's sandbox

    def _forget(self, worker: Worker, _: object) -> None:
        self._started.discard(worker)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work that nobody waits for, such as a restart. It is cancelled when the pool closes."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def close(self) -> None:
        """The sandboxes close next, which ends every process at once, and sooner than one by one."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await asyncio.gather(*(worker.disconnect() for worker in self._started))

    async def end_all(self) -> None:
        """End every worker. A skill starts another when it is next needed."""
        self._warmed.clear()
        await asyncio.gather(*(worker.close() for worker in self._started))
