"""What every wire protocol shares."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from pi_agent.core.messages import Image, Json, ToolCall, ToolResult, Usage, text_of
from pi_agent.core.provider import Model, Turn
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.providers.table import priced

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
    """The headers that an SDK takes from the environment. They can hold keys, meant for its maker."""
    lines = [line.split(":", 1) for line in os.environ.get(variable, "").split("\n") if ":" in line]
    return {name.strip(): value.strip() for name, value in lines}


def cache_mark(ttl: str) -> Json:
    """Anthropic's `cache_control`."""
    return {"type": "ephemeral"} if ttl == "5m" else {"type": "ephemeral", "ttl": ttl}


def encode_turns(turns: list[Turn], as_items: Callable[[Turn], list[Json]]) -> list[msgspec.Raw]:
    """Each turn is serialised once, however many requests repeat it."""
    for turn in turns:
        if turn.wire is None:
            turn.wire = [msgspec.Raw(msgspec.json.encode(item)) for item in as_items(turn)]
    return [item for turn in turns for item in turn.wire]


def parse_call(call_id: str, name: str, arguments: str, raw: Json | None = None) -> ToolCall:
    """Parse streamed arguments once, when they are complete."""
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


# The rest is common to OpenAI's two protocols.


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def removal_notice(names: list[str]) -> str:
    """These protocols can append a tool, but cannot take one back."""
    return f"These tools are gone, so do not call them unless they are declared again: {', '.join(names)}."


def result_text(result: ToolResult) -> str:
    """These protocols have no flag for a failure."""
    return ("Error: " if result.is_error else "") + (text_of(result.content) or "(an image)")


def openai_usage(model: Model, usage: Json | None, prompt_key: str, output_key: str) -> Usage:
    """The prompt's count includes the cached tokens. Gemini counts its thinking only in the total."""
    if not usage:
        return Usage(cost=None)
    prompt = usage.get(prompt_key) or 0
    details = usage.get(f"{prompt_key}_details") or {}
    read = details.get("cached_tokens") or 0
    written = details.get("cache_write_tokens") or 0
    output = max(usage.get(output_key) or 0, (usage.get("total_tokens") or 0) - prompt)
    counted = priced(Usage(max(prompt - read - written, 0), output, read, written), model)
    if model.reports_cost and (billed := _billed(usage)) is not None:
        counted.cost = billed
    return counted


def _billed(usage: Json) -> float | None:
    """What OpenRouter charged, and what the maker did if the user brought a key of their own."""
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    valid = [amount for amount in amounts if isinstance(amount, int | float) and 0 <= amount < math.inf]
    return float(sum(valid)) if len(valid) == len(amounts) else None
