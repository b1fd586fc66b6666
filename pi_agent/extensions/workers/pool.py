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

_PYDANTIC_DELAY_SECONDS = 0.2


class Workers:
    """Starts workers, as forks of a warm parent where it can."""

    def __init__(self, paths: Paths, keys: Keys, launcher: Launcher, emit: Emit) -> None:
        self.paths = paths
        self.keys = keys
        self.launcher = launcher
        self.emit = emit
        self._parent_is_warm = False
        self._parent_has_pydantic = False
        self._started: set[Worker] = set()
        self._background: set[asyncio.Task[None]] = set()

    @property
    def may_start_unasked(self) -> bool:
        """Whether a process may start ahead of need. With no sandbox it may not, as each needs the user's consent."""
        return not self.launcher.policy.for_process(WORKER_COMMAND)

    def expect_new_skill(self) -> None:
        """Get ready for a skill that may be about to be written.

        The parent cannot fork while it loads pydantic. That is put off a little, in case the skill arrives at once.
        """
        self.warm_up(with_pydantic=False)
        if not self._parent_has_pydantic:
            self.in_background(self._load_pydantic_soon())

    async def _load_pydantic_soon(self) -> None:
        await asyncio.sleep(_PYDANTIC_DELAY_SECONDS)
        self.warm_up(with_pydantic=True)

    def warm_up(self, *, with_pydantic: bool) -> None:
        """Start the warm parent now, because a worker is likely to be needed."""
        is_ready = self._parent_has_pydantic if with_pydantic else self._parent_is_warm
        if is_ready or not self.may_start_unasked:
            return
        self._parent_is_warm = True
        self._parent_has_pydantic = with_pydantic
        self.in_background(self._warm_up(with_pydantic))

    async def _warm_up(self, with_pydantic: bool) -> None:
        with suppress(AgentError, OSError):  # the first call will report it
            await fork_worker(self.launcher, [ONLY_WARM_UP], with_pydantic=with_pydantic)

    async def start(self, packages: Path | None, *, with_pydantic: bool) -> Worker:
        """Start a worker, under the permissions that hold once it has started."""
        while True:
            mode = self.launcher.policy.mode
            worker = await Worker.start(self.launcher, packages, with_pydantic=with_pydantic)
            self._started.add(worker)
            worker.ended.add_done_callback(partial(self._forget, worker))
            if mode == self.launcher.policy.mode:
                return worker
            worker.kill()  # the mode changed while it started, so it has the old mode's sandbox

    def _forget(self, worker: Worker, _: object) -> None:
        self._started.discard(worker)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work that nobody waits for, such as a restart. It is cancelled when the pool closes."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def close(self) -> None:
        """Let go of the workers. The sandboxes close next and end them all at once, which is quicker."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await asyncio.gather(*(worker.disconnect() for worker in self._started))

    async def end_all(self) -> None:
        """End every worker. A skill starts another when it is next needed."""
        self._parent_is_warm = False
        self._parent_has_pydantic = False
        await asyncio.gather(*(worker.close() for worker in self._started))
