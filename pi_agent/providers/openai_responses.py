"""The Responses protocol, with nothing stored at the server: reasoning travels with the history, encrypted."""

import msgspec

from pi_agent.core.events import Emit, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, Content, Image, Json, Opaque, ReplyBlock, Stop, Text, Thinking, ToolCall
from pi_agent.core.provider import AssistantTurn, Model, Request, Turn, UserTurn
from pi_agent.providers.failures import ended_early, stream_failure
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import data_url, encode_turns, openai_usage, parse_call, result_text

PATH = "/responses"


def build_body(request: Request, max_output: int | None) -> Json:
    body: Json = {"model": request.model.id, "stream": True, "store": False, "instructions": request.system}
    if request.model.thinking != "none":
        body |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    if effort := nearest_effort(request.model, request.effort):
        body.setdefault("reasoning", {})["effort"] = effort
    if max_output:
        body["max_output_tokens"] = max_output
    if request.tools:
        # A strict schema may have no optional parameters.
        body["tools"] = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema, "strict": False}
            for t in request.tools
        ]
    return body | {"input": encode_turns(request.turns, _items)}


def _items(turn: Turn) -> list[Json]:
    if isinstance(turn, AssistantTurn):
        return _reply_items(turn.content)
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
        self._model = model
        self._emit = emit
        self._items: list[Json] = []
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
            self._emit(ToolCallBegun(event["item"]["name"]))
        elif kind == "output_item.done":
            self._items.append(event["item"])
        elif kind in ("completed", "incomplete"):
            self._response = event["response"]
        elif kind == "failed":
            raise stream_failure(event["response"].get("error"))

    def finish(self) -> Assistant:
        if self._response is None:
            raise ended_early()
        model, reason = self._model, (self._response.get("incomplete_details") or {}).get("reason")
        usage = openai_usage(model, self._response.get("usage"), "input_tokens", "output_tokens")
        parts = [part for item in self._items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part.get("refusal") or "" for part in parts)
        if refusal or reason == "content_filter":
            return Assistant([], "refusal", model.provider, model.id, usage, refusal)
        tied = all(item.get("encrypted_content") for item in self._items if item["type"] == "reasoning")
        content = [block for item in self._items for block in _neutral(item, tied)]
        called = any(isinstance(block, ToolCall) for block in content)
        stop: Stop = "max_tokens" if reason else "tool_use" if called else "end_turn"
        return Assistant(content, stop, model.provider, model.id, usage)


def _neutral(item: Json, tied: bool) -> list[ReplyBlock]:
    """`tied` is false if the reasoning cannot be sent back, and then neither can an id that depends on it."""

    def kept(*keys: str) -> Json | None:
        return {key: item[key] for key in keys if item.get(key) is not None} if tied else None

    if item["type"] == "reasoning":
        text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
        return [Thinking(text, raw=kept("type", "id", "summary", "content", "encrypted_content"))]
    if item["type"] == "function_call":
        return [parse_call(item["call_id"], item["name"], item["arguments"], kept("id", "namespace"))]
    if item["type"] == "message" and (text := "".join(part.get("text", "") for part in item["content"])).strip():
        return [Opaque(label), Text(text)] if (label := kept("type", "id", "phase")) else [Text(text)]
    return []
