"""Assembles a reply from the raw events of a Messages stream."""

import json
from itertools import zip_longest
from typing import get_args

from pi_agent.core.events import Emit, Notice, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, Json, Opaque, ReplyBlock, Stop, Text, Thinking, Usage
from pi_agent.core.provider import Model, ProviderError
from pi_agent.providers.failures import ended_early
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.table import base_id, look_up, priced
from pi_agent.providers.wire import parse_call

# The field of a block that each kind of delta adds to.
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_VOID_BEFORE_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use", "server_tool_use")
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")  # any other is free if it comes before all output
_HOUR_PREMIUM = 0.75  # of the input price: writing to the cache for an hour costs 2 times that, not 1.25


class _PartialBlock:
    """A block as it began, and the pieces that have come for each of its fields since."""

    def __init__(self, start: Json) -> None:
        self.start = start
        self.pieces: dict[str, list[str]] = {}

    def whole(self) -> Json:
        joined = {field: (self.start.get(field) or "") + "".join(pieces) for field, pieces in self.pieces.items()}
        return self.start | joined


class ReplyReader:
    """Takes the events of one reply, shows its text as it comes, and returns it whole.

    If a model declines, the server may hand the request to another. A `fallback` block marks each such handover.
    """

    def __init__(self, model: Model, emit: Emit, cache_ttl: str = "5m") -> None:
        self.repeats = Repeats(emit)
        self._model = model
        self._cache_ttl = cache_ttl
        self._emit = emit
        self._served_by = model.id
        self._blocks: dict[int, _PartialBlock] = {}
        self._usage: Json = {}
        self._ending: Json = {}
        self._complete = False

    def feed(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            self._stop(event["index"])
        elif kind == "message_start":
            self._usage = event["message"].get("usage") or {}
            self._served_by = event["message"].get("model") or self._served_by
        elif kind == "message_delta":
            self._ending = event["delta"]
            self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
        elif kind == "message_stop":
            self._complete = True

    def _add(self, index: int, delta: Json) -> None:
        field = _DELTA_FIELDS.get(delta["type"])
        if not field or not delta[field]:
            return
        piece = delta[field]
        self._blocks[index].pieces.setdefault(field, []).append(piece)
        if field == "text":
            self._emit(TextDelta(piece))
        elif field == "thinking":
            self._emit(ThinkingDelta(piece))

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = _PartialBlock(block)
        if block["type"] == "tool_use":
            self._emit(ToolCallBegun(block["name"]))
        elif block["type"] == "text" and block.get("text"):
            self._emit(TextDelta(block["text"]))
        elif block["type"] == "fallback":
            self._served_by = block["to"]["model"]
            self._emit(Notice(f"{block['from']['model']} declined, so {self._served_by} is answering."))

    def _stop(self, index: int) -> None:
        block = self._blocks.get(index)
        if block and block.start["type"] == "tool_use":
            arguments = "".join(block.pieces.get("partial_json", ())) or str(block.start.get("input"))
            self.repeats.add(block.start["name"], arguments)

    def finish(self) -> Assistant:
        """Return the whole reply. Raises ProviderError if it broke off."""
        if self.repeats.endless:
            self._ending = {"stop_reason": "tool_use"}
            self._complete = True
        reason = self._ending.get("stop_reason")
        if not self._complete or not reason:
            raise ended_early()
        if reason in ("schema_enforcement_failed", "server_timeout"):
            raise ProviderError(f"The server gave up on the reply ({reason}).", "bad_reply")
        if reason not in get_args(Stop):
            raise ProviderError(f"The reply stopped for a reason that this release does not know: {reason}.")
        content = [] if reason == "refusal" else self._content()
        return Assistant(content, reason, self._model.provider, self._served_by, self.usage(), self._stop_detail())

    def _content(self) -> list[ReplyBlock]:
        """The reply's blocks, without the thinking and the calls of any model that then declined."""
        blocks = [block.whole() for block in self._blocks.values()]
        handover = max((index for index, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
        earlier = [block for block in blocks[:handover] if block["type"] not in _VOID_BEFORE_FALLBACK]
        return [_as_block(block) for block in earlier + blocks[handover:]]

    def _stop_detail(self) -> str:
        details = self._ending.get("stop_details") or {}
        sentences = [details.get("category") and f"Category: {details['category']}.", details.get("explanation")]
        return " ".join(filter(None, sentences))

    def usage(self) -> Usage:
        """What the reply used so far: the tokens of the last model that was tried, and the cost of all of them."""
        usage = _counts(self._usage)
        attempts = self._usage.get("iterations") or [self._usage]
        free = self._free_attempts()[-len(attempts) :]  # a lone count is that of the last attempt
        billed = Usage()
        for attempt, is_free in zip_longest(attempts, free):
            if attempt.get("output_tokens") or not is_free:
                billed += self._priced(attempt)
        usage.cost = billed.cost
        return usage

    def _free_attempts(self) -> list[bool]:
        """For each model that was tried, whether it refused before any output, in a category that is not billed."""
        free = []
        has_no_output = True  # of the model whose blocks these are
        for block in self._blocks.values():
            if block.start["type"] == "fallback":
                free.append(has_no_output and _is_unbilled(block.start.get("trigger")))
                has_no_output = True
            else:
                has_no_output = False
        refused = self._ending.get("stop_reason") == "refusal"
        free.append(refused and has_no_output and _is_unbilled(self._ending.get("stop_details")))
        return free

    def _priced(self, attempt: Json) -> Usage:
        """One attempt's tokens and cost, with the premium for what it cached for an hour."""
        model = self._model_of(attempt)
        usage = priced(_counts(attempt), model)
        if model.price and usage.cost:
            asked_for = usage.cache_write if self._cache_ttl == "1h" else 0
            for_an_hour = (attempt.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", asked_for) or 0
            premium = min(for_an_hour, usage.cache_write) * model.price.input * _HOUR_PREMIUM / 1e6
            usage.cost += premium * model.price.factor(usage)
        return usage

    def _model_of(self, attempt: Json) -> Model:
        """The model whose price applies: the one that answered if the table knows it, or else the one asked for."""
        asked = self._model
        served = base_id(attempt.get("model") or self._served_by)
        if served == base_id(asked.id):
            return asked
        other = look_up(asked.provider, asked.id.replace(base_id(asked.id), served), "anthropic")
        return other if other.price else asked


def _is_unbilled(refusal: Json | None) -> bool:
    return (refusal or {}).get("category") not in _BILLED_REFUSALS


def _counts(usage: Json) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(*(usage.get(name) or 0 for name in names))


def _as_block(block: Json) -> ReplyBlock:
    """Turn a block into the agent's own. One of an unknown kind is kept as it came, to be sent back."""
    arguments = block.pop("partial_json", None)
    if block["type"] == "text":
        return Text(block.get("text", ""))
    if block["type"] == "thinking":
        return Thinking(block.get("thinking", ""), block.get("signature", ""))
    if block["type"] == "redacted_thinking":
        return Thinking("", raw=block)
    if block["type"] == "tool_use":
        return parse_call(block["id"], block["name"], arguments or json.dumps(block.get("input") or {}))
    if arguments:
        block["input"] = json.loads(arguments)
    return Opaque(block)
