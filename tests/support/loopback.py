"""An HTTP server on 127.0.0.1 that plays a script and records what it is sent. Subclasses add a wire protocol."""

import json
import socket
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.script import BrokenStream, Call, Cut, Hangup, HttpError, Reply, Stall, StreamError

KEY = "scripted-key-for-loopback-only"


class Refusal(HttpError):
    """A request that the real API would refuse, and that the client should therefore never have sent."""

    def __init__(self, message, status=400, type="invalid_request_error"):
        super().__init__(status, type, message)

    def __str__(self):
        return self.message


def sse(data, event=None):
    """One server-sent event."""
    return ((f"event: {event}\n" if event else "") + f"data: {json.dumps(data)}\n\n").encode()


class LoopbackServer:
    """Serves inside a `with` block."""

    def __init__(self):
        self.key = KEY  # None accepts any key, or none
        self.default = HttpError(400, "invalid_request_error", "The script has run out of replies.")
        self.steps = deque()
        self.requests, self.headers, self.paths = (
            [],
            [],
            [],
        )  # of every POST, answered or not; header names in lower case
        self.rejected = []  # the message of each Refusal
        self.issued_ids = set()  # of the calls in its replies. A server takes back its own, whatever their form.
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        with suppress(OSError):  # on Linux, this ends the server's poll at once
            self._http.socket.shutdown(socket.SHUT_RDWR)
        self._http.shutdown()
        self._http.server_close()

    def script(self, *steps):
        """Queue steps (see script.py). Each request that passes the checks takes one."""
        self.steps.extend(steps)

    def wait_for_requests(self, count, timeout=60):
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= count, timeout)
        assert arrived, f"Only {len(self.requests)} of {count} requests arrived."

    # What a protocol defines.

    def check(self, path, headers, body):
        """Raise a Refusal for the client's mistake, or an HttpError for a condition that the test set up."""
        raise NotImplementedError

    def events(self, reply, body):
        """The reply as a list of encoded server-sent events."""
        raise NotImplementedError

    def whole(self, reply, body):
        """The reply as JSON data, for a request that does not stream."""
        raise Refusal("This server only streams.")

    def error_body(self, error):
        """An HttpError or a StreamError as JSON data."""
        raise NotImplementedError

    def error_event(self, error):
        return sse(self.error_body(error), "error")

    def get(self, path):
        """JSON data for a GET."""
        raise HttpError(404, "not_found_error", f"No such path: {path}")

    # What every protocol shares.

    def authenticate(self, headers):
        if self.key is not None and headers.get("authorization") != f"Bearer {self.key}":
            raise HttpError(401, "authentication_error", "Invalid API key.")

    def next_step(self, path, headers, data):
        try:
            body = json.loads(data)
        except ValueError as error:
            raise Refusal(f"The request body is not valid JSON: {error}") from None
        with self._changed:
            self.paths.append(path)
            self.headers.append(headers)
            self.requests.append(body)
            self._changed.notify_all()
            self.authenticate(headers)
            self.check(path, headers, body)
            step = self.steps.popleft() if self.steps else self.default
        while callable(step):
            step = step(body)
        self.issued_ids |= {block.id for block in Reply.of(step).blocks if isinstance(block, Call)}
        return step, body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may leave at any time
            super().handle()

    def do_GET(self):
        self._answer(self._get)

    def do_POST(self):
        self._answer(self._post)

    def _answer(self, respond):
        server = self.server.owner
        try:
            respond(server, self.path.partition("?")[0], {name.lower(): text for name, text in self.headers.items()})
        except ConnectionError:
            raise
        except Exception as caught:
            # Anything else is a malformed request or a failing script function, and must fail the test too.
            error = caught if isinstance(caught, HttpError) else Refusal(traceback.format_exc())
            if isinstance(error, Refusal):
                server.rejected.append(error.message)
            self._send_json(error.status, server.error_body(error), error.headers)

    def _get(self, server, path, headers):
        server.authenticate(headers)
        self._send_json(200, server.get(path))

    def _post(self, server, path, headers):
        size = int(headers["content-length"])
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionAbortedError
        step, body = server.next_step(path, headers, data)
        if isinstance(step, HttpError):
            raise step
        if isinstance(step, Hangup):
            self.close_connection = True
        elif isinstance(step, bytes):
            self._stream([step, b""])
        elif isinstance(step, BrokenStream):
            self._stream_broken(server, step, body)
        elif body.get("stream"):
            reply = Reply.of(step)
            self._stream([*server.events(reply, body), b""], reply.delay)
        else:
            self._send_json(200, server.whole(Reply.of(step), body))

    def _stream_broken(self, server, fault, body):
        reply = Reply.of(fault.reply)
        events = server.events(reply, body)[: fault.after]
        if isinstance(fault, StreamError):
            events.append(server.error_event(fault))
        self.close_connection = isinstance(fault, Cut | Stall)
        self._stream(events if self.close_connection else [*events, b""], reply.delay)
        if isinstance(fault, Stall):
            server.stopping.wait(fault.seconds)

    def _stream(self, chunks, delay=0.0):
        """An empty chunk ends the response."""
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        framed = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks]
        for data in framed if delay else [b"".join(framed)]:
            time.sleep(delay)
            self.wfile.write(data)

    def _send_json(self, status, data, headers=None):
        encoded = json.dumps(data).encode()
        self._begin(status, {"content-type": "application/json", "content-length": len(encoded), **(headers or {})})
        self.wfile.write(encoded)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"request-id": "req_scripted", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
