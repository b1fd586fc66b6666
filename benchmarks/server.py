"""A scripted Messages endpoint that costs almost nothing: replies are encoded in advance, requests never parsed."""

import json
import secrets
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "claude-opus-5-5"
DELTA = 24  # characters
PAUSE = 0.5  # seconds


class Paced(bytes):
    """A response whose call takes PAUSE to arrive, as it would from a fast model."""


def say(text):
    return _response({"type": "text", "text": ""}, "text_delta", "text", text, "end_turn")


def call(name, /, **arguments):
    block = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": name, "input": {}}
    return _response(block, "input_json_delta", "partial_json", json.dumps(arguments), "tool_use")


def _response(block, delta_type, field, content, stop):
    # The usage stays small, so that no agent stops to compact.
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    deltas = ({"type": delta_type, field: content[at : at + DELTA]} for at in range(0, len(content), DELTA))
    events = [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": usage},
        {"type": "message_stop"},
    ]
    return _http("200 OK", "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events))


def _http(status, text):
    body = text.encode()
    return (
        f"HTTP/1.1 {status}\r\ncontent-type: text/event-stream\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
    )


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # with the usual five, a sixth connection at once would wait a second

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play([])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, script):
        """`script` yields responses. A generator may look at `last`, the request that it is about to answer."""
        self._script, self.arrivals, self.last = iter(script), [], b""

    def answer(self, body):
        if len(body) < 4000 and b'"input_schema"' not in body:  # tau asks for a title, which is no step of the work
            return say("A title")
        self.arrivals.append(time.perf_counter())
        self.last = body
        return next(self._script, None) or _http("400 Bad Request", "The script has run out of replies.")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        response = self.server.answer(self.rfile.read(int(self.headers["content-length"])))
        if isinstance(response, Paced):
            opening = response.index(b"event: content_block_delta")
            self.wfile.write(response[:opening])
            time.sleep(PAUSE)
            self.server.arrivals[-1] = time.perf_counter()  # so that the step is timed from the call's end
            response = response[opening:]
        self.wfile.write(response)
