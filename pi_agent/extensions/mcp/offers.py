"""A server's tools, resources, prompts and instructions, as a plugin."""

import json
import re
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

from mcp import Client, MCPError, types

from pi_agent.api.decorators import hookimpl
from pi_agent.api.tools import Call, Command, Output, Tool
from pi_agent.core.messages import Json, Text, ToolSpec
from pi_agent.core.text import clip_middle, one_line, printable, well_formed_json
from pi_agent.extensions.mcp.connection import Connection
from pi_agent.extensions.mcp.content import resource_content, to_content
from pi_agent.extensions.mcp.listing import Listing, all_pages
from pi_agent.extensions.mcp.prompts import as_command

MAX_INSTRUCTIONS = 4_000  # characters, which every request pays for
_RESOURCE_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}}


class Offers:
    """The plugin for one listing of one server. A new listing gets a new plugin."""

    def __init__(self, connection: Connection, listing: Listing) -> None:
        self._connection = connection
        self._listing = listing
        self._server = connection.name

    @hookimpl
    def register_tools(self) -> list[Tool]:
        tools = list(map(self._as_tool, self._listing.tools))
        if self._listing.has_resources:
            tools.append(self._resource_tool())
        return tools

    @hookimpl
    def register_commands(self) -> list[Command]:
        return [as_command(self._connection, prompt) for prompt in self._listing.prompts]

    @hookimpl
    async def system_prompt(self) -> str | None:
        """The server's instructions. This hook runs at each prompt, so it also renews a listing that has expired."""
        listing = await self._connection.current_listing() or self._listing
        text = clip_middle(printable(listing.instructions).strip(), MAX_INSTRUCTIONS)
        return f"The MCP server {self._server} says this about using it:\n{text}" if text else None

    # Tools

    def _as_tool(self, tool: types.Tool) -> Tool:
        schema = {key: value for key, value in tool.input_schema.items() if value is not None}
        spec = ToolSpec(tool_name(self._server, tool.name), tool.description or tool.title or tool.name, schema)
        read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        return Tool(spec, partial(self._call, tool.name), read_only=read_only)

    async def _call(self, name: str, arguments: Json, call: Call) -> Output:
        """Call one of the server's tools, and show its progress."""

        async def show(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            call.progress(one_line(message or count, 200) + "\n")

        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(name, well_formed_json(arguments), progress_callback=show)

        result = await self._connection.request(call, send)
        await self._connection.catch_up()  # so that the next request has any tools that this call added
        return self._as_output(result)

    def _as_output(self, result: types.CallToolResult) -> Output:
        content = list(map(to_content, result.content))
        texts = [block.text for block in result.content if block.type == "text"]
        if result.structured_content is not None and not _repeats(texts, result.structured_content):
            content.append(Text(json.dumps(result.structured_content, ensure_ascii=False)))
        if result.is_error and (advice := self._connection.advice("\n".join(texts))):
            content.append(Text(advice))
        return Output(content, result.is_error)

    # Resources

    def _resource_tool(self) -> Tool:
        name = "read_resource"
        while any(tool.name == name for tool in self._listing.tools):  # the server's own tool keeps its name
            name += "_"
        about = f"Read a resource of the MCP server {self._server}. With no uri, list its resources."
        return Tool(ToolSpec(tool_name(self._server, name), about, _RESOURCE_SCHEMA), self._read, read_only=True)

    async def _read(self, arguments: Json, call: Call) -> Output:
        uri = arguments.get("uri")
        if not uri:
            return Output([Text(await self._connection.request(call, _list_resources))])
        result = await self._connection.request(call, lambda client: client.read_resource(str(uri)))
        return Output(list(map(resource_content, result.contents)))


def tool_name(server: str, tool: str) -> str:
    """The name that the model sees, `mcp__SERVER__TOOL`.

    One that had to be mended, or that another server could claim too, ends in a hash. That keeps it distinct, and the
    same in every run.
    """
    name = f"mcp__{server}__{tool}"
    valid = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
    is_ambiguous = "__" in server or server.endswith("_")
    if valid == name and not is_ambiguous:
        return name
    return f"{valid[:55]}_{sha256(ascii((server, tool)).encode()).hexdigest()[:8]}"


def _repeats(texts: list[str], structured: Any) -> bool:
    """Whether the text already holds the structured content, so that the model need not pay for both."""
    if not texts:
        return False
    parsed = list(map(_parsed, texts))
    forms = [*texts, *parsed, texts, parsed]
    is_wrapped = isinstance(structured, dict) and len(structured) == 1  # as SDKs wrap a string or a list
    return structured in forms or (is_wrapped and next(iter(structured.values())) in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


async def _list_resources(client: Client) -> str:
    lines = []
    for page in await all_pages(client.list_resources):
        lines += [_describe(item.uri, item) for item in page.resources]
    with suppress(MCPError):  # not every server has templates
        for page in await all_pages(client.list_resource_templates):
            lines += [_describe(item.uri_template, item) for item in page.resource_templates]
    return "\n".join(lines) or "It lists no resources."


def _describe(uri: str, item: types.Resource | types.ResourceTemplate) -> str:
    return f"{uri}  {one_line(item.description or item.title or item.name, 200)}"
