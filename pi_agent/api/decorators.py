"""What skill authors use. Importing it must stay cheap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, overload

import pluggy

F = TypeVar("F", bound=Callable[..., Any])

hookimpl = pluggy.HookimplMarker("pi_agent")


@dataclass(frozen=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    read_only: bool = False
    replace: bool = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < 1e9):
            raise ValueError(f"timeout must be a number of seconds above zero, not {self.timeout!r}.")


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    read_only: bool = ...,
    replace: bool = ...,
    timeout: float = ...,
) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Make a typed function with a docstring a tool. It stays an ordinary function.

    Args:
        name: The tool's name, if not the function's.
        description: What the model is told, if not the docstring.
        read_only: It changes nothing, so it may run beside other such calls.
        replace: It takes the place of the built-in tool of the same name.
        timeout: Seconds that a skill's call may take, not counting waits on its context.
    """
    if function is not None and not callable(function):
        raise TypeError(f"@tool takes its options by name, such as @tool(name={function!r}).")
    parsed = ToolOptions(**options)

    def mark(target: F) -> F:
        target.__dict__["pi_agent_tool"] = parsed
        return target

    return mark if function is None else mark(function)


def command(function: F, /) -> F:
    """Make a function of one string, the text after its name, a slash command.

    A returned string is shown to the user, and a returned `Prompt` is sent to the model.
    """
    function.__dict__["pi_agent_command"] = True
    return function


@dataclass(frozen=True)
class Prompt:
    text: str


@dataclass
class Context:
    """Given to a tool or command that has a parameter of this type. Its methods block, and threads may share it.

    Attributes:
        project: The project's root.
        state: The skill's JSON data. Changes are stored in the session, so they follow its branches.
    """

    project: Path
    state: dict[str, Any] = field(default_factory=dict)
    request: Callable[[str, dict[str, Any]], Any] | None = None

    def progress(self, text: str) -> None:
        """Show the user a line about work that is under way."""
        if self.request:
            self.request("progress", {"text": f"{text}\n"})

    def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Ask the user. Returns None when they decline, or when nobody is there."""
        return self.request("ask", {"question": question, "options": list(options)}) if self.request else None

    def call_tool(self, name: str, /, **arguments: Any) -> str:
        """Call another tool, through the same guards as the model. An error result raises AgentError."""
        return self._agent("call_tool", {"name": name, "arguments": arguments})

    def run_agent(self, task: str, *, tools: Sequence[str] | None = None, instructions: str = "") -> str:
        """Hand a task to a sub-agent with a fresh context, and return its answer. A failure raises AgentError."""
        names = None if tools is None else list(tools)
        return self._agent("run_agent", {"task": task, "tools": names, "instructions": instructions})

    def _agent(self, method: str, parameters: dict[str, Any]) -> str:
        if not self.request:
            raise RuntimeError(f"Context.{method} needs a running agent.")
        return str(self.request(method, parameters))
