"""Assembles a reply from the raw events of a Messages stream."""

import json
from typing import get_args

from pi_agent.core.events import Emit, Notice, TextDelta, ThinkingDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, Json, Opaque, ReplyBlock, Stop, Text, Thinking, Usage
from pi_agent.core.provider import Model, ProviderError
from pi_agent.providers.failures import ended_early
from pi_agent.providers.table import base_id, look_up, priced
from pi_agent.providers.wire import parse_call

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_VOID_BEFORE_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use", "server_tool_use")


class ReplyReader:
    def __init__(self, model: Model, emit: Emit) -> None:
        self._model = model
        self._emit = emit
        self._served_by = model.id
        self._blocks: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._usage: Json = {}
        self._ending: Json = {}
        self._complete = False

    def feed(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if (field := _DELTA_FIELDS.get(delta["type"])) and (piece := delta[field]):
                self._blocks[event["index"]][1].setdefault(field, []).append(piece)
                if field == "text":
                    self._emit(TextDelta(piece))
                elif field == "thinking":
                    self._emit(ThinkingDelta(piece))
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "message_start":
            self._usage = event["message"].get("usage") or {}
            self._served_by = event["message"].get("model") or self._served_by
        elif kind == "message_delta":
            self._ending = event["delta"]
            self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
        elif kind == "message_stop":
            self._complete = True

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block, {}
        if block["type"] == "tool_use":
            self._emit(ToolCallBegun(block["name"]))
        elif block["type"] == "text" and block.get("text"):
            self._emit(TextDelta(block["text"]))
        elif block["type"] == "fallback":
            self._served_by = block["to"]["model"]
            self._emit(Notice(f"{block['from']['model']} declined, so {self._served_by} is answering."))

    def finish(self) -> Assistant:
        reason = self._ending.get("stop_reason")
        if not self._complete or not reason:
            raise ended_early()
        if reason in ("schema_enforcement_failed", "server_timeout"):
            raise ProviderError(f"The server gave up on the reply ({reason}).", "transient")
        if reason not in get_args(Stop):
            raise ProviderError(f"The reply stopped for a reason that this release does not know: {reason}.")
        blocks = [
            start | {field: (start.get(field) or "") + "".join(pieces) for field, pieces in deltas.items()}
            for start, deltas in self._blocks.values()
        ]
        seam = max((index for index, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
        blocks = [block for block in blocks[:seam] if block["type"] not in _VOID_BEFORE_FALLBACK] + blocks[seam:]
        content = [] if reason == "refusal" else [_neutral(block) for block in blocks]
        detail = (self._ending.get("stop_details") or {}).get("explanation") or ""
        return Assistant(content, reason, self._model.provider, self._served_by, self.usage(), detail)

    def usage(self) -> Usage:
        """The counts are the last attempt's, as they measure the context. The cost is that of every attempt."""
        usage = _counts(self._usage)
        attempts = self._usage.get("iterations") or [self._usage]
        usage.cost = sum((priced(_counts(item), self._model_of(item)) for item in attempts), Usage()).cost
        return usage

    def _model_of(self, attempt: Json) -> Model:
        """A server may call the model by another name, but a stand-in that the table knows has its own price."""
        asked, served = self._model, base_id(attempt.get("model") or self._served_by)
        other = look_up(asked.provider, asked.id.replace(base_id(asked.id), served), "anthropic")
        return other if other.id != asked.id and other.price else asked


def _counts(usage: Json) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(*(usage.get(name) or 0 for name in names))


def _neutral(block: Json) -> ReplyBlock:
    arguments = block.pop("partial_json", None)
    if block["type"] == "text":
        return Text(block.get("text", ""))
    if block["type"] == "thinking":
        return Thinking(block.get("thinking", ""), block.get("signature", ""))
    if block["type"] == "redacted_thinking":
        return Thinking("", raw=block)
    if block["type"] == "tool_use":
        return parse_call(block["id"], block["name"], arguments or json.dumps(block.get("input") or {}))
    return Opaque(block | {"input": json.loads(arguments)} if arguments else block)
