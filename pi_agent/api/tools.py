"""Tools and slash commands as the agent holds them, wherever their code runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct

from pi_agent.api.decorators import Prompt
from pi_agent.core.messages import Content, Json, Text, ToolSpec


class Output(Struct):
    """What a tool gave back. `diff` is for people; the model is not sent it."""

    content: list[Content]
    is_error: bool = False
    diff: str = ""

    @classmethod
    def error(cls, message: str) -> Output:
        return cls([Text(message)], is_error=True)


class Call(Protocol):
    """The agent's side of one running call. In-process code gets it through a parameter of this type."""

    project: Path
    session_id: str  # a sub-agent has its own
    state: Json

    def progress(self, text: str) -> None: ...

    async def serve(self, method: str, parameters: Json) -> Any:
        """Carry out a method of the skill author's `Context`."""


@dataclass
class Tool:
    """`limited_by` says what holds the tool to the permissions: its own checks, the sandbox, or nothing."""

    spec: ToolSpec
    run: Callable[[Json, Call], Awaitable[Output]]
    read_only: bool = False
    replace: bool = False
    limited_by: Literal["itself", "sandbox", "nothing"] = "nothing"
    owner: str = ""  # the plugin's name, filled in by the registry


@dataclass
class Command:
    name: str
    description: str
    run: Callable[[str, Call], Awaitable[str | Prompt | None]]
    owner: str = ""
