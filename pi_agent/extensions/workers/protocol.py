"""What the agent and a skill's worker say to each other: one JSON message on each line of a socket."""

from typing import Any

from msgspec import Struct

from pi_agent.core.messages import Json, ToolSpec

MAX_MESSAGE_BYTES = 64 * 2**20


class Request(Struct, tag=True):
    """Either side may send one. From the worker, `within` names the agent's request on whose behalf it asks."""

    id: int
    method: str
    parameters: Json
    within: int = 0


class Response(Struct, tag=True):
    id: int
    result: Any = None
    error: str | None = None


class ToolEntry(Struct):
    spec: ToolSpec
    read_only: bool
    replace: bool
    timeout: float


class Manifest(Struct):
    """All that the agent needs to know of a skill without running it."""

    tools: list[ToolEntry]
    commands: dict[str, str]
    hooks: list[str]
    problems: list[str]
