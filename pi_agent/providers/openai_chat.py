"""The Chat Completions protocol, as the servers that imitate it speak it."""

from dataclasses import dataclass, field

import msgspec

from pi_agent.core.events import Emit, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import (
    Assistant,
    Content,
    Image,
    Json,
    ReplyBlock,
    Stop,
    Text,
    Thinking,
    ToolCall,
    ToolSpec,
    text_of,
)
from pi_agent.core.provider import AssistantTurn, Model, ProviderError, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.failures import ended_early
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import (
    ProviderAccess,
    cache_mark,
    data_url,
    encode_turns,
    openai_usage,
    parse_call,
    removal_notice,
    result_text,
)

PATH = "/chat/completions"
_FINISHED = ("stop", "stop_sequence", "eos", "eos_token", "end_turn", "tool_calls", "tool_use", "function_call")
_TRUNCATED = ("length", "max_tokens", "model_length")
# Gemini refuses a step whose first call has no signature. This one stands for a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def build_body(request: Request, access: ProviderAccess) -> Json:
    model = request.model
    body: Json = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
    if effort := nearest_effort(model, request.effort):
        body["reasoning_effort"] = effort
    if request.cache and model.provider == "openrouter" and model.id.startswith(("anthropic/", "~anthropic/")):
        body["cache_control"] = cache_mark(access.cache_ttl)  # other makers cache unasked
    if access.max_output:
        body["max_tokens"] = access.max_output
    if request.tools:
        body["tools"] = [_tool(spec) for spec in request.tools]
    system = [{"role": "system", "content": request.system}] if request.system.strip() else []
    gemini = model.provider == "gemini" or model.id.startswith("gemini")
    return body | {"messages": [*system, *encode_turns(request.turns, lambda turn: _messages(turn, gemini))]}


def _tool(spec: ToolSpec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return {"type": "function", "function": function}


def _tool_changes(turn: ToolsTurn) -> list[Json]:
    """In Kimi's form, which is the only one that this protocol has."""
    messages: list[Json] = []
    if turn.added:
        messages.append({"role": "system", "tools": [_tool(spec) for spec in turn.added]})
    if turn.removed:
        messages.append({"role": "system", "content": removal_notice(turn.removed)})
    return messages


def _messages(turn: Turn, gemini: bool) -> list[Json]:
    if isinstance(turn, AssistantTurn):
        return [_reply_message(turn.content, gemini)]
    if isinstance(turn, ToolsTurn):
        return _tool_changes(turn)
    assert isinstance(turn, UserTurn)
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": r.call_id, "content": result_text(r)} for r in turn.results
    ]
    content: list[Content] = []
    for result in turn.results:  # a tool's message holds only text
        if images := [block for block in result.content if isinstance(block, Image)]:
            content += [Text(f"The image from call {result.call_id}:"), *images]
    content += turn.content
    if any(isinstance(block, Image) for block in content):
        return [*messages, {"role": "user", "content": [*map(_part, content)]}]
    return [*messages, {"role": "user", "content": text_of(content)}] if content else messages


def _part(block: Content) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    return {"type": "image_url", "image_url": {"url": data_url(block)}}


def _reply_message(blocks: list[ReplyBlock], gemini: bool) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks) or None}
    for block in blocks:
        if isinstance(block, Thinking):
            message |= block.raw or {block.signature: block.text}
        elif isinstance(block, ToolCall):
            calls = message.setdefault("tool_calls", [])
            function = {"name": block.name, "arguments": msgspec.json.encode(block.arguments).decode()}
            echoed = block.raw or (_UNSIGNED if gemini and not calls else {})
            calls.append({"id": block.id, "type": "function", "function": function, **echoed})
    return message


@dataclass
class _Call:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    raw: Json | None = None


class ReplyReader:
    """A `Thinking` block's signature is the name of the field that it came in, and so goes back in."""

    def __init__(self, model: Model, emit: Emit) -> None:
        self.repeats = Repeats(emit)
        self._model = model
        self._emit = emit
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""
        self._refusal = ""
        self._reason = ""
        self._details: list[Json] = []
        self._calls: list[_Call] = []
        self._growing: _Call | None = None  # the call that got the last piece of arguments
        self._usage: Json | None = None

    def feed(self, event: Json) -> None:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._reason = choice.get("finish_reason") or self._reason
            delta = choice.get("delta") or {}
            if piece := delta.get("reasoning_content") or delta.get("reasoning"):
                self._thinking_field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
                self._thinking.append(piece)
                self._emit(ThinkingDelta(piece))
            if piece := delta.get("content"):
                self._text.append(piece)
                self._emit(TextDelta(piece))
            self._refusal += delta.get("refusal") or ""
            for detail in delta.get("reasoning_details") or ():
                self._feed_detail(detail)
            for part in delta.get("tool_calls") or ():
                self._feed_call(part)

    def _feed_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed text in pieces, and wants it back whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
            joined = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: joined}
        else:
            self._details.append(detail)

    def _feed_call(self, part: Json) -> None:
        """Gemini gives no index and some servers give every call the same one, so a new id also begins a call."""
        index = part.get("index")
        call_id = part.get("id") or ""
        function = part.get("function") or {}
        call = next((call for call in reversed(self._calls) if index in (None, call.index)), None)
        another = call and call.name and function.get("name") and (call_id != call.id if call_id else index is None)
        if call is None or another:
            self._calls.append(call := _Call(index, call_id))
        if function.get("name") and not call.name:
            call.name = function["name"]
            self._emit(ToolCallBegun(call.name))
        if piece := function.get("arguments"):
            self._grow(call, piece)
        if extra := part.get("extra_content"):
            call.raw = {"extra_content": extra}

    def _grow(self, call: _Call, piece: str) -> None:
        """No event ends a call here, so one counts as whole when the arguments of the next begin."""
        before = self._growing
        if before and not call.arguments and (arguments := "".join(before.arguments).strip()).endswith("}"):
            self.repeats.add(before.name, arguments)
        call.arguments.append(piece)
        self._growing = call

    def finish(self) -> Assistant:
        model = self._model
        reason = self._reason.lower()
        if self.repeats.endless:
            reason = "tool_calls"
            self._calls = [call for call in self._calls if call.arguments and call is not self._growing]
        if not reason:
            raise ended_early()
        usage = openai_usage(model, self._usage, "prompt_tokens", "completion_tokens")
        if self._refusal or reason.startswith("content_filter"):
            return Assistant([], "refusal", model.provider, model.id, usage, self._refusal)
        if reason not in _FINISHED + _TRUNCATED:
            raise ProviderError(f"The server gave up on the reply ({reason}).", "bad_reply")
        if reason in _FINISHED and not self._calls and not "".join(self._text).strip():
            empty = ProviderError("The model's reply was empty.", "bad_reply")
            empty.usage = usage
            raise empty
        content: list[ReplyBlock] = []
        if self._thinking or self._details:
            raw = {"reasoning_details": self._details} if self._details else None
            content.append(Thinking("".join(self._thinking), self._thinking_field, raw))
        if self._text:
            content.append(Text("".join(self._text)))
        for number, call in enumerate(self._calls):
            content.append(parse_call(call.id or f"call_{number}", call.name, "".join(call.arguments), call.raw))
        # Gemini says "stop" even when it has made calls.
        stop: Stop = "tool_use" if self._calls else "end_turn"
        if reason in _TRUNCATED:
            stop = "max_tokens"
        return Assistant(content, stop, model.provider, model.id, usage)
