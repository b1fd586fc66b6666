"""Builds the body of a Messages request. Each turn is serialised once."""

from pi_agent.core.messages import Content, Image, Json, ReplyBlock, Text, Thinking, ToolCall, ToolResult, ToolSpec
from pi_agent.core.provider import AssistantTurn, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import encode_turns

_CACHED = {"type": "ephemeral"}
_THINKING_BUDGETS = {"low": 2_000, "medium": 8_000, "high": 16_000, "xhigh": 24_000, "max": 32_000}
# Without a deferred tool in the first request, the first tool_addition misses the whole cache.
_PLACEHOLDER = {"name": "reserved", "description": "Unused.", "input_schema": {"type": "object"}, "defer_loading": True}


def build_body(request: Request, *, fallback: bool) -> tuple[Json, list[str]]:
    """The body, for msgspec to encode, and the betas that it needs."""
    model, betas = request.model, []
    body: Json = {"model": model.id, "max_tokens": model.max_output, "stream": True}
    if model.thinking == "adaptive":
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    elif model.thinking == "budget" and request.effort:
        budget = min(_THINKING_BUDGETS[request.effort], model.max_output // 2)
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
    if effort := nearest_effort(model, request.effort):
        body["output_config"] = {"effort": effort}
    if fallback:
        body["fallbacks"] = "default"
        betas.append("server-side-fallback-2026-07-01")
    if request.tools:
        body["tools"] = [_tool(spec) for spec in request.tools]
    if request.inline_tools:
        body["tools"].append(_PLACEHOLDER)
        betas.append("inline-tools-2026-09-15")
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHED}]
    if model.provider == "anthropic":
        body |= {"cache_control": _CACHED, "messages": encode_turns(request.turns, _message)}
    else:  # other servers may know only the older way to mark the end of the prompt
        [last] = _message(request.turns[-1])
        last["content"][-1] = {**last["content"][-1], "cache_control": _CACHED}
        body["messages"] = [*encode_turns(request.turns[:-1], _message), last]
    return body, betas


def _message(turn: Turn) -> list[Json]:
    if isinstance(turn, UserTurn):
        role, content = "user", [*map(_result, turn.results), *map(_block, turn.content)]
    elif isinstance(turn, AssistantTurn):
        role, content = "assistant", [_block(block) for block in turn.content]
    else:
        assert isinstance(turn, ToolsTurn)
        role = "system"
        content = [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}} for name in turn.removed]
        content += [
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _tool(spec)}}
            for spec in turn.added
        ]
    return [{"role": role, "content": content}]


def _tool(spec: ToolSpec) -> Json:
    return {"name": spec.name, "description": spec.description, "input_schema": spec.schema}


def _result(result: ToolResult) -> Json:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": [*map(_block, result.content)]}
    return {**block, "is_error": True} if result.is_error else block


def _block(block: Content | ReplyBlock) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "image", "source": {"type": "base64", "media_type": block.media_type, "data": block.data}}
    if isinstance(block, ToolCall):
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}
    if isinstance(block, Thinking):
        return block.raw or {"type": "thinking", "thinking": block.text, "signature": block.signature}
    return block.raw
