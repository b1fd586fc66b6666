"""Carries messages to a server. The SDK's stdio transport would start it outside the sandbox, and let it outlive us."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.oauth import Challenge
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from pi_agent.config.routes import Routes
from pi_agent.core.errors import AgentError
from pi_agent.core.text import TOO_DEEP, is_too_deep, well_formed_json
from pi_agent.extensions.mcp.config import ServerConfig

MAX_MESSAGE = 64_000_000
MAX_STRAY_LINES = 10_000  # in a row


@asynccontextmanager
async def over_http(entry: ServerConfig, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
    """The SDK's streams to a server on streamable HTTP, through the user's proxy if there is one."""

    async def require_access(response: httpx2.Response) -> None:
        if auth and Challenge.from_response(response, entry.url):
            return  # a sign-in can mend this
        if response.status_code in (401, 403) and response.request.method == "POST":
            advice = ' Check the credentials in its "headers".' if entry.headers else ""
            raise httpx2.RequestError(f"HTTP {response.status_code}.{advice}")

    http = httpx2.AsyncClient(
        transport=Routes(),
        auth=auth,
        headers=entry.headers,
        timeout=None,  # the start and each call have their own
        event_hooks={"response": [require_access]},
    )
    transport = streamable_http_client(
        entry.url, http_client=http, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
    )
    async with http, transport as streams:
        yield streams


@asynccontextmanager
async def over_socket(channel: socket.socket) -> AsyncIterator[Any]:
    """The SDK's streams to a stdio server, with a line of JSON for each message. Raises EOFError if it hangs up."""
    reader, writer = await asyncio.open_connection(sock=channel, limit=MAX_MESSAGE)
    deliver, received = anyio.create_memory_object_stream[SessionMessage]()
    send, unsent = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        while True:
            await deliver.send(await _next_message(reader))

    async def write() -> None:
        async for item in unsent:
            writer.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    try:
        async with deliver, received, send, unsent, anyio.create_task_group() as pumps:
            pumps.start_soon(read)
            pumps.start_soon(write)
            yield received, send
            pumps.cancel_scope.cancel()
    finally:
        writer.close()


async def _next_message(reader: asyncio.StreamReader) -> SessionMessage:
    """Read the next message, and skip any other lines before it."""
    for _ in range(MAX_STRAY_LINES):
        try:
            line = await reader.readuntil()
        except asyncio.LimitOverrunError:
            raise AgentError(f"It sent a message of over {MAX_MESSAGE // 10**6} MB.") from None
        except (EOFError, ConnectionError):
            raise EOFError("It closed its output.") from None
        with suppress(ValueError):  # many servers print a banner or a log among their messages
            return SessionMessage(jsonrpc_message_adapter.validate_python(_parse(line)))
    raise AgentError(f"It printed {MAX_STRAY_LINES:,} lines that are not MCP messages.")


def _parse(line: bytes) -> Any:
    with suppress(RecursionError):
        data = json.loads(line.decode(errors="replace"))
        if not is_too_deep(data):
            return well_formed_json(data)
    raise AgentError(f"It sent a message that is {TOO_DEEP}.")
