"""What every wire protocol shares."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from pi_agent.core.messages import Json, ToolCall
from pi_agent.core.provider import Turn
from pi_agent.core.text import TOO_DEEP, is_too_deep

_TOO_DEEP = f"This call did not run: its arguments are {TOO_DEEP}."


@dataclass(frozen=True)
class ProviderAccess:
    """How to reach one provider. A `base_url` of None leaves it to the SDK."""

    name: str
    base_url: str | None
    key: str | None = field(repr=False)
    key_advice: str  # what to do when the server rejects the key
    stall_timeout: float
    max_output: int | None  # only if the user set one
    cache_ttl: str = "5m"


def ambient_headers(variable: str) -> dict[str, str]:
    """The headers that an SDK takes from this variable. They can hold keys, so only its maker may be sent them."""
    lines = [line.split(":", 1) for line in os.environ.get(variable, "").split("\n") if ":" in line]
    return {name.strip(): value.strip() for name, value in lines}


def cache_mark(ttl: str) -> Json:
    """The value of Anthropic's `cache_control`, for a cache that lasts this long."""
    if ttl == "5m":
        return {"type": "ephemeral"}
    return {"type": "ephemeral", "ttl": ttl}


def encode_turns(turns: list[Turn], as_items: Callable[[Turn], list[Json]]) -> list[msgspec.Raw]:
    """Encode the turns as JSON. Each keeps its bytes, so it is encoded once, however many requests repeat it."""
    encoded: list[msgspec.Raw] = []
    for turn in turns:
        if turn.wire is None:
            turn.wire = [msgspec.Raw(msgspec.json.encode(item)) for item in as_items(turn)]
        encoded += turn.wire
    return encoded


def parse_call(call_id: str, name: str, arguments: str, raw: Json | None = None) -> ToolCall:
    """Make a call from the whole text of its arguments. If they are unusable, the call's `problem` says why."""
    try:
        parsed = json.loads(arguments.strip() or "{}", strict=False)
    except RecursionError:
        return ToolCall(call_id, name, {}, _TOO_DEEP, raw)
    except ValueError as error:
        return ToolCall(call_id, name, {}, f"This call did not run: its arguments are not valid JSON ({error}).", raw)
    if not isinstance(parsed, dict):
        return ToolCall(call_id, name, {}, "This call did not run: its arguments must be one JSON object.", raw)
    if is_too_deep(parsed):
        return ToolCall(call_id, name, {}, _TOO_DEEP, raw)
    return ToolCall(call_id, name, parsed, raw=raw)
