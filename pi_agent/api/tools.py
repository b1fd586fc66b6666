"""Tools, commands and hooks as the agent holds them, wherever their code runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.core.messages import Content, Json, Text, ToolSpec

CONTEXT_ENDED = "This context's work was interrupted, or its session has ended."

CommandResult = str | Prompt | Draft | None


class Output(Struct):
    """What a tool gave back. `diff` is for people; the model is not sent it.

    `denial` says what the sandbox kept a command from doing, if anything.
    """

    content: list[Content]
    is_error: bool = False
    diff: str = ""
    denial: str = ""

    @classmethod
    def error(cls, message: str) -> Output:
        return cls([Text(message)], is_error=True)


class Call(Protocol):
    """The agent's side of one running tool, command or hook. A `Context` sends its requests here."""

    project: Path
    session_id: str  # a sub-agent has its own
    kept_output: str  # see `keep_output`

    @property
    def is_open(self) -> bool:
        """Whether its session is still open."""

    def progress(self, text: str) -> None: ...

    def keep_output(self, text: str) -> None:
        """Give the output so far of a call that is being interrupted, which then becomes part of its result."""

    def report(self, problem: str) -> None:
        """Tell the user and the model of something that befell the plugin outside any call."""

    def serve(self, method: str, parameters: Json) -> Any:
        """Carry out a method of `Context`. Returns its result or, if it has to wait, a task that gives it."""

    def abandon(self) -> None:
        """Cancel the tasks of `serve`, and refuse further requests, because the call was stopped."""

    async def wait_for_abandoned(self, seconds: float) -> None:
        """Give the tasks that `abandon` has cancelled this long to end."""

    def afterwards(self) -> Call:
        """What serves the same context once this call has ended."""


@dataclass
class Tool:
    """A tool. Its flags are those of `@tool`.

    Attributes:
        limited_by: What holds it to the permissions: its own checks, the sandbox, or nothing.
        validate: Gives the arguments as the tool will understand them, or raises AgentError.
        owner: Its plugin's name.
    """

    spec: ToolSpec
    run: Callable[[Json, Call], Awaitable[Output]]
    read_only: bool = False
    replace: bool = False
    final: bool = False
    hidden: bool = False
    limited_by: Literal["itself", "sandbox", "nothing"] = "nothing"
    validate: Callable[[Json], Awaitable[Json]] | None = None
    owner: str = ""

    @property
    def is_basic(self) -> bool:
        """Whether it is one of the built-in file and shell tools."""
        return self.owner in ("files", "shell")


@dataclass
class Command:
    """A slash command. `run` gets the text after its name."""

    name: str
    description: str
    run: Callable[[str, Call], Awaitable[CommandResult]]
    owner: str = ""


class HookOptions(Struct):
    """How a plugin wrote one of its hooks: the parameters that it takes, and its place among the others."""

    parameters: list[str]
    tryfirst: bool = False
    trylast: bool = False

    @property
    def contexts(self) -> list[str]:
        """Those of its parameters that take a context."""
        return [name for name in self.parameters if name == "context"]


@dataclass(eq=False)
class Hook:
    """One plugin's implementation of a hook. `run` gets the arguments that its options name."""

    options: HookOptions
    run: Callable[[Json, Call], Awaitable[Any]]
    owner: str = ""
