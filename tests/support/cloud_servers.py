"""The strict Messages server, behind the paths, credentials and framing of Bedrock, Vertex and Foundry."""

import base64
import json
import re
import struct
import zlib
from urllib.parse import unquote

from tests.support.loopback import Refusal
from tests.support.messages_rules import INLINE_TOOLS, TOOLS_BY_REFERENCE, require
from tests.support.messages_server import MessagesServer
from tests.support.script import HttpError


class CloudServer(MessagesServer):
    """`requests` holds each body as the first-party API would have got it."""

    route = ""  # a pattern for the path, with a group for the model if it is named there
    tool_changes = TOOLS_BY_REFERENCE  # the one beta for that which the platform has

    def next_step(self, path, headers, data):
        body, route = json.loads(data), re.fullmatch(self.route, unquote(path))
        if not route:
            raise Refusal(f"No such path: {path}", 404, "not_found_error")
        if route.groups():
            require("model" not in body, "model", "Extra inputs are not permitted")
            headers["anthropic-version"] = body.pop("anthropic_version")
            body |= {"model": route[1], "stream": True}
        if betas := body.pop("anthropic_beta", None):
            headers["anthropic-beta"] = ",".join(betas)
        return super().next_step("/v1/messages", headers, json.dumps(body))

    def check(self, path, headers, body):
        for field in ("fallbacks", "cache_control"):
            require(field not in body, field, "Extra inputs are not permitted")
        known = {"fallback-credit-2026-07-01", "fine-grained-tool-streaming-2025-05-14", self.tool_changes}
        require(set(self.betas()) <= known, "anthropic-beta", "invalid beta flag")
        require('"type": "fallback"' not in json.dumps(body), "messages", "Input tag 'fallback' is unknown")
        super().check(path, headers, body)


class VertexServer(CloudServer):
    route = r"/projects/scripted/locations/global/publishers/anthropic/models/(.+):streamRawPredict"


class FoundryServer(CloudServer):
    route = r"/v1/messages"
    tool_changes = INLINE_TOOLS

    def authenticate(self, headers):
        super().authenticate({"authorization": f"Bearer {headers.get('x-api-key')}"})


class BedrockServer(CloudServer):
    route = r"/model/\w+\.anthropic\.(.+)/invoke-with-response-stream"

    def authenticate(self, headers):
        """Takes the key as a bearer token, or as the id in a signature."""
        signed = re.match(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/us-east-1/bedrock/", headers["authorization"])
        if self.key != (signed[1] if signed else headers["authorization"].removeprefix("Bearer ")):
            raise HttpError(401, message="The security token included in the request is invalid.")

    def check(self, path, headers, body):
        try:
            super().check(path, headers, body)
        except HttpError as error:
            if "prompt is too long" in error.message:
                raise HttpError(400, message="Input is too long for requested model.") from None
            raise

    def error_body(self, error):
        return {"message": error.message}

    def events(self, reply, body):
        chunks = [base64.b64encode(event.partition(b"data: ")[2].strip()) for event in super().events(reply, body)]
        return [_frame("event", "chunk", {"bytes": chunk.decode()}) for chunk in chunks]

    def error_event(self, error):
        return _frame("exception", "serviceUnavailableException", self.error_body(error))


def _frame(kind, name, payload):
    """One message of AWS's event-stream encoding."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for key, text in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))
