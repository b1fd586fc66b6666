"""The decorators that mark a skill's functions, and what a command can return. Importing this must stay cheap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import pluggy
from msgspec import Struct

F = TypeVar("F", bound=Callable[..., Any])

hookimpl = pluggy.HookimplMarker("pi_agent")


class ToolOptions(Struct, frozen=True):
    """The options of `@tool`."""

    name: str | None = None
    description: str | None = None
    read_only: bool = False
    replace: bool = False
    final: bool = False
    hidden: bool = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < 1e9):
            raise ValueError(f"timeout must be a number of seconds above zero, not {self.timeout!r}.")


@dataclass(frozen=True)
class Prompt:
    """What a command returns to send this text to the model, as if the user had typed it."""

    text: str

    @property
    def users_text(self) -> str:
        """The text in which `@path` attaches a file."""
        return self.text


@dataclass(frozen=True)
class Draft:
    """What a command returns to put this text in the user's editor, unsent."""

    text: str


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    read_only: bool = ...,
    replace: bool = ...,
    final: bool = ...,
    hidden: bool = ...,
    timeout: float = ...,
) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Make a typed function with a docstring a tool. It stays an ordinary function.

    Args:
        name: The tool's name, if not the function's.
        description: What the model is told, if not the docstring.
        read_only: It changes nothing, so it may run beside other such calls.
        replace: It takes the place of the built-in tool of the same name.
        final: Its result ends the run, as the answer.
        hidden: The model is offered it only while a `choose_tools` hook names it.
        timeout: Seconds that a skill's call may take, not counting waits on its context.
    """
    return _marker("tool", ToolOptions(**options), function)


@overload
def command(function: F, /) -> F: ...
@overload
def command(*, name: str | None = ...) -> Callable[[F], F]: ...
def command(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Make a function a slash command. It may take one string, which is the text after the command's name.

    It returns a string to show to the user, a `Prompt`, a `Draft` or None.

    Args:
        name: The command's name, if not the function's.
    """
    if name is not None:
        name = name.removeprefix("/")
        if name.split() != [name] or "/" in name:
            raise ValueError(f"A command's name is one word with no slash in it, and {name!r} is not.")
    return _marker("command", name, function)


def _marker(kind: str, options: object, function: F | None) -> F | Callable[[F], F]:
    """Mark a function as a tool or a command. With no function, as in `@tool(...)`, return a decorator that does."""

    def mark(target: F) -> F:
        target.__dict__[f"pi_agent_{kind}"] = options
        return target

    if function is None:
        return mark
    if not callable(function):
        raise TypeError(f"@{kind} takes its options by name, such as @{kind}(name={function!r}).")
    return mark(function)
