"""A session with one server, whose tools it keeps up to date."""

import asyncio
import json
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from hashlib import sha256
from typing import Any

from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from pi_agent.api.tools import Call, Output, Tool
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import Json, Text, ToolSpec
from pi_agent.core.text import one_line, well_formed_json
from pi_agent.core.timeouts import waking_timeout
from pi_agent.extensions.mcp.config import ServerConfig
from pi_agent.extensions.mcp.content import to_content
from pi_agent.extensions.mcp.transports import over_http, over_socket

MAX_PAGES = 1_000
_RELIST_SECONDS = 2

for _name in ("mcp", "client"):  # the SDK's logs, which Python would otherwise print on the terminal
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, name: str, entry: ServerConfig, publish: Callable[[list[Tool]], None]) -> None:
        self._name, self._entry, self._publish = name, entry, publish
        self._news: asyncio.Queue[str] = asyncio.Queue()  # "changed" or "expired"

    async def serve(self, channel: socket.socket | None) -> None:
        """Runs until it is cancelled or fails. An HTTP server may forget a session, and then gets a new one."""
        self._news.put_nowait("changed")
        while True:
            transport = over_socket(channel) if channel else over_http(self._entry)
            self._client = Client(
                transport,
                message_handler=self._hear,
                cache=None,
                validate_tool_results=False,
                middleware=[_typed_schemas],
            )
            async with self._client, AsyncExitStack() as subscription:
                if (offer := self._client.server_capabilities.tools) and offer.list_changed:
                    with suppress(ListenNotSupportedError, MCPError):  # older servers tell us unasked
                        await subscription.enter_async_context(self._client.listen(tools_list_changed=True))
                while await self._news.get() == "changed":
                    self._publish(await self._list_tools() if offer else [])
                    self._news.task_done()
            self._news.put_nowait("changed")
            self._news.task_done()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification) and self._news.empty():
            self._news.put_nowait("changed")

    async def _list_tools(self) -> list[Tool]:
        listed: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            listed |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                return [self._offer(tool) for tool in listed.values()]
        raise AgentError(f"Its list of tools does not end within {MAX_PAGES:,} pages.")

    def _offer(self, tool: types.Tool) -> Tool:
        schema = {key: value for key, value in tool.input_schema.items() if value is not None}
        spec = ToolSpec(tool_name(self._name, tool.name), tool.description or tool.title or tool.name, schema)
        return Tool(spec, partial(self._call, tool.name), bool(tool.annotations and tool.annotations.read_only_hint))

    async def _call(self, name: str, arguments: Json, call: Call) -> Output:
        async def show(progress: float, total: float | None, message: str | None) -> None:
            call.progress(one_line(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"), 200) + "\n")

        try:
            async with waking_timeout(seconds := self._entry.tool_timeout_sec):
                result = await self._client.call_tool(name, well_formed_json(arguments), progress_callback=show)
        except TimeoutError:
            raise AgentError(f"{self._name} gave no result in {seconds:g} s, so the call was cancelled.") from None
        except SessionNotFoundError:
            self._news.put_nowait("expired")
            output = Output.error(f"This call did not run, as {self._name} had ended its session. Send it again.")
        except Exception as error:
            if isinstance(error, ConnectionClosedError) and self._entry.command:
                self._publish([])  # it has died, and the next request may come before we have cleared up
            raise AgentError(f"The call to {self._name} failed: {explain(error.__cause__ or error)}") from None
        else:
            output = _to_output(result)
        with suppress(TimeoutError):  # so that the next request has any tools that this call added
            await asyncio.wait_for(self._news.join(), _RELIST_SECONDS)
        return output


async def _typed_schemas(context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """The SDK refuses a whole list for one schema that does not call itself an object, as many do not."""
    result = await call_next(context)
    for listed in result.get("tools", ()) if context.method == "tools/list" and isinstance(result, dict) else ():
        listed["inputSchema"] = {**(listed.get("inputSchema") or {}), "type": "object"}
    return result


def _to_output(result: types.CallToolResult) -> Output:
    content = list(map(to_content, result.content))
    # A server is meant to repeat structured content as text, and the model need not pay for both.
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        content.append(Text(json.dumps(result.structured_content, ensure_ascii=False)))
    return Output(content, result.is_error)


def tool_name(server: str, tool: str) -> str:
    """A name that had to change, or that another server could claim too, ends in a hash. So it is the same each run."""
    name = f"mcp__{server}__{tool}"
    valid = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
    if valid == name and "__" not in f"{server}_":
        return name
    return f"{valid[:55]}_{sha256(ascii((server, tool)).encode()).hexdigest()[:8]}"
