"""What the two strict OpenAI servers share. Their rules come from the SDK's types and the docs, not a live service."""

import json
import re

from tests.support.loopback import LoopbackServer, Refusal, sse
from tests.support.messages_prompt import CHARS_PER_TOKEN, digest
from tests.support.messages_rules import require
from tests.support.script import HttpError

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_IMAGE_URL = r"data:(image/(?:png|jpeg|gif|webp));base64,([A-Za-z0-9+/=]+)"


class OpenAIServer(LoopbackServer):
    """Offers the views of a request that MessagesServer does. `Reply.usage` is named as in the Messages API."""

    route = ""
    too_long = ("context_length_exceeded", "Your input exceeds the context window of this model.")

    def __init__(self):
        super().__init__()
        self.context_limit = None  # in tokens

    def tool_names(self, i=-1):
        return list(self.tools(i))

    def check(self, path, headers, body):
        if not path.endswith(self.route):
            raise Refusal(f"No such path: {path}", 404, "not_found_error")
        require(headers.get("content-type") == "application/json", "content-type", "must be application/json")
        require(not re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False)), "body", "has a lone surrogate")
        require(body.get("tools") != [], "tools", "empty array. Expected an array with minimum length 1")
        self.validate(body)
        names = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
        require(len(set(names)) == len(names), "tools", "names must be unique")
        for name, tool in self.tools().items():
            require(NAME.fullmatch(name), "tools", f"a name must match {NAME.pattern}")
            require(tool["parameters"].get("type") == "object", name, "schema must be of type object")
        if self.context_limit and size(body) > self.context_limit:
            raise HttpError(400, *self.too_long)

    def check_call(self, call_id, name, arguments):
        valid_id = call_id in self.issued_ids or NAME.fullmatch(call_id)
        require(valid_id and NAME.fullmatch(name), name, "invalid call id or name")
        require(isinstance(json.loads(arguments), dict), name, "arguments must be a JSON object, in a string")

    def error_body(self, error):
        return {"error": {"message": error.message, "type": error.type, "param": None, "code": None}}

    def error_event(self, error):
        return sse({"error": {"message": error.message, "type": error.type}})

    def usage(self, reply, body, prompt_key, output_key):
        counts = {"input_tokens": size(body), "output_tokens": 10, "cache_read_input_tokens": 0, **reply.usage}
        cached, output = counts["cache_read_input_tokens"], counts["output_tokens"]
        prompt = counts["input_tokens"] + cached
        details = {f"{prompt_key}_details": {"cached_tokens": cached}}
        return {prompt_key: prompt, output_key: output, "total_tokens": prompt + output, **details}


def size(body):
    return len(re.sub(_IMAGE_URL, "", json.dumps(body))) // CHARS_PER_TOKEN


def fields(item, required, optional=""):
    given, needed = set(item), set(required.split())
    require(needed <= given, item, f"Missing required parameter: {sorted(needed - given)}")
    require(given <= needed | set(optional.split()), item, "Unknown parameter")


def image(url):
    found = re.fullmatch(_IMAGE_URL, url)
    require(found, "image_url", "Expected a base64-encoded data URL with an image MIME type")
    return {"type": "base64", "media_type": found[1], "data": found[2]}


def seal(*signed):
    """A signature that any later server can check."""
    return f"sealed-{digest(*signed)}"
