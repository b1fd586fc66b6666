"""What OpenAI's two protocols, Responses and Chat Completions, share."""

import math

import msgspec

from pi_agent.core.messages import Image, Json, ToolCall, ToolResult, ToolSpec, Usage, text_of
from pi_agent.core.provider import Model
from pi_agent.providers.table import priced


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def function_of(spec: ToolSpec) -> Json:
    return {"name": spec.name, "description": spec.description, "parameters": spec.schema}


def arguments_text(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()


def removal_notice(names: list[str]) -> str:
    """Tell the model that tools are gone. These protocols can append a tool, but cannot take one back."""
    return f"These tools are gone, so do not call them unless they are declared again: {', '.join(names)}."


def result_text(result: ToolResult) -> str:
    """A result as text alone. A failure is marked in words, since these protocols have no flag for one."""
    text = text_of(result.content) or "(an image)"
    return f"Error: {text}" if result.is_error else text


def read_usage(model: Model, usage: Json | None, prompt_key: str, output_key: str) -> Usage:
    """Count and price a reply's tokens. The keys name the two counts, which each protocol calls differently."""
    if not usage:
        return Usage(cost=None)
    prompt = usage.get(prompt_key) or 0  # this includes the cached tokens
    details = usage.get(f"{prompt_key}_details") or {}
    cache_read = details.get("cached_tokens") or 0
    cache_write = details.get("cache_write_tokens") or 0
    uncached = max(prompt - cache_read - cache_write, 0)
    total = usage.get("total_tokens") or 0
    output = max(usage.get(output_key) or 0, total - prompt)  # Gemini counts its thinking only in the total
    counted = priced(Usage(uncached, output, cache_read, cache_write), model)
    billed = _billed(usage)
    if model.reports_cost and billed is not None:
        counted.cost = billed
    return counted


def _billed(usage: Json) -> float | None:
    """What OpenRouter charged, plus what the maker did if the user brought a key of their own. None if unknown."""
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    total = 0.0
    for amount in amounts:
        if not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            return None
        total += amount
    return total
