"""Keeps one server running, and knows its state."""

import asyncio
import socket
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pi_agent.core.errors import AgentError
from pi_agent.core.loading import load_in_thread
from pi_agent.extensions.mcp import PROJECT_FILE, USER_FILE, config
from pi_agent.extensions.mcp.context import ServerContext
from pi_agent.extensions.mcp.failures import NeedsLogin, describe_failure
from pi_agent.extensions.mcp.process import GRACE_SECONDS, Exited, launch
from pi_agent.extensions.rank import Rank

if TYPE_CHECKING:
    from pi_agent.extensions.mcp.connection import Connection
    from pi_agent.extensions.mcp.listing import Listing
    from pi_agent.extensions.mcp.oauth import Account

State = Literal["starting", "connected", "needs login", "off", "disabled"]

MAX_RESTARTS = 3  # within RESTART_SECONDS
RESTART_SECONDS = 60


class Runner:
    """Runs one server in the background. Its offers are registered as a plugin for as long as it can be called.

    Attributes:
        raw: Its entry, unchecked.
        file: Where it is listed, unless a program or an editor gave it.
        problem: Why it is not connected.
        settled: Set once it has connected, failed or run out of time.
    """

    def __init__(self, name: str, raw: object, file: Path | None, context: ServerContext) -> None:
        self.name = name
        self.file = file
        self.state: State = "off"
        self.problem = ""
        self.listing: Listing | None = None
        self.settled = asyncio.Event()
        self.raw = raw
        self._context = context
        self._plugin = f"mcp:{name}"
        self._has_connected = asyncio.Event()
        self._account: Account | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self, *, quietly: bool = False) -> None:
        """Start it, and return at once. A failure is shown as a warning, unless `quietly` leaves that to the caller."""
        if isinstance(self.raw, dict) and self.raw.get("disabled"):
            self.state = "disabled"
            self.settled.set()
            return
        self.state = "starting"
        self.problem = ""
        self.settled.clear()
        self._has_connected.clear()
        self._task = asyncio.create_task(self._run(quietly))

    async def stop(self) -> None:
        task = self._task
        while task and task.cancel():  # a second cancel ends a clean-up that hangs
            await asyncio.wait([task], timeout=2 * GRACE_SECONDS + 1)
        self.settled.set()

    async def restart(self) -> None:
        """Stop it and start it again. Returns once it has connected, failed or run out of time."""
        await self.stop()
        self.start(quietly=True)
        await self.settled.wait()

    async def account(self) -> "Account | None":
        """The user's sign-in, for a server that can have one. Raises AgentError if its entry is wrong."""
        entry = self._entry()
        if not self._account and entry.uses_oauth:
            oauth = await load_in_thread(lambda: import_module("pi_agent.extensions.mcp.oauth"))
            self._account = oauth.Account(self.name, entry, self._context)
        return self._account

    def _entry(self) -> config.ServerConfig:
        """The checked entry, with its variables filled in. Its secrets are blanked from then on."""
        context = self._context
        entry = config.parse_entry(self.raw)
        if self.file:
            passed = ["*"] if self.file.name == USER_FILE else context.launcher.policy.settings.pass_env
            entry = config.expand(entry, context.keys, passed)
        given = {**entry.env, **entry.headers, "url": entry.url, "client_secret": entry.oauth.client_secret}
        context.launcher.secrets.add_variables({key: str(value) for key, value in given.items()})
        if self.file and self.file.name == PROJECT_FILE and not entry.sandbox:
            raise AgentError(f'A project cannot set "sandbox". Move it to {context.paths.home / USER_FILE}.')
        return entry

    async def _run(self, quietly: bool) -> None:
        """Serve until that fails or is cancelled, and then record why it is off."""
        state: State = "off"
        try:
            await self._serve(self._entry())
        except Exception as error:
            self.problem = describe_failure(error)
            if isinstance(error, NeedsLogin):
                state = "needs login"
            if not quietly or self.settled.is_set():
                source = f" of {self._context.paths.short(self.file)}" if self.file else ""
                self._context.warn(f"The MCP server {self.name}{source} is off: {self.problem}")
        finally:
            self.state = state
            self.listing = None
            self._context.registry.remove(self._plugin)
            self.settled.set()

    async def _serve(self, entry: config.ServerConfig) -> None:
        """Keep the server connected. If a stdio server that had connected exits, start it again, while calls wait."""
        connection: Connection | None = None
        exits: list[float] = []
        timer = None
        try:
            while True:
                try:
                    async with self._channel(entry) as channel:
                        if not connection:  # only now, so that the server starts while the SDK loads
                            connection = await self._new_connection(entry)
                            seconds = entry.startup_timeout_sec
                            timer = asyncio.get_running_loop().call_later(seconds, self._stop_waiting, seconds)
                        await connection.serve(channel)
                except Exited as error:
                    now = time.monotonic()
                    exits = [moment for moment in exits if now - moment < RESTART_SECONDS] + [now]
                    if not self._has_connected.is_set() or len(exits) > MAX_RESTARTS:
                        raise
                    self.state = "starting"
                    self._has_connected.clear()
                    self._context.warn(f"The MCP server {self.name} is being restarted: {error}")
        finally:
            if timer:
                timer.cancel()
            if connection:
                connection.end()

    def _channel(self, entry: config.ServerConfig) -> AbstractAsyncContextManager[socket.socket | None]:
        return launch(entry, self._context.launcher, self._has_connected) if entry.command else nullcontext()

    async def _new_connection(self, entry: config.ServerConfig) -> "Connection":
        """Load the SDK, and make a connection that registers each listing that it gets."""
        await load_in_thread(lambda: import_module("pi_agent.extensions.mcp.offers"))
        from pi_agent.extensions.mcp.connection import Connection
        from pi_agent.extensions.mcp.offers import Offers

        def publish(listing: "Listing") -> None:
            if listing != self.listing:
                self._context.registry.add(self._plugin, Offers(connection, listing), Rank.SERVER)
            self.listing = listing
            self.state = "connected"
            self.problem = ""
            self._has_connected.set()
            self.settled.set()

        connection = Connection(self.name, entry, self._context, await self.account(), publish)
        return connection

    def _stop_waiting(self, seconds: float) -> None:
        """Let those who wait for a slow server go on without it."""
        if not self.settled.is_set():
            self.problem = f"It has not answered in {seconds:g} s."
            late = f"The MCP server {self.name} has not answered in {seconds:g} s. Its tools will join if it does."
            self._context.warn(late)
            self.settled.set()
