"""The Responses protocol, with nothing stored at the server: reasoning travels with the history, encrypted."""

import msgspec

from pi_agent.core.events import Emit, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import (
    Assistant,
    Content,
    Image,
    Json,
    Opaque,
    ReplyBlock,
    Stop,
    Text,
    Thinking,
    ToolCall,
    ToolSpec,
)
from pi_agent.core.provider import FIRST_LAYOUT, AssistantTurn, Model, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.failures import ended_early, stream_failure
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import (
    ProviderAccess,
    data_url,
    encode_turns,
    openai_usage,
    parse_call,
    removal_notice,
    result_text,
)

PATH = "/responses"
_DEFAULT_EFFORT = "medium"  # some models would not reason at all without one
_MORE_TOOLS = "More tools follow. Earlier ones stay, unless they were withdrawn; one of the same name is replaced."


def build_body(request: Request, access: ProviderAccess) -> Json:
    model = request.model
    body: Json = {"model": model.id, "stream": True, "store": False, **_reasoning(request)}
    if access.max_output:
        body["max_output_tokens"] = access.max_output
    if request.cache and request.cache_key:
        body["prompt_cache_key"] = request.cache_key
    elif not request.cache and model.provider == "openai" and model.inline_tools:
        body["prompt_cache_options"] = {"mode": "explicit"}  # the same models charge for writing to the cache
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
    return body | {"input": [*opening, *encode_turns(request.turns, _items)]}


def _reasoning(request: Request) -> Json:
    fields: Json = {}
    effort = request.effort
    if request.model.thinking != "none":
        fields = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
        if request.layout != FIRST_LAYOUT:  # the effort is a part of the prefix
            effort = effort or _DEFAULT_EFFORT
    if effort := nearest_effort(request.model, effort):
        fields.setdefault("reasoning", {})["effort"] = effort
    return fields


def _tool(spec: ToolSpec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return {"type": "function", **function, "strict": False}  # a strict schema may have no optional parameters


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
    items: list[Json] = []
    for result in turn.results:
        has_image = any(isinstance(block, Image) for block in result.content)
        output = [*map(_part, result.content)] if has_image else result_text(result)
        items.append({"type": "function_call_output", "call_id": result.call_id, "output": output})
    return items + ([{"role": "user", "content": [*map(_part, turn.content)]}] if turn.content else [])


def _part(block: Content) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}


def _reply_items(blocks: list[ReplyBlock]) -> list[Json]:
    """An item's id ties it to the reasoning before it, so history gives both or neither."""
    items: list[Json] = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        if isinstance(block, Thinking) and block.raw:
            items.append(block.raw)
        elif isinstance(block, ToolCall):
            call = {"call_id": block.id, "name": block.name, "arguments": msgspec.json.encode(block.arguments).decode()}
            items.append({"type": "function_call", **call, **(block.raw or {})})
        elif isinstance(block, Text) and isinstance(before, Opaque):
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            items.append({"role": "assistant", "status": "completed", "content": content, **before.raw})
        elif isinstance(block, Text):
            items.append({"role": "assistant", "content": block.text})
    return items


class ReplyReader:
    def __init__(self, model: Model, emit: Emit) -> None:
        self.repeats = Repeats(emit)
        self._model = model
        self._emit = emit
        self._items: list[Json] = []
        self._open_call: Json | None = None
        self._response: Json | None = None

    def feed(self, event: Json) -> None:
        kind = event["type"].removeprefix("response.")
        if kind == "output_text.delta":
            self._emit(TextDelta(event["delta"]))
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            self._emit(ThinkingDelta(event["delta"]))
        elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
            self._emit(ThinkingDelta("\n\n"))
        elif kind == "output_item.added" and event["item"]["type"] == "function_call":
            self._open_call = event["item"]
            self._emit(ToolCallBegun(event["item"]["name"]))
        elif kind == "output_item.done":
            self._add(event["item"])
        elif kind in ("completed", "incomplete"):
            self._response = event["response"]
        elif kind == "failed":
            raise stream_failure(event["response"].get("error"))

    def _add(self, item: Json) -> None:
        self._items.append(item)
        if item["type"] == "function_call":
            self._open_call = None
            self.repeats.add(item["name"], item["arguments"])

    def finish(self) -> Assistant:
        if self._response is None and not self.repeats.endless:
            raise ended_early()
        model = self._model
        response = self._response or {}
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason and self._open_call:  # so that this one is known as the cut call, and not the one before it
            self._items.append(self._open_call | {"arguments": "{}", "status": "incomplete"})
        usage = openai_usage(model, response.get("usage"), "input_tokens", "output_tokens")
        parts = [part for item in self._items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part.get("refusal") or "" for part in parts)
        if refusal or reason == "content_filter":
            return Assistant([], "refusal", model.provider, model.id, usage, refusal)
        tied = all(item.get("encrypted_content") for item in self._items if item["type"] == "reasoning")
        content = [block for item in self._items for block in _neutral(item, tied)]
        called = any(isinstance(block, ToolCall) for block in content)
        stop: Stop = "tool_use" if called else "end_turn"
        if reason:
            stop = "max_tokens"
        return Assistant(content, stop, model.provider, model.id, usage)


def _is_compact(text: str, arguments: Json) -> bool:
    """Whether encoding the arguments gives this text again, so that it need not be stored too."""
    try:
        return msgspec.json.encode(arguments).decode() == text
    except UnicodeEncodeError:  # half of a character
        return False


def _neutral(item: Json, tied: bool) -> list[ReplyBlock]:
    """`tied` is false if the reasoning cannot be sent back, and then neither can an id that depends on it."""

    def kept(*keys: str) -> Json | None:
        return {key: item[key] for key in keys if item.get(key) is not None} if tied else None

    if item["type"] == "reasoning":
        text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
        return [Thinking(text, raw=kept("type", "id", "summary", "content", "encrypted_content"))]
    if item["type"] == "function_call":
        call = parse_call(item["call_id"], item["name"], item["arguments"], kept("id", "namespace", "status"))
        # Even other spacing is a changed prefix, after which the server drops the reasoning.
        is_json = item["arguments"].strip() and not call.problem
        if call.raw is not None and is_json and not _is_compact(item["arguments"], call.arguments):
            call.raw["arguments"] = item["arguments"]
        return [call]
    if item["type"] == "message" and (text := "".join(part.get("text", "") for part in item["content"])).strip():
        return [Opaque(label), Text(text)] if (label := kept("type", "id", "phase")) else [Text(text)]
    return []
