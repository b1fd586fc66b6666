"""What the agent and a skill's worker say to each other: one JSON message on each line of a socket."""

from typing import Any

import msgspec
from msgspec import Struct, field

from pi_agent.api.tools import HookOptions
from pi_agent.core.messages import Json, ToolSpec
from pi_agent.core.text import well_formed_json
from pi_agent.extensions.workers.shortcuts import Shortcut

MAX_MESSAGE_BYTES = 64 * 2**20

# The arguments of a fork.
WITH_PYDANTIC = "with-pydantic"  # the warm parent loads pydantic first
ONLY_WARM_UP = "only-warm-up"  # the fork ends at once


class Order(Struct, tag=True):
    """From the agent: load the skill, or run one of its functions. `method` is one of `LoadedSkill`'s.

    `session` is the top session that the order comes from, and `session_id` a sub-agent's if it comes from one.
    """

    id: int
    method: str
    parameters: Json
    session: str = ""
    session_id: str = ""


class Stop(Struct, tag=True):
    """From the agent: give up this order, which has timed out or was interrupted."""

    order: int


class ContextRequest(Struct, tag=True):
    """From the worker: carry out a method of the context that came with an order, which may have ended since."""

    id: int
    method: str
    parameters: Json
    order: int
    session: str
    timers: int


class Response(Struct, tag=True):
    """The answer to an order or a request. From the worker, `threads` counts those that the skill has running."""

    id: int
    result: Any = None
    error: str | None = None
    threads: int = 0
    timers: int = 0
    refused: bool = False  # the error is a `Refused`


class ThreadFailed(Struct, tag=True):
    """From the worker: a thread of the skill's own has ended with an exception."""

    error: str


class ToolEntry(Struct):
    """A tool in a manifest. Its flags are those of `@tool`."""

    spec: ToolSpec
    read_only: bool
    replace: bool
    final: bool
    hidden: bool
    timeout: float
    shortcut: Shortcut | None = None


class Manifest(Struct):
    """All that the agent needs to know of a skill without running it."""

    tools: list[ToolEntry] = field(default_factory=list)
    commands: dict[str, str] = field(default_factory=dict)
    hooks: dict[str, HookOptions] = field(default_factory=dict)
    hook_attributes: dict[str, str] = field(default_factory=dict)  # each hook's name in the module, if it has one
    problems: list[str] = field(default_factory=list)
    data_digest: str = ""  # of the data files that it was imported with
    variables: list[str] = field(default_factory=list)  # those that it declares, and that were set then

    @property
    def needs_pydantic(self) -> bool:
        """Whether any tool has a parameter or a result that is not plain."""
        return not all(entry.shortcut and entry.shortcut.plain_result for entry in self.tools)


def encode(message: Order | Stop | ContextRequest | Response | ThreadFailed) -> bytes:
    """A message as one line of JSON. Text that is not valid Unicode is mended first."""
    try:
        return msgspec.json.encode(message) + b"\n"
    except UnicodeEncodeError:
        return msgspec.json.encode(well_formed_json(msgspec.to_builtins(message))) + b"\n"
