"""Builds the body of a Messages request."""

from collections.abc import Collection

from pi_agent.core.messages import Content, Image, Json, ReplyBlock, Text, Thinking, ToolCall, ToolResult, ToolSpec
from pi_agent.core.provider import FIRST_LAYOUT, AssistantTurn, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.presets import CLOUDS
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import cache_mark, encode_turns

# The optional parts of a request, which a gateway may not know. Each value is the word by which a server refuses it.
FALLBACK = "fallback"
EAGER_INPUT = "eager_input_streaming"

_THINKING_BUDGETS = {"low": 2_000, "medium": 8_000, "high": 16_000, "xhigh": 24_000, "max": 32_000}
_SMALLEST_THINKING_BUDGET = 1_024  # the server refuses less
# Without a deferred tool in the first request, the first tool_addition misses the whole cache.
_PLACEHOLDER = {"name": "reserved", "description": "Unused.", "input_schema": {"type": "object"}, "defer_loading": True}


def extras_for(request: Request) -> set[str]:
    """The optional parts that this request should have."""
    extras = set()
    if request.model.fallback:
        extras.add(FALLBACK)
    if request.tools and request.layout != FIRST_LAYOUT and request.model.provider in ("anthropic", *CLOUDS):
        extras.add(EAGER_INPUT)  # or a long argument is held back until it is whole, which looks like a stall
    return extras


def build_body(request: Request, extras: Collection[str] = (), cache_ttl: str = "5m") -> tuple[Json, list[str]]:
    """The body, for msgspec to encode, and the betas that it needs."""
    model = request.model
    writer = _Writer(eager=EAGER_INPUT in extras, by_reference=not model.redefines_tools)
    betas = []
    body: Json = {"model": model.id, "max_tokens": model.max_output, "stream": True, **_thinking(request)}
    if FALLBACK in extras:
        body["fallbacks"] = "default"
        betas.append("server-side-fallback-2026-07-01")
    if request.tools:
        body["tools"] = writer.tool_list(request)
    if request.inline_tools and model.redefines_tools:
        betas.append("inline-tools-2026-09-15")
    elif request.inline_tools:
        betas.append("mid-conversation-tool-changes-2026-07-01")
    cached = {"cache_control": cache_mark(cache_ttl)} if request.cache else {}
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, **cached}]
    if model.provider == "anthropic":
        body |= {**cached, "messages": encode_turns(request.turns, writer.message)}
    else:  # other servers may know only the older way to mark the end of the prompt
        [last] = writer.message(request.turns[-1])
        last["content"][-1] = {**last["content"][-1], **cached}
        body["messages"] = [*encode_turns(request.turns[:-1], writer.message), last]
    return body, betas


def _thinking(request: Request) -> Json:
    """The fields that ask for thinking, and say how much."""
    model = request.model
    fields: Json = {}
    if model.thinking == "adaptive":
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    elif model.thinking == "budget" and request.effort:
        budget = min(_THINKING_BUDGETS[request.effort], model.max_output // 2)
        if budget >= _SMALLEST_THINKING_BUDGET:
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    effort = nearest_effort(model, request.effort)
    if effort:
        fields["output_config"] = {"effort": effort}
    return fields


class _Writer:
    """Writes the tools and the messages of a request.

    With `eager`, each tool asks for its arguments to be streamed. With `by_reference`, the message that adds a tool
    only names it. Its definition joins the tool list as a deferred one, which does not change the cached prefix.
    """

    def __init__(self, *, eager: bool, by_reference: bool) -> None:
        self._eager = eager
        self._by_reference = by_reference

    def tool_list(self, request: Request) -> list[Json]:
        tools = {spec.name: self._tool(spec) for spec in request.tools}
        if not request.inline_tools:
            return list(tools.values())
        tools.setdefault("reserved", _PLACEHOLDER)
        if self._by_reference:
            added = [spec for turn in request.turns if isinstance(turn, ToolsTurn) for spec in turn.added]
            for spec in added:
                tools.setdefault(spec.name, self._tool(spec) | {"defer_loading": True})
        return list(tools.values())

    def message(self, turn: Turn) -> list[Json]:
        if isinstance(turn, UserTurn):
            return [{"role": "user", "content": [*map(_result, turn.results), *map(_block, turn.content)]}]
        if isinstance(turn, AssistantTurn):
            return [{"role": "assistant", "content": [_block(block) for block in turn.content]}]
        assert isinstance(turn, ToolsTurn)
        removals = [{"type": "tool_removal", "tool": _reference(name)} for name in turn.removed]
        return [{"role": "system", "content": [*removals, *map(self._addition, turn.added)]}]

    def _addition(self, spec: ToolSpec) -> Json:
        if self._by_reference:
            return {"type": "tool_addition", "tool": _reference(spec.name)}
        return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": self._tool(spec)}}

    def _tool(self, spec: ToolSpec) -> Json:
        tool: Json = {"name": spec.name, "description": spec.description, "input_schema": spec.schema}
        if self._eager:
            tool[EAGER_INPUT] = True
        return tool


def _reference(name: str) -> Json:
    return {"type": "tool_reference", "name": name}


def _result(result: ToolResult) -> Json:
    content = [_block(block) for block in result.content]
    written: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    if result.is_error:
        written["is_error"] = True
    return written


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
