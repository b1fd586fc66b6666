"""A scripted model behind a strict Chat Completions endpoint, and the habits of the servers that imitate one."""

import secrets

from tests.support.loopback import Refusal, sse
from tests.support.messages_rules import require
from tests.support.openai_base import OpenAIServer, fields, image, seal
from tests.support.script import Call, HttpError, Result


class ChatServer(OpenAIServer):
    route = "/chat/completions"
    thinking_field = "reasoning_content"
    call_fields = ""
    too_long = ("exceed_context_size_error", "request exceeds the available context size, try increasing it")

    def results(self, i=-1):
        """The tool results since the last reply in request `i`. The images that follow them go to the last one."""
        found = []
        for message in self.requests[i]["messages"]:
            if message["role"] == "tool":
                text = message["content"]
                found.append(Result(message["tool_call_id"], text, text.startswith("Error: ")))
            elif message["role"] != "user":
                found = []
            elif found:
                found[-1].images += _content(message["content"])[1]
        return found

    def tools(self, i=-1):
        return {tool["function"]["name"]: tool["function"] for tool in self.requests[i].get("tools", ())}

    def system(self, i=-1):
        return self._text(i, "system")

    def user_text(self, i=-1):
        return self._text(i, "user")

    def _text(self, i, role):
        return "\n".join(_content(item["content"])[0] for item in self.requests[i]["messages"] if item["role"] == role)

    def validate(self, body):
        fields(body, "model messages stream", "stream_options tools reasoning_effort max_tokens cache_control")
        require("cache_control" not in body or "anthropic/" in body["model"], "cache_control", "is unknown")
        refused = body["model"].startswith("gpt-") and "tools" in body and "reasoning_effort" in body
        require(not refused, "reasoning_effort", "cannot be combined with tools")
        require(body.get("reasoning_effort") in (None, "low", "medium", "high"), "reasoning_effort", "is invalid")
        require(body["messages"][-1]["role"] != "assistant", "messages", "must end with a user or a tool")
        waiting = []
        for index, message in enumerate(body["messages"]):
            role = message["role"]
            if role == "tool":
                fields(message, "role tool_call_id content")
                require(message["tool_call_id"] in waiting, index, "must be a response to a message with 'tool_calls'")
                require(message["content"] and isinstance(message["content"], str), index, "a tool sends only text")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, index, "'tool_calls' must be followed by a tool message for each call")
            if role == "assistant":
                self.check_reply(message)
                waiting = [call["id"] for call in message.get("tool_calls", ())]
            elif role == "system" and index:
                self.check_late_system(message)
            else:
                fields(message, "role content")
                require(role == "user" or (role, index) == ("system", 0), index, f"unexpected role {role!r}")
                require(any(_content(message["content"])), index, "content must not be empty")
        require(not waiting, "messages", "'tool_calls' must be followed by a tool message for each call")

    def check_late_system(self, message):
        raise Refusal("messages: unexpected role 'system'")

    def check_reply(self, message):
        fields(message, "role content", f"tool_calls {self.thinking_field}")
        require(message["content"] or message.get("tool_calls"), message, "needs content or tool_calls")
        for call in message.get("tool_calls", ()):
            fields(call, "id type function", self.call_fields)
            self.check_call(call["id"], **call["function"])

    def events(self, reply, body):
        calls = [block for block in reply.blocks if isinstance(block, Call)]
        deltas = [{"role": "assistant", "content": None}, *(self.thinking(reply) if reply.thinking else ())]
        deltas += [{"content": piece} for text in reply.blocks if isinstance(text, str) for piece in reply.pieces(text)]
        deltas += [{"tool_calls": [part]} for part in self.call_parts(calls, reply)]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": self.finish_reason(reply)}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": self.usage(reply, body, "prompt_tokens", "completion_tokens")})
        return [*map(sse, chunks), b"data: [DONE]\n\n"]

    def thinking(self, reply):
        return [{self.thinking_field: piece} for piece in reply.pieces(reply.thinking)]

    def call_parts(self, calls, reply):
        """Every call begins before any goes on, so that only the index tells their pieces apart."""
        for index, call in enumerate(calls):
            yield {"index": index, "id": _id(call), "type": "function", "function": {"name": call.name}}
        for index, call in enumerate(calls):
            yield from ({"index": index, "function": {"arguments": piece}} for piece in reply.pieces(call.json))

    def finish_reason(self, reply):
        return {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}.get(reply.stop, "stop")


