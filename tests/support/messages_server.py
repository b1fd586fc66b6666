"""A scripted model behind a strict Anthropic Messages endpoint."""

import json
import secrets

from tests.support import messages_rules as rules
from tests.support.loopback import LoopbackServer, Refusal, sse
from tests.support.messages_prompt import THINKING, PromptCache, Signature, blocks_of, digest, parts, tokens
from tests.support.script import Call, HttpError, Result


class MessagesServer(LoopbackServer):
    """Thinking blocks in a script, such as `{"type": "redacted_thinking"}`, are signed unless they bring a signature.

    A refusal that a test asks for (a wrong key, `context_limit`, `inline_tools = False`) is not put in `rejected`.
    """

    def __init__(self):
        super().__init__()
        self.context_limit = None  # in tokens; the model's own unless it is set
        self.inline_tools = True  # False refuses tool changes in messages, as a gateway may
        self.eager_input = True  # False refuses `eager_input_streaming`, as Bedrock does for some models
        self.usages = []  # of each reply
        self._cache = PromptCache()
        self._paused = False

    def results(self, i=-1):
        """The tool results in the newest user message of request `i`."""
        newest = [message for message in self.requests[i]["messages"] if message["role"] == "user"][-1]
        return [_result(block) for block in blocks_of(newest["content"]) if block["type"] == "tool_result"]

    def tools(self, i=-1):
        """By name, the definitions of the tools that the model could call in request `i`."""
        return rules.tools_in_effect(self.requests[i])

    def tool_names(self, i=-1):
        return list(self.tools(i))

    def system(self, i=-1):
        return _text(blocks_of(self.requests[i].get("system", [])))

    def user_text(self, i=-1):
        """The text of every user message of request `i`, without the tool results."""
        return _text(block for role, block in parts(self.requests[i]) if role == "user")

    def betas(self, i=-1):
        return _betas(self.headers[i])

    def check(self, path, headers, body):
        if not path.endswith("/v1/messages"):
            raise Refusal(f"No such path: {path}", 404, "not_found_error")
        if int(headers["content-length"]) > 32 * 2**20:
            raise HttpError(413, "request_too_large", "Request exceeds the maximum allowed number of bytes.")
        rules.require("anthropic-version" in headers, "anthropic-version", "header is required")
        rules.validate(body, _betas(headers), self._paused, self.issued_ids)
        if not self.inline_tools and any(rules.tool_changes(body)):
            message = "messages: Input tag 'tool_addition' found using 'type' does not match any of the expected tags"
            raise HttpError(400, "invalid_request_error", message)
        if not self.eager_input and "eager_input_streaming" in json.dumps(body):
            message = "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"
            raise HttpError(400, "invalid_request_error", message)
        size = sum(tokens(block) for _, block in parts(body))
        if size > (limit := self.context_limit or rules.traits(body["model"]).context):
            raise HttpError(400, "invalid_request_error", f"prompt is too long: {size} tokens > {limit} maximum")

    def get(self, path):
        if not path.endswith("/v1/models"):
            return super().get(path)
        return {"data": [{"type": "model", "id": f"claude-{name}"} for name in rules.MODELS], "has_more": False}

    def error_body(self, error):
        return {"type": "error", "error": {"type": error.type, "message": error.message}, "request_id": "req_scripted"}

    def whole(self, reply, body):
        message = self._message(reply, body)
        for block in message["content"]:
            if block["type"] == "tool_use" and isinstance(block["input"], str):
                block["input"] = json.loads(block["input"])
        return message

    def events(self, reply, body):
        message = self._message(reply, body)
        ending = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
        opening = {**message, **dict.fromkeys(ending), "content": [], "usage": {**message["usage"], "output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            start, deltas = _in_pieces(block, reply.pieces)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": ending, "usage": message["usage"]}, {"type": "message_stop"}]
        return [sse(event, event["type"]) for event in events]

    def _message(self, reply, body):
        content = [_block(item) for item in reply.blocks]
        if reply.thinking is not None and _thinks(body) and not any(block["type"] in THINKING for block in content):
            content.insert(0, {"type": "thinking", "thinking": reply.thinking})
        replay, model = rules.replay_thinking(body), reply.model or body["model"]
        _sign(content, model, replay)
        self._paused = reply.stop == "pause_turn"
        self.usages.append({**self._cache.usage(body), "output_tokens": sum(map(tokens, content)), **reply.usage})
        dropped = [
            {"type": "thinking_dropped", "path": at, "reason": "prefix_binding_mismatch"} for at in replay.dropped
        ]
        return {
            "id": f"msg_{secrets.token_hex(8)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": reply.stop,
            "stop_sequence": None,
            "stop_details": reply.stop_details,
            "usage": self.usages[-1],
            **({"input_transformations": dropped} if dropped else {}),
        }


def _betas(headers):
    return [beta.strip() for beta in headers.get("anthropic-beta", "").split(",") if beta.strip()]


def _text(blocks):
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def _result(block):
    content = blocks_of(block.get("content") or [])
    images = [inner["source"] for inner in content if inner["type"] == "image"]
    return Result(block["tool_use_id"], _text(content), block.get("is_error", False), images)


def _thinks(body):
    always = "disabled" not in rules.traits(body["model"]).thinking
    return always or body.get("thinking", {}).get("type") in ("adaptive", "enabled")


def _block(item):
    if isinstance(item, Call):
        return {
            "type": "tool_use",
            "id": item.id or f"toolu_{secrets.token_hex(8)}",
            "name": item.name,
            "input": item.json,
        }
    return {"type": "text", "text": item} if isinstance(item, str) else dict(item)


def _sign(content, model, replay):
    previous = replay.previous
    for block in content:
        if block["type"] == "fallback":  # the thinking before it is never replayed
            previous = replay.previous
        elif block["type"] in THINKING:
            signature = Signature(model, digest(block.get("thinking", "")), replay.prefix, previous).encode()
            previous = digest(block.setdefault("signature" if block["type"] == "thinking" else "data", signature))


def _in_pieces(block, pieces):
    """A block as its `content_block_start` shows it, and the deltas that complete it."""
    match block:
        case {"type": "text", "text": text}:
            return {**block, "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(text)]
            signed = {"type": "signature_delta", "signature": signature}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signed]
        case {"type": "tool_use" | "server_tool_use", "input": given}:
            text = given if isinstance(given, str) else json.dumps(given)
            fragments = ["", *pieces("" if text == "{}" else text)]  # no arguments arrive as no JSON at all
            return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in fragments]
    return block, []
