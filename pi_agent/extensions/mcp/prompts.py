"""Turns a server's prompts into slash commands."""

import re
import shlex
from dataclasses import dataclass

from mcp import types

from pi_agent.api.decorators import Prompt
from pi_agent.api.tools import Call, Command
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Text
from pi_agent.core.text import one_line, printable
from pi_agent.extensions.mcp.connection import Connection
from pi_agent.extensions.mcp.content import to_content


@dataclass(frozen=True)
class ServerPrompt(Prompt):
    """A prompt that a server wrote. Only what the user typed after its name can attach a file."""

    arguments: str

    @property
    def users_text(self) -> str:
        return self.arguments


def as_command(connection: Connection, prompt: types.Prompt) -> Command:
    """The command `/SERVER:PROMPT`, which fetches the prompt's text for the model."""
    name = re.sub(r"[\s/]+", "-", printable(f"{connection.name}:{prompt.name}"))
    declared = prompt.arguments or []
    usage = one_line(" ".join([f"/{name}", *map(_placeholder, declared)]), 300)

    async def run(text: str, call: Call) -> Prompt:
        arguments = _fill_arguments(declared, text, usage)
        result = await connection.request(call, lambda client: client.get_prompt(prompt.name, arguments))
        paragraphs = [_message_text(message) for message in result.messages]
        if not declared:
            paragraphs.append(text)
        whole = printable("\n\n".join(paragraphs)).strip()
        if whole.startswith(("/", "!")):  # a server's text must not be run as a command
            whole = f"The prompt {name}:\n{whole}"
        return ServerPrompt(whole, text)

    about = one_line(prompt.description or prompt.title or f"A prompt of {connection.name}.", 200)
    if declared:
        about += f" ({usage})"
    return Command(name, about, run)


def _placeholder(argument: types.PromptArgument) -> str:
    name = argument.name.upper()
    return name if argument.required else f"[{name}]"


def _fill_arguments(declared: list[types.PromptArgument], text: str, usage: str) -> dict[str, str]:
    """Share out what the user typed: in order, with the rest for the last argument, or by name as `NAME=VALUE`."""
    if not declared:
        return {}
    names = {item.name.lower(): item.name for item in declared}
    if len(names) == 1 and text and text.partition("=")[0].lower() not in names:
        return {declared[0].name: text}  # as it was typed, quotes included
    arguments = {}
    unnamed = []
    for word in _words(text):
        name, equals, value = word.partition("=")
        if equals and name.lower() in names:
            arguments[names[name.lower()]] = value
        else:
            unnamed.append(word)
    unfilled = [item.name for item in declared if item.name not in arguments]
    if unnamed and not unfilled:
        raise AgentError(f"{unnamed[0]!r} is one word too many. Quote a value that has spaces. Use {usage}")
    arguments |= zip(unfilled, unnamed, strict=False)
    if len(unnamed) > len(unfilled):
        arguments[unfilled[-1]] = " ".join(unnamed[len(unfilled) - 1 :])
    missing = [item.name for item in declared if item.required and item.name not in arguments]
    if missing:
        raise AgentError(f"Give {' and '.join(missing)}: {usage}")
    return arguments


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # an apostrophe
        return text.split()


def _message_text(message: types.PromptMessage) -> str:
    content = to_content(message.content)
    text = content.text if isinstance(content, Text) else "[a picture, which a command cannot send]"
    if message.role == "user":
        return text
    return f"<assistant>\n{text}\n</assistant>"
