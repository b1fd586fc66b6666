"""Assembles a reply from a Chat Completions stream, as the many servers that imitate that protocol send it."""

from dataclasses import dataclass, field

from pi_agent.core.events import Emit, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, Json, ReplyBlock, Stop, Text, Thinking
from pi_agent.core.provider import Model, ProviderError
from pi_agent.providers.failures import ended_early
from pi_agent.providers.openai_wire import read_usage
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.wire import parse_call

_FINISHED = ("stop", "stop_sequence", "eos", "eos_token", "end_turn", "tool_calls", "tool_use", "function_call")
_TRUNCATED = ("length", "max_tokens", "model_length")
_TEXT_FIELD_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _PartialCall:
    """A call whose arguments are still arriving."""

    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    raw: Json | None = None


class ChatReader:
    """Takes the events of one reply, shows its text as it comes, and returns it whole."""

    def __init__(self, model: Model, emit: Emit) -> None:
        self.repeats = Repeats(emit)
        self._model = model
        self._emit = emit
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""  # servers differ in its name, and want the thinking back under the same one
        self._refusal = ""
        self._finish_reason = ""
        self._details: list[Json] = []  # OpenRouter's `reasoning_details`
        self._calls: list[_PartialCall] = []
        self._growing: _PartialCall | None = None  # the call that got the last piece of arguments
        self._usage: Json | None = None

    def feed(self, event: Json) -> None:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._feed_delta(choice.get("delta") or {})

    def finish(self) -> Assistant:
        """Return the whole reply. Raises ProviderError if it broke off or is empty."""
        model = self._model
        reason = self._finish_reason.lower()
        if self.repeats.endless:
            reason = "tool_calls"
            self._calls = [call for call in self._calls if call.arguments and call is not self._growing]
        if not reason:
            raise ended_early()
        usage = read_usage(model, self._usage, "prompt_tokens", "completion_tokens")
        if self._refusal or reason.startswith("content_filter"):
            return Assistant([], "refusal", model.provider, model.id, usage, self._refusal)
        if reason not in _FINISHED + _TRUNCATED:
            raise ProviderError(f"The server gave up on the reply ({reason}).", "bad_reply")
        if reason in _FINISHED and not self._calls and not "".join(self._text).strip():
            empty = ProviderError("The model's reply was empty.", "bad_reply")
            empty.usage = usage
            raise empty
        return Assistant(self._content(), self._stop(reason), model.provider, model.id, usage)

    def _feed_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            thinking = delta.get(name)
            if thinking:
                self._thinking_field = name
                self._thinking.append(thinking)
                self._emit(ThinkingDelta(thinking))
                break
        text = delta.get("content")
        if text:
            self._text.append(text)
            self._emit(TextDelta(text))
        self._refusal += delta.get("refusal") or ""
        for detail in delta.get("reasoning_details") or ():
            self._feed_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._feed_call(part)

    def _feed_detail(self, detail: Json) -> None:
        """Join a piece of reasoning to the one before. OpenRouter streams a signed text, and wants it back whole."""
        text_field = _TEXT_FIELD_OF_DETAIL.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        continues_last = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not (text_field and continues_last):
            self._details.append(detail)
            return
        joined = (last.get(text_field) or "") + (detail.get(text_field) or "")
        last.update({name: value for name, value in detail.items() if value})
        last[text_field] = joined

    def _feed_call(self, part: Json) -> None:
        function = part.get("function") or {}
        name = function.get("name")
        call = self._call_of(part.get("index"), part.get("id") or "", name)
        if name and not call.name:
            call.name = name
            self._emit(ToolCallBegun(name))
        if function.get("arguments"):
            self._add_arguments(call, function["arguments"])
        if part.get("extra_content"):
            call.raw = {"extra_content": part["extra_content"]}

    def _call_of(self, index: int | None, call_id: str, name: str | None) -> _PartialCall:
        """Find the call that a piece belongs to, or begin one.

        Gemini gives no index, and some servers give every call the same one, so a new id also begins a call.
        """
        call = next((call for call in reversed(self._calls) if index in (None, call.index)), None)
        if call and call.name and name:
            has_new_id = call_id and call_id != call.id
            has_no_label = not call_id and index is None
            if has_new_id or has_no_label:
                call = None
        if call is None:
            call = _PartialCall(index, call_id)
            self._calls.append(call)
        return call

    def _add_arguments(self, call: _PartialCall, piece: str) -> None:
        # No event ends a call here, so one counts as whole when the arguments of the next begin.
        previous = self._growing
        if previous and not call.arguments:
            arguments = "".join(previous.arguments).strip()
            if arguments.endswith("}"):
                self.repeats.add(previous.name, arguments)
        call.arguments.append(piece)
        self._growing = call

    def _content(self) -> list[ReplyBlock]:
        content: list[ReplyBlock] = []
        if self._thinking or self._details:
            raw = {"reasoning_details": self._details} if self._details else None
            content.append(Thinking("".join(self._thinking), signature=self._thinking_field, raw=raw))
        if self._text:
            content.append(Text("".join(self._text)))
        for number, call in enumerate(self._calls):
            content.append(parse_call(call.id or f"call_{number}", call.name, "".join(call.arguments), call.raw))
        return content

    def _stop(self, reason: str) -> Stop:
        if reason in _TRUNCATED:
            return "max_tokens"
        if self._calls:  # Gemini says "stop" even when it has made calls
            return "tool_use"
        return "end_turn"
