"""A scripted model behind a strict OpenAI Responses endpoint."""

import re
import secrets

from tests.support.loopback import sse
from tests.support.messages_prompt import digest
from tests.support.messages_rules import require
from tests.support.openai_base import OpenAIServer, fields, image, seal
from tests.support.script import Call, HttpError, Result


class ResponsesServer(OpenAIServer):
    """From GPT-6.2 on, the API silently drops reasoning that follows a changed prefix. `dropped` lists those ids."""

    route = "/responses"

    def __init__(self):
        super().__init__()
        self.inline_tools = True  # False refuses `additional_tools`, as a gateway may
        self.dropped = []
        self._calls = {}  # as they were sent, by id

    def results(self, i=-1):
        """The tool results since the last reply in request `i`."""
        found = []
        for item in self.requests[i]["input"]:
            if item.get("type") == "function_call_output":
                text, images = _content(item["output"])
                found.append(Result(item["call_id"], text, text.startswith("Error: "), images))
            elif item.get("role") not in ("user", "developer"):
                found = []
        return found

    def tools(self, i=-1):
        """A later declaration replaces an earlier one, but never a tool of the top-level list."""
        body = self.requests[i]
        declared = [tool for item in body["input"] for tool in item.get("tools", ())]
        return {tool["name"]: tool for tool in [*declared, *body.get("tools", ())]}

    def system(self, i=-1):
        first = self.requests[i]["input"][0]
        return self.requests[i].get("instructions", first.get("content", "") if first["role"] == "developer" else "")

    def user_text(self, i=-1):
        items = self.requests[i]["input"]
        return "\n".join(_content(item["content"])[0] for item in items if item.get("role") == "user")

    def validate(self, body):
        optional = "store instructions reasoning include tools max_output_tokens prompt_cache_key prompt_cache_options"
        fields(body, "model input stream", optional)
        require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key", "is too long")
        require(body.get("store") is False, "store", "this server keeps nothing")
        require(
            body.get("reasoning", {}).get("effort") in (None, "low", "medium", "high", "xhigh", "max"), "effort", ""
        )
        for tool in self.tools().values():
            fields(tool, "type name parameters strict", "description")
            require(tool["strict"] is False, tool["name"], "a strict schema must require every property")
        waiting, reasoning = [], None
        for before, item in zip([{}, *body["input"]], [*body["input"], {"type": "end"}], strict=True):
            kind = item.get("type", "message")
            if before.get("type") == "reasoning":
                follows = item.get("id", "").endswith(before["id"][3:])
                require(follows, before["id"], "of type 'reasoning' was provided without its required following item")
            if kind == "reasoning":
                fields(item, "type id summary encrypted_content", "content")
                require(item["encrypted_content"].startswith(seal(item["id"])), item["id"], "invalid_encrypted_content")
                reasoning = item["id"][3:]
            elif tie := item.get("id", "").partition("~")[2]:
                require(tie == reasoning, item["id"], "was provided without its required 'reasoning' item")
            if kind == "function_call":
                fields(item, "type call_id name arguments", "id status")
                self.check_call(item["call_id"], item["name"], item["arguments"])
                waiting.append(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in waiting, item["call_id"], "No tool call found for function call output")
                waiting.remove(item["call_id"])
                _content(item["output"])
            elif kind == "additional_tools":
                self._check_declaration(item, body["model"], waiting)
            elif kind == "end" or item.get("role") == "user":
                require(not waiting, waiting, "No tool output found for function call")
                _content(item.get("content", ""))
            elif kind == "message" and "id" in item:
                fields(item, "type id role status content phase")
                require({part["type"] for part in item["content"]} == {"output_text"}, item["id"], "not output_text")
            elif kind != "reasoning":
                fields(item, "role content")
                require(isinstance(item["content"], str), item, "an assistant's content must be text")
        self._drop_unbound_reasoning(body)

    def _check_declaration(self, item, model, waiting):
        if not self.inline_tools:
            raise HttpError(400, "invalid_request_error", "Invalid value: 'additional_tools'.")
        fields(item, "type role tools")
        require(item["role"] == "developer" and item["tools"], "additional_tools", "needs a developer's tools")
        require(not waiting, waiting, "No tool output found for function call")
        require(_version(model) >= 5.6, "additional_tools", "is not supported on this model")

    def _drop_unbound_reasoning(self, body):
        if _version(body["model"]) < 6.2:
            return
        altered = False
        for item, prefix in zip(body["input"], _prefixes(body), strict=False):
            altered |= item != self._calls.get(item.get("id"), item)
            if item.get("type") == "reasoning" and (altered or not item["encrypted_content"].endswith(prefix)):
                self.dropped.append(item["id"])

    def error_event(self, error):
        failure = {"error": {"code": error.type, "message": error.message}}
        return sse({"type": "response.failed", "response": failure}, "response.failed")

    def events(self, reply, body):
        thinks = reply.thinking is not None and "reasoning" in body
        tie = secrets.token_hex(6) if thinks else ""  # in the id of each item, so that any server can check the pairing
        items = [_reasoning(tie, reply, _prefixes(body)[-1])] if thinks else []
        items += [_item(block, tie, reply) for block in reply.blocks]
        self._calls |= {item["id"]: item for item, *_ in items if item["type"] == "function_call"}
        events = [{"type": "created", "response": {"status": "in_progress", "error": None}}]
        for index, (item, delta_type, text) in enumerate(items):
            opening = {key: value for key, value in item.items() if key in ("type", "id", "name", "call_id", "role")}
            events.append({"type": "output_item.added", "output_index": index, "item": opening})
            events += [{"type": f"{delta_type}.delta", "delta": piece} for piece in reply.pieces(text)]
            events += [
                {"type": f"{delta_type}.done"},
                {"type": "output_item.done", "output_index": index, "item": item},
            ]
        reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
        response = {
            "output": [item for item, *_ in items],
            "incomplete_details": reason and {"reason": reason},
            "usage": self.usage(reply, body, "input_tokens", "output_tokens"),
        }
        events.append({"type": "incomplete" if reason else "completed", "response": response})
        return [sse({**event, "type": f"response.{event['type']}"}, f"response.{event['type']}") for event in events]


