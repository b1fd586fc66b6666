"""Assembles a reply from the events of a Responses stream."""

from pi_agent.core.events import Emit, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, Json, Opaque, ReplyBlock, Stop, Text, Thinking, ToolCall
from pi_agent.core.provider import Model
from pi_agent.providers.failures import ended_early, stream_failure
from pi_agent.providers.openai_wire import arguments_text, read_usage
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.wire import parse_call

# The fields of each kind of item that go back to the server with it.
_ECHOED_FIELDS = {
    "reasoning": ("type", "id", "summary", "content", "encrypted_content"),
    "function_call": ("id", "namespace", "status"),
    "message": ("type", "id", "phase"),
}


class ResponsesReader:
    """Takes the events of one reply, shows its text as it comes, and returns it whole."""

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

    def finish(self) -> Assistant:
        """Return the whole reply. Raises ProviderError if it broke off."""
        if self._response is None and not self.repeats.endless:
            raise ended_early()
        model = self._model
        response = self._response or {}
        why_incomplete = (response.get("incomplete_details") or {}).get("reason")
        if why_incomplete and self._open_call:  # so that this one is known as the cut call, and not the one before it
            self._items.append(self._open_call | {"arguments": "{}", "status": "incomplete"})
        usage = read_usage(model, response.get("usage"), "input_tokens", "output_tokens")
        refusal = self._refusal()
        if refusal or why_incomplete == "content_filter":
            return Assistant([], "refusal", model.provider, model.id, usage, refusal)
        content = self._content()
        stop: Stop = "end_turn"
        if why_incomplete:
            stop = "max_tokens"
        elif any(isinstance(block, ToolCall) for block in content):
            stop = "tool_use"
        return Assistant(content, stop, model.provider, model.id, usage)

    def _add(self, item: Json) -> None:
        self._items.append(item)
        if item["type"] == "function_call":
            self._open_call = None
            self.repeats.add(item["name"], item["arguments"])

    def _refusal(self) -> str:
        messages = [item for item in self._items if item["type"] == "message"]
        return "".join(part.get("refusal") or "" for message in messages for part in message["content"])

    def _content(self) -> list[ReplyBlock]:
        # An item's id ties it to the reasoning before it. If that cannot be sent back, then neither can the id.
        can_echo = all(item.get("encrypted_content") for item in self._items if item["type"] == "reasoning")
        content: list[ReplyBlock] = []
        for item in self._items:
            echo = _echoed_fields(item) if can_echo else None
            content += _as_blocks(item, echo)
        return content


def _echoed_fields(item: Json) -> Json:
    return {name: item[name] for name in _ECHOED_FIELDS.get(item["type"], ()) if item.get(name) is not None}


def _as_blocks(item: Json, echo: Json | None) -> list[ReplyBlock]:
    """Turn an item into the agent's own blocks. `echo` is what must go back to the server with them."""
    if item["type"] == "reasoning":
        parts = item.get("summary") or item.get("content") or ()
        return [Thinking("\n\n".join(part["text"] for part in parts), raw=echo)]
    if item["type"] == "function_call":
        return [_as_call(item, echo)]
    if item["type"] != "message":
        return []
    text = "".join(part.get("text", "") for part in item["content"])
    if not text.strip():
        return []
    if echo:
        return [Opaque(echo), Text(text)]
    return [Text(text)]


def _as_call(item: Json, echo: Json | None) -> ToolCall:
    text = item["arguments"]
    call = parse_call(item["call_id"], item["name"], text, echo)
    # Even other spacing is a changed prefix, after which the server drops the reasoning.
    is_json = text.strip() and not call.problem
    if call.raw is not None and is_json and not _encodes_as(call, text):
        call.raw["arguments"] = text
    return call


def _encodes_as(call: ToolCall, text: str) -> bool:
    """Whether encoding the call's arguments gives this text again, so that it need not be stored too."""
    try:
        return arguments_text(call) == text
    except UnicodeEncodeError:  # half of a character
        return False
