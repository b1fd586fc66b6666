"""A server's tools, resources, prompts and instructions, as a plugin."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any

from mcp import Client, MCPError, types

from pi_agent.api.decorators import Prompt, hookimpl
from pi_agent.api.tools import Call, Command, Output, Tool
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json, Text, ToolSpec
from pi_agent.core.text import clip_middle, one_line, printable, well_formed_json
from pi_agent.extensions.mcp.connection import Connection
from pi_agent.extensions.mcp.content import resource_content, to_content
from pi_agent.extensions.mcp.listing import Listing, all_pages

MAX_INSTRUCTIONS = 4_000  # characters, which every request pays for
_RESOURCE_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}}


@dataclass(frozen=True)
class ServerPrompt(Prompt):
    """A prompt that a server wrote. Only what the user typed after its name can attach a file."""

    arguments: str

    @property
    def users_text(self) -> str:
        return self.arguments


class Offers:
    def __init__(self, connection: Connection, listing: Listing) -> None:
        self._connection = connection
        self._listing = listing
        self._server = connection.name

    @hookimpl
    def register_tools(self) -> list[Tool]:
        tools = list(map(self._as_tool, self._listing.tools))
        if self._listing.has_resources:
            name = "read_resource"
            while any(tool.name == name for tool in self._listing.tools):
                name += "_"
            about = f"Read a resource of the MCP server {self._server}. With no uri, list its resources."
            tools.append(Tool(ToolSpec(tool_name(self._server, name), about, _RESOURCE_SCHEMA), self._read, True))
        return tools

    @hookimpl
    def register_commands(self) -> list[Command]:
        return list(map(self._as_command, self._listing.prompts))

    @hookimpl
    async def system_prompt(self) -> str | None:
        """This is asked at each prompt, which makes it the moment to renew a listing that has expired."""
        listing = await self._connection.current_listing() or self._listing
        text = clip_middle(printable(listing.instructions).strip(), MAX_INSTRUCTIONS)
        return f"The MCP server {self._server} says this about using it:\n{text}" if text else None

    # Tools

    def _as_tool(self, tool: types.Tool) -> Tool:
        schema = {key: value for key, value in tool.input_schema.items() if value is not None}
        spec = ToolSpec(tool_name(self._server, tool.name), tool.description or tool.title or tool.name, schema)
        return Tool(spec, partial(self._call, tool.name), bool(tool.annotations and tool.annotations.read_only_hint))

    async def _call(self, name: str, arguments: Json, call: Call) -> Output:
        async def show(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            call.progress(one_line(message or count, 200) + "\n")

        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(name, well_formed_json(arguments), progress_callback=show)

        result = await self._connection.request(call, send)
        await self._connection.catch_up()  # so that the next request has any tools that this call added
        content = list(map(to_content, result.content))
        texts = [block.text for block in result.content if block.type == "text"]
        if result.structured_content is not None and not _repeats(texts, result.structured_content):
            content.append(Text(json.dumps(result.structured_content, ensure_ascii=False)))
        if result.is_error and (advice := self._connection.advice("\n".join(texts))):
            content.append(Text(advice))
        return Output(content, result.is_error)

    # Resources

    async def _read(self, arguments: Json, call: Call) -> Output:
        uri = arguments.get("uri")
        if not uri:
            return Output([Text(await self._connection.request(call, _list_resources))])
        result = await self._connection.request(call, lambda client: client.read_resource(str(uri)))
        return Output(list(map(resource_content, result.contents)))

    # Prompts

    def _as_command(self, prompt: types.Prompt) -> Command:
        name = re.sub(r"[\s/]+", "-", printable(f"{self._server}:{prompt.name}"))
        words = [item.name.upper() if item.required else f"[{item.name.upper()}]" for item in prompt.arguments or []]
        usage = one_line(" ".join([f"/{name}", *words]), 300)

        async def run(text: str, call: Call) -> Prompt:
            arguments = _prompt_arguments(prompt.arguments or [], text, usage)
            result = await self._connection.request(call, lambda client: client.get_prompt(prompt.name, arguments))
            extra = [] if prompt.arguments else [text]
            message = printable("\n\n".join([*map(_message_text, result.messages), *extra])).strip()
            if message.startswith(("/", "!")):  # a server's text must not be run as a command
                message = f"The prompt {name}:\n{message}"
            return ServerPrompt(message, text)

        about = one_line(prompt.description or prompt.title or f"A prompt of {self._server}.", 200)
        return Command(name, f"{about} ({usage})" if words else about, run)


def tool_name(server: str, tool: str) -> str:
    """A name that had to change, or that another server could claim too, ends in a hash. So it is the same each run."""
    name = f"mcp__{server}__{tool}"
    valid = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]
    if valid == name and "__" not in f"{server}_":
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


def _prompt_arguments(declared: list[types.PromptArgument], text: str, usage: str) -> dict[str, str]:
    """Words fill the arguments in order, and the last takes the rest. `NAME=VALUE` fills one by its name."""
    names = {item.name.lower(): item.name for item in declared}
    if len(names) == 1 and text and text.partition("=")[0].lower() not in names:
        return {declared[0].name: text}
    try:
        words = shlex.split(text)
    except ValueError:  # an apostrophe
        words = text.split()
    arguments = {}
    unnamed = []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name.lower() in names:
            arguments[names[name.lower()]] = value
        else:
            unnamed.append(word)
    free = [item.name for item in declared if item.name not in arguments]
    if declared and unnamed and not free:
        raise AgentError(f"{unnamed[0]!r} is one word too many. Quote a value that has spaces. Use {usage}")
    arguments |= zip(free, unnamed, strict=False)
    if free and len(unnamed) > len(free):
        arguments[free[-1]] = " ".join(unnamed[len(free) - 1 :])
    if missing := [item.name for item in declared if item.required and item.name not in arguments]:
        raise AgentError(f"Give {' and '.join(missing)}: {usage}")
    return arguments


def _message_text(message: types.PromptMessage) -> str:
    content = to_content(message.content)
    text = content.text if isinstance(content, Text) else "[a picture, which a command cannot send]"
    return text if message.role == "user" else f"<assistant>\n{text}\n</assistant>"