def _version(model):
    number = re.match(r"gpt-(\d+(\.\d+)?)", model)
    return float(number[1]) if number else 0


def _prefixes(body):
    """A digest of what comes before each item, and before the reply. `instructions` go last, so they do not count."""
    found = [digest(body.get("tools"), body.get("reasoning", {}).get("effort"))]
    for item in body["input"]:
        found.append(found[-1] if item.get("type") == "reasoning" else digest(found[-1], item))
    return found


def _reasoning(tie, reply, prefix):
    summary = [{"type": "summary_text", "text": reply.thinking}]
    item = {"type": "reasoning", "id": f"rs_{tie}", "summary": summary, "encrypted_content": seal(f"rs_{tie}") + prefix}
    return item, "reasoning_summary_text", reply.thinking


def _item(block, tie, reply):
    """The item, the type of its deltas, and the text that they carry."""
    unique = secrets.token_hex(6)
    if isinstance(block, Call):
        call = {
            "call_id": block.id or f"call_{unique}",
            "name": block.name,
            "arguments": block.json,
            "status": "completed",
        }
        return {"type": "function_call", "id": f"fc_{unique}~{tie}", **call}, "function_call_arguments", block.json
    phase = "commentary" if reply.stop == "tool_use" else "final_answer"
    message = {"role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": block}]}
    return {"type": "message", "id": f"msg_{unique}~{tie}", **message}, "output_text", block


def _content(content):
    """The text and the images of what a user or a tool said, checked."""
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    for part in parts:
        fields(part, {"input_text": "type text", "input_image": "type image_url detail"}[part["type"]])
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return text, [image(part["image_url"]) for part in parts if "image_url" in part]
