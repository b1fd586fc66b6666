"""A stand-in for Telegram's Bot API on 127.0.0.1. It refuses what Telegram is documented to refuse.

It is not Telegram: no real server can be installed, and no test reaches one.
"""

import itertools
import json
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "123456789:stand-in-token-for-loopback-only-00"
_PARAMETERS = {
    "getUpdates": {"offset", "limit", "timeout", "allowed_updates"},
    "sendMessage": {"chat_id", "text", "link_preview_options", "reply_markup"},  # a `parse_mode` would read markup
    "sendDocument": {"chat_id", "document"},
    "sendPhoto": {"chat_id", "photo"},
    "getFile": {"file_id"},
    "answerCallbackQuery": {"callback_query_id"},
}


@dataclass
class Fault(Exception):
    status: int
    description: str = "A scripted failure"
    retry_after: int = 0


class Mistake(Fault):
    """The client's own, which fails the test."""


@dataclass
class Sent:
    text: str = ""
    buttons: dict = field(default_factory=dict)
    kind: str = "message"  # or "photo" or "document", whose name is then in `text`
    data: bytes = b""


class TelegramServer(ThreadingHTTPServer):
    """Serves inside a `with` block. A user's private chat has the user's id, and a group's id is negative."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.env = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_BASE_URL": f"http://127.0.0.1:{self.server_port}"}
        self.sent = defaultdict(list)  # by chat
        self.unconfirmed = []
        self.send_faults = deque()  # each send takes one, if there is one
        self.mistakes = []
        self.downloads = []
        self.polls = 0
        self.next_update = 1_000
        self.on_call = lambda method: None
        self.changed = threading.Condition()
        self._files = {}
        self._chats = set()
        self._read = defaultdict(int)
        self._ids = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        with self.changed:
            self.polls += 1  # ends the one that waits
            self.changed.notify_all()
        self.shutdown()
        self.server_close()

    # What users do

    def write(self, user, text=None, chat=None, **fields):
        message = {"message_id": next(self._ids), "from": _user(user), "chat": self._chat(chat or user), **fields}
        return self.deliver({"message": message if text is None else message | {"text": text}})

    def press(self, user, data, chat=None):
        message = {"message_id": 1, "chat": self._chat(chat or user)}
        self.deliver(
            {"callback_query": {"id": str(next(self._ids)), "from": _user(user), "message": message, "data": data}}
        )

    def file(self, data, **fields):
        """A file's description, for a message's `document` or `photo`."""
        id = f"file-{next(self._ids)}"
        self._files[id] = data
        return {"file_id": id, "file_size": len(data), **fields}

    def deliver(self, update):
        """An update that has its id already is delivered again."""
        with self.changed:
            update = {"update_id": self.next_update} | update
            self.unconfirmed.append(update)
            self.next_update += 1
            self.changed.notify_all()
        return update

    def read(self, chat, seconds=30):
        """The next thing that the bot sends to a chat."""
        self.wait_for(lambda: len(self.sent[chat]) > self._read[chat], seconds)
        self._read[chat] += 1
        return self.sent[chat][self._read[chat] - 1]

    def wait_for(self, condition, seconds=30):
        with self.changed:
            assert self.changed.wait_for(condition, seconds), f"It did not happen. Sent: {str(dict(self.sent))[-2000:]}"

    def _chat(self, id):
        self._chats.add(id)
        return {"id": id, "type": "private" if id > 0 else "supergroup"}

    # What the bot calls

    def answer(self, path, parameters):
        if path.startswith(f"/file/bot{TOKEN}/files/"):
            self.downloads.append(path.rpartition("/")[2])
            return self._files[self.downloads[-1]]
        if not path.startswith(f"/bot{TOKEN}/"):
            raise Fault(401, "Unauthorized")
        method = path.rpartition("/")[2]
        _require(method in _PARAMETERS and parameters.keys() <= _PARAMETERS[method], f"{method} {list(parameters)}")
        with self.changed:
            result = getattr(self, method)(**parameters)
            self.changed.notify_all()
        self.on_call(method)
        return json.dumps({"ok": True, "result": result}).encode()

    def getUpdates(self, offset=0, limit=100, timeout=0, allowed_updates=()):
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        self.polls += 1
        this_poll = self.polls
        self.changed.notify_all()
        self.changed.wait_for(lambda: self.unconfirmed or self.polls != this_poll, timeout)
        if self.polls != this_poll:
            raise Fault(409, "Conflict: terminated by other getUpdates request")
        return [update for update in self.unconfirmed if update["update_id"] >= offset][:limit]

    def sendMessage(self, chat_id, text, link_preview_options=None, reply_markup=None):
        _require(text.strip(), "message text is empty")
        _require(len(text.encode("utf-16-le")) <= 2 * 4_096, "message is too long")
        _require(link_preview_options == {"is_disabled": True}, "a preview would fetch the model's links")
        rows = reply_markup["inline_keyboard"] if reply_markup else []
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        _require(all(1 <= len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID")
        return self._store(chat_id, Sent(text, buttons))

    def sendDocument(self, chat_id, document):
        name, data = document
        _require(0 < len(data) <= 50_000_000, "the file is empty or too big")
        return self._store(int(chat_id), Sent(name, kind="document", data=data))

    def sendPhoto(self, chat_id, photo):
        name, data = photo
        if not data.startswith((b"\x89PNG", b"\xff\xd8")):
            raise Fault(400, "Bad Request: IMAGE_PROCESS_FAILED")
        return self._store(int(chat_id), Sent(name, kind="photo", data=data))

    def getFile(self, file_id):
        _require(len(self._files[file_id]) <= 20_000_000, "file is too big")
        return {"file_id": file_id, "file_path": f"files/{file_id}"}

    def answerCallbackQuery(self, callback_query_id):
        return True

    def _store(self, chat, sent):
        _require(chat in self._chats, "chat not found")
        if self.send_faults:
            raise self.send_faults.popleft()
        self.sent[chat].append(sent)
        return {"message_id": next(self._ids)}


def _user(id):
    return {"id": id, "is_bot": False, "first_name": f"User{id}"}


def _require(condition, problem):
    if not condition:
        raise Mistake(400, f"Bad Request: {problem}")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may be killed at any time
            super().handle()

    def do_GET(self):
        self._respond({})

    def do_POST(self):
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        if len(body) < size:
            return
        if self.headers.get_content_type() == "application/json":
            return self._respond(json.loads(body))
        form = message_from_bytes(
            f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode() + body, policy=policy.HTTP
        )
        parameters = {}
        for part in form.iter_parts():
            data = part.get_payload(decode=True)
            name = part.get_param("name", header="content-disposition")
            parameters[name] = (part.get_filename(), data) if part.get_filename() else data.decode()
        self._respond(parameters)

    def _respond(self, parameters):
        status = 200
        try:
            body = self.server.answer(self.path, parameters)
        except Fault as fault:
            if isinstance(fault, Mistake):
                self.server.mistakes.append(fault.description)
            status = fault.status
            answer = {"ok": False, "error_code": status, "description": fault.description}
            if fault.retry_after:
                answer["parameters"] = {"retry_after": fault.retry_after}
            body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
