"""Talks to one server: keeps its listing up to date, and sends it the requests of tools and commands."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, Literal, TypeVar

from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from pi_agent.api.tools import Call
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.timeouts import waking_timeout
from pi_agent.extensions.mcp.asking import Caller, Callers
from pi_agent.extensions.mcp.config import ServerConfig
from pi_agent.extensions.mcp.context import ServerContext
from pi_agent.extensions.mcp.elicitation import elicit
from pi_agent.extensions.mcp.failures import innermost
from pi_agent.extensions.mcp.listing import Listing, fetch_listing
from pi_agent.extensions.mcp.oauth import Account
from pi_agent.extensions.mcp.process import sandbox_advice
from pi_agent.extensions.mcp.transports import over_http, over_socket

T = TypeVar("T")

_RELIST_SECONDS = 2
_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)
_CLIENT_INFO = types.Implementation(name="pi-agent", version=version("pi-agent-cli"))

for _name in ("mcp", "client"):  # the SDK's logs, which Python would otherwise print on the terminal
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """The link to one server, through as many sessions as it takes.

    A new session begins when the server's process is restarted, or when an HTTP server forgets the old one. Requests
    wait meanwhile. `publish` gets the listing at the start of each session, and whenever it is fetched again.
    """

    def __init__(
        self,
        name: str,
        entry: ServerConfig,
        context: ServerContext,
        account: Account | None,
        publish: Callable[[Listing], None],
    ) -> None:
        self.name = name
        self._entry = entry
        self._context = context
        self._account = account
        self._publish = publish
        self._callers = Callers()
        self._client: Client | None = None
        self._listing: Listing | None = None
        self._done_opening = asyncio.Event()  # clear while a session is being opened
        self._news: asyncio.Queue[Literal["changed", "expired"]] = asyncio.Queue()

    async def serve(self, channel: socket.socket | None) -> None:
        """Keep a session open until this is cancelled or fails. `channel` is a stdio server's, or None for HTTP."""
        try:
            while True:
                await self._hold_session(channel)
        except Exception as error:
            cause = innermost(error)
            if self._account and isinstance(cause, AuthorizationRequiredError):
                raise self._account.needs_login(cause) from None
            raise

    def end(self) -> None:
        """Fail the requests that wait for a session, because no further one will be opened."""
        self._client = None
        self._done_opening.set()

    async def current_listing(self) -> Listing | None:
        """The listing, which is fetched again if it has expired."""
        if self._client and self._listing and self._listing.expires <= time.monotonic():
            self._note_change()
            await self.catch_up()
        return self._listing

    async def catch_up(self) -> None:
        """Wait a moment for the listing to be fetched again, if it is known to have changed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.join(), _RELIST_SECONDS)

    async def request(self, call: Call, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request for a tool or a command. Raises AgentError. Time that the user takes does not count."""
        seconds = self._entry.tool_timeout_sec
        try:
            async with waking_timeout(seconds) as clock:
                with self._callers.waiting(Caller(call, clock)) as caller:
                    return await self._send_signed_in(caller, send)
        except TimeoutError:
            raise AgentError(f"{self.name} gave no result in {seconds:g} s, so the call was cancelled.") from None
        except AgentError:
            raise
        except Exception as error:
            reason = explain(error.__cause__ or error)
            raise AgentError(f"The call to {self.name} failed: {reason}\n{self.advice(reason)}".strip()) from None

    def advice(self, failure: str) -> str:
        """What the user can do about a failure, if the sandbox seems to be its cause."""
        return sandbox_advice(self._entry, self._context.launcher.policy, failure)

    async def _send_signed_in(self, caller: Caller, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request. If the server wants a sign-in first, offer that to the user and send it again."""
        try:
            return await self._send(send)
        except AuthorizationRequiredError as error:
            assert self._account
            await self._account.offer_login(error, caller.ask)
        return await self._send(send)

    async def _send(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request once there is a session, and explain it if that session ends first."""
        await self._done_opening.wait()
        client = self._client
        if not client:
            raise AgentError(f"The MCP server {self.name} is off. The user can start it with /mcp restart {self.name}.")
        try:
            return await send(client)
        except SessionNotFoundError:
            if self._let_go_of(client):
                self._news.put_nowait("expired")
            raise AgentError(f"This call did not run, as {self.name} had ended its session. Send it again.") from None
        except ConnectionClosedError:
            if not self._entry.command:
                raise
            self._let_go_of(client)
            raise AgentError(f"{self.name} exited during this call, which may still have had an effect.") from None

    def _let_go_of(self, client: Client) -> bool:
        """Make requests wait for the next session. Returns False if this one was let go already."""
        if self._client is not client:
            return False
        self._client = None
        self._done_opening.clear()
        return True

    async def _hold_session(self, channel: socket.socket | None) -> None:
        """Open one session and follow its changes. Returns when the server has forgotten it."""
        auth = await self._account.auth() if self._account else None
        transport = over_socket(channel) if channel else over_http(self._entry, auth)
        client = Client(
            transport,
            client_info=_CLIENT_INFO,
            message_handler=self._hear,
            elicitation_callback=self._elicit,
            cache=None,
            validate_tool_results=False,
            middleware=[_typed_schemas],
        )
        self._news = asyncio.Queue()
        async with client, AsyncExitStack() as subscription:
            try:
                await _subscribe(client, subscription)
                self._listing = await fetch_listing(client)
                self._client = client
                self._done_opening.set()
                self._publish(self._listing)
                await self._follow_changes(client)
            finally:
                self._let_go_of(client)

    async def _follow_changes(self, client: Client) -> None:
        """Fetch the listing again at each change, until the session expires."""
        while True:
            news = await self._news.get()
            try:
                if news == "expired":
                    return
                self._listing = await asyncio.wait_for(fetch_listing(client), self._entry.startup_timeout_sec)
                self._publish(self._listing)
            except SessionNotFoundError:
                return
            except Exception:  # the last listing serves better than none, and a call reports what is wrong
                pass
            finally:
                self._news.task_done()

    async def _hear(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._note_change()

    def _note_change(self) -> None:
        if self._news.empty():
            self._news.put_nowait("changed")

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        caller = self._callers.current()
        if not caller:
            return types.ElicitResult(action="cancel")
        return await elicit(params, caller.ask, self._context.keys)


async def _subscribe(client: Client, stack: AsyncExitStack) -> None:
    """Ask to be told when one of the server's lists changes, for as long as `stack` is open."""
    offered = client.server_capabilities
    tools = bool(offered.tools and offered.tools.list_changed)
    prompts = bool(offered.prompts and offered.prompts.list_changed)
    resources = bool(offered.resources and offered.resources.list_changed)
    if tools or prompts or resources:
        with suppress(ListenNotSupportedError, MCPError):  # older servers tell us unasked
            await stack.enter_async_context(
                client.listen(tools_list_changed=tools, prompts_list_changed=prompts, resources_list_changed=resources)
            )


async def _typed_schemas(context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Mark each tool's schema as an object. Many servers leave that out, and the SDK then refuses their whole list."""
    result = await call_next(context)
    if context.method == "tools/list" and isinstance(result, dict):
        for listed in result.get("tools", ()):
            listed["inputSchema"] = {**(listed.get("inputSchema") or {}), "type": "object"}
    return result
