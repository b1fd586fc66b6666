"""Runs the parts of `pi-agent serve` until it is told to stop."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from pi_agent.config.paths import Paths
from pi_agent.core.events import Event, Notice, SkillChanged
from pi_agent.core.messages import Usage
from pi_agent.core.provider import Model
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.serve.database import Database
from pi_agent.frontends.serve.lock import hold_lock
from pi_agent.frontends.serve.owner import Owner
from pi_agent.frontends.serve.sessions import Sessions
from pi_agent.frontends.serve.spending import DailyCap

_YOUNG_OBJECTS = 2_000  # between searches for garbage, as Python 3.13 has it

log = logging.getLogger(__name__)


class Server:
    """What the parts of `serve` share.

    Attributes:
        host: The agent that keeps the checkout open. Its session is never stored, and may not ask the model.
    """

    def __init__(self, host: InterfaceAgent, database: Database) -> None:
        self.host = host
        self.paths = host.paths
        self.database = database
        self.owner = Owner(database)
        self.cap = DailyCap(database, host.settings.serve)
        self.sessions = Sessions(host, self.cap)
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that is cancelled when the server stops. If it raises, the server stops with that error."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)
        return task

    async def wait(self) -> None:
        """Wait until this is cancelled, or until spawned work fails."""
        await self._failure

    async def stop_work(self) -> None:
        """Cancel all spawned work, and whatever that spawns as it ends."""
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            return
        error = task.exception()
        if error and not self._failure.done():
            self._failure.set_exception(error)


Part = Callable[[Server], AbstractAsyncContextManager[object]]
"""Sets something up, usually with `Server.spawn`, and takes it down. Parts start in order, and end in reverse."""


async def serve(options: Options, parts: Sequence[Part]) -> None:
    """Run until cancelled, which TERM and Ctrl-C do."""
    try:
        async with open_server(options, parts) as server:
            if server.host.permissions == "full":
                log.warning("Permissions are full: with no sandbox, unattended work can change anything of yours.")
            _collect_garbage_often()
            log.info("Ready, in %s.", server.paths.project)
            await server.wait()
    except asyncio.CancelledError:
        log.info("Stopped.")


def _collect_garbage_often() -> None:
    """Turn the garbage collector up again. The command starts with it nearly off, and each request leaves garbage."""
    gc.freeze()  # what was imported stays, so no search need visit it
    gc.set_threshold(_YOUNG_OBJECTS)


@asynccontextmanager
async def open_server(options: Options, parts: Sequence[Part]) -> AsyncIterator[Server]:
    """Start the parts. At the end, spawned work is cancelled first, then the parts end, then the sessions close."""
    paths = Paths.find(options.get("cwd"), options.get("home"))
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(paths))
        stack.enter_context(hold_lock(paths))
        host = await stack.enter_async_context(open_host(options))
        server = Server(host, database)
        stack.push_async_callback(server.sessions.close)
        try:
            for part in parts:
                await stack.enter_async_context(part(server))
            yield server
        finally:
            await server.stop_work()


def open_host(options: Options) -> AbstractAsyncContextManager[InterfaceAgent]:
    """An agent that loads the project's tools, stores nothing, and never asks the model."""
    own: Options = {"store": False, "unattended": True, "meter": _NoRequests(), "on_event": _log_event}
    return InterfaceAgent.open(**(own | options))


class _NoRequests:
    """A meter that refuses every request. A skill could otherwise wake the host, whose answers nobody reads."""

    def reserve(self, model: Model) -> str:
        return "This session belongs to no chat and no job, so it does not ask the model."

    def record(self, usage: Usage, model: Model) -> None:
        pass


def _log_event(event: Event) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        log.warning("%s", event.text)
    elif isinstance(event, Notice):
        log.info("%s", event.text)
    elif isinstance(event, SkillChanged):
        log.info("Skill %s: %s. %s", event.name, event.status, event.detail)
