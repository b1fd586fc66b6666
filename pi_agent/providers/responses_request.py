"""Builds the body of a Responses request. The server stores nothing: reasoning travels with the history, encrypted."""

from pi_agent.core.messages import (
    Content,
    Image,
    Json,
    Opaque,
    ReplyBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from pi_agent.core.provider import FIRST_LAYOUT, AssistantTurn, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.openai_wire import arguments_text, data_url, function_of, removal_notice, result_text
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import ProviderAccess, encode_turns

_DEFAULT_EFFORT = "medium"  # some models would not reason at all without one
_MORE_TOOLS = "More tools follow. Earlier ones stay, unless they were withdrawn; one of the same name is replaced."


def build_body(request: Request, access: ProviderAccess) -> Json:
    """The body, for msgspec to encode."""
    model = request.model
    body: Json = {"model": model.id, "stream": True, "store": False, **_reasoning(request)}
    if access.max_output:
        body["max_output_tokens"] = access.max_output
    if request.cache and request.cache_key:
        body["prompt_cache_key"] = request.cache_key
    elif not request.cache and model.provider == "openai" and model.inline_tools:
        # The models that can append tools also charge for writing to the cache. This mode writes nothing unasked.
        body["prompt_cache_options"] = {"mode": "explicit"}
    opening: list[Json] = []
    if request.inline_tools:  # a tool in the top-level list could never be replaced
        opening.append(_declaration(request.tools))
    elif request.tools:
        body["tools"] = [_tool(spec) for spec in request.tools]
    # From GPT-6.2 on, `instructions` come after the input, where no cache reaches them.
    if request.layout == FIRST_LAYOUT or (model.provider != "openai" and model.thinking == "none"):
        body["instructions"] = request.system
    elif request.system.strip():
        opening.insert(0, _from_developer(request.system))
    body["input"] = [*opening, *encode_turns(request.turns, _items)]
    return body


def _reasoning(request: Request) -> Json:
    """The fields that ask for reasoning, and say how much."""
    fields: Json = {}
    effort = request.effort
    if request.model.thinking != "none":
        fields = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
        if request.layout != FIRST_LAYOUT:  # the effort is a part of the prefix
            effort = effort or _DEFAULT_EFFORT
    effort = nearest_effort(request.model, effort)
    if effort:
        fields.setdefault("reasoning", {})["effort"] = effort
    return fields


def _tool(spec: ToolSpec) -> Json:
    return {"type": "function", **function_of(spec), "strict": False}  # a strict schema allows no optional parameter


def _declaration(tools: list[ToolSpec]) -> Json:
    return {"type": "additional_tools", "role": "developer", "tools": [_tool(spec) for spec in tools]}


def _from_developer(text: str) -> Json:
    return {"role": "developer", "content": text}


def _tool_changes(turn: ToolsTurn) -> list[Json]:
    items: list[Json] = []
    if turn.removed:
        items.append(_from_developer(removal_notice(turn.removed)))
    if turn.added:
        items += [_from_developer(_MORE_TOOLS), _declaration(turn.added)]
    return items


def _items(turn: Turn) -> list[Json]:
    if isinstance(turn, AssistantTurn):
        return _reply_items(turn.content)
    if isinstance(turn, ToolsTurn):
        return _tool_changes(turn)
    assert isinstance(turn, UserTurn)
    items = [_result(result) for result in turn.results]
    if turn.content:
        items.append({"role": "user", "content": [_part(block) for block in turn.content]})
    return items


def _result(result: ToolResult) -> Json:
    item: Json = {"type": "function_call_output", "call_id": result.call_id}
    if any(isinstance(block, Image) for block in result.content):
        item["output"] = [_part(block) for block in result.content]
    else:
        item["output"] = result_text(result)
    return item


def _part(block: Content) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}


def _reply_items(blocks: list[ReplyBlock]) -> list[Json]:
    """Write an earlier reply as it came. An Opaque block holds the id of the text that follows it."""
    items: list[Json] = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        if isinstance(block, Thinking) and block.raw:
            items.append(block.raw)
        elif isinstance(block, ToolCall):
            call = {"call_id": block.id, "name": block.name, "arguments": arguments_text(block)}
            items.append({"type": "function_call", **call, **(block.raw or {})})
        elif isinstance(block, Text) and isinstance(before, Opaque):
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            items.append({"role": "assistant", "status": "completed", "content": content, **before.raw})
        elif isinstance(block, Text):
            items.append({"role": "assistant", "content": block.text})
    return items