class KimiServer(ChatServer):
    """It takes more tools in a system message, but none of a name that it has."""

    def tools(self, i=-1):
        added = [tool["function"] for message in self.requests[i]["messages"] for tool in message.get("tools", ())]
        return super().tools(i) | {tool["name"]: tool for tool in added}

    def check_late_system(self, message):
        fields(message, "role tools" if "tools" in message else "role content")
        for tool in message.get("tools", ()):
            known = super().tools().get(tool["function"]["name"], tool["function"])
            require(known == tool["function"], "tools", "duplicate tool name")


class OllamaServer(ChatServer):
    thinking_field = "reasoning"

    def tools(self, i=-1):
        """As the gemma4 renderer shows them to the model."""
        return {name: {**tool, "parameters": _rendered(tool["parameters"])} for name, tool in super().tools(i).items()}

    def call_parts(self, calls, reply):
        return [{"index": 0, **_whole(call)} for call in calls]


class GeminiServer(ChatServer):
    thinking_field = ""
    call_fields = "extra_content"
    too_long = ("INVALID_ARGUMENT", "The input token count (1200000) exceeds the maximum number of tokens allowed.")

    def authenticate(self, headers):
        if headers.get("authorization") != f"Bearer {self.key}":
            raise HttpError(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")

    def error_body(self, error):
        return [{"error": {"code": error.status, "message": error.message, "status": error.type}}]

    def check_reply(self, message):
        super().check_reply(message)
        for call in message.get("tool_calls", ())[:1]:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(signature, call["id"], "Function call is missing a thought_signature in functionCall parts.")
            valid = (seal(call["function"]["name"]), "skip_thought_signature_validator")
            require(signature in valid, call["id"], "Corrupted thought signature.")

    def thinking(self, reply):
        return []

    def call_parts(self, calls, reply):
        parts = [_whole(call) for call in calls]
        for part in parts[:1]:
            part["extra_content"] = {"google": {"thought_signature": seal(part["function"]["name"])}}
        return parts

    def finish_reason(self, reply):
        return "stop" if reply.stop == "tool_use" else super().finish_reason(reply)

    def usage(self, *arguments):
        return {**super().usage(*arguments), "completion_tokens": 1}  # thinking shows only in the total


class OpenRouterServer(ChatServer):
    thinking_field = "reasoning_details"
    too_long = ("", "This endpoint's maximum context length is 8192 tokens.")

    def check_reply(self, message):
        super().check_reply(message)
        for detail in message.get("reasoning_details", ()):
            require(detail.get("signature") == self._seal(detail["text"]), "reasoning_details", "Invalid `signature`")

    def _seal(self, thinking):
        """Only the model that thought it can read it."""
        return seal(self.requests[-1]["model"], thinking)

    def usage(self, reply, *arguments):
        billing = {key: reply.usage[key] for key in ("cost", "is_byok", "cost_details") if key in reply.usage}
        return super().usage(reply, *arguments) | billing

    def events(self, reply, body):
        return [b": OPENROUTER PROCESSING\n\n", *super().events(reply, body)]

    def error_event(self, error):
        choices = [{"index": 0, "delta": {"content": ""}, "finish_reason": "error"}]
        return sse({"error": {"code": 502, "message": error.message}, "choices": choices})

    def thinking(self, reply):
        detail = {"type": "reasoning.text", "index": 0, "signature": ""}
        pieces = reply.pieces(reply.thinking)
        deltas = [{"reasoning": piece, "reasoning_details": [{**detail, "text": piece}]} for piece in pieces]
        return [*deltas, {"reasoning_details": [{**detail, "signature": self._seal(reply.thinking)}]}]


def _rendered(schema):
    shown = {key: schema[key] for key in ("type", "description", "enum", "required") if key in schema}
    if "items" in schema:
        shown["items"] = _rendered(schema["items"])
    if "properties" in schema:
        shown["properties"] = {name: _rendered(part) for name, part in schema["properties"].items()}
    return shown


def _id(call):
    return call.id or f"call_{secrets.token_hex(6)}"


def _whole(call):
    return {"id": _id(call), "type": "function", "function": {"name": call.name, "arguments": call.json}}


def _content(content):
    """The text and the images of a message, checked."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in parts:
        fields(part, {"text": "type text", "image_url": "type image_url"}[part["type"]])
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return text, [image(part["image_url"]["url"]) for part in parts if "image_url" in part]
