"""Works pi-agent through each of its five interfaces, from outside, as its user would.

Every driver is opened with `with driver.open()`, and has `new_session` and `send`. `send` waits until the work is over,
and returns what the user was shown. A driver has `paste`, `resume` or `ask_for_json` only if its interface offers that.
"""

import base64
import json
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect

from benchmarks.channels import CHATS, serving
from benchmarks.terminal import terminal_of
from benchmarks.trial import Failed, check

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Driver:
    name: str

    def __init__(self, trial):
        self.trial = trial

    def attach(self, text, file):
        """Send a prompt with a file of the project."""
        return self.send(f"@{file.name} {text}")


class Command(Driver):
    """Each prompt is a process of its own, so each figure includes start-up."""

    name = "Command"

    @contextmanager
    def open(self):
        self.new_session()
        yield self

    def new_session(self):
        self._session_flags = []

    def resume(self, session):
        self._session_flags = ["--session", session]

    def send(self, text):
        return self._prompt(text)

    def paste(self, text):
        return self._prompt("-", stdin=text)

    def ask_for_json(self, text, schema_file):
        return self._prompt("--output-schema", str(schema_file), text)

    def _prompt(self, *arguments, stdin=""):
        trial = self.trial
        command = [*trial.agent.command, *self._session_flags, "-p", *arguments]
        options = {"cwd": trial.project, "env": trial.env, "timeout": trial.timeout}
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
        check(result.returncode == 0, f"exit {result.returncode}: {result.stderr[-300:]}")
        self._session_flags = ["-c"]
        return result.stdout


class Terminal(Driver):
    name = "Terminal"

    @contextmanager
    def open(self):
        with terminal_of(self.trial) as self._terminal:
            yield self
            self._terminal.send("/quit\r")
            self._terminal.expect(pexpect.EOF)

    def new_session(self):
        self.send("/new")

    def resume(self, session):
        self.send(f"/resume {session}")

    def send(self, text):
        return self.finish(f"{text}\r")

    def paste(self, text):
        return self.send(f"\x1b[200~{text}\x1b[201~")

    def finish(self, keys=""):
        """Press keys, and wait until all work is over. A queued `/name` tells when, as it must wait its turn."""
        return self.press(f"{keys}/name\x1b\r", until="Give a name")

    def press(self, keys, until):
        """Press keys, and wait for a text. Returns what was drawn, without its colours."""
        # A long paste fills the terminal's buffers both ways, so it must be read from while it is written to.
        threading.Thread(target=self._terminal.send, args=[keys], daemon=True).start()
        deadline = time.monotonic() + self.trial.timeout
        pieces = [""]
        while until not in _plain(pieces[-2:]):
            check(time.monotonic() < deadline, f"{until!r} was never drawn, but {_plain(pieces)[-300:]!r}")
            try:
                pieces.append(self._terminal.read_nonblocking(65536, self.trial.timeout))
            except (pexpect.EOF, pexpect.TIMEOUT):
                raise Failed(f"{until!r} was never drawn, after {''.join(pieces)[-300:]!r}") from None
        return _plain(pieces)


def _plain(pieces):
    """A terminal's output as text. A frame steps over a space that is on the screen already."""
    return _ESCAPE_SEQUENCE.sub("", "".join(pieces).replace("\x1b[C", " "))


class _JsonLines(Driver):
    """For a process that reads and writes one JSON value on each line."""

    @contextmanager
    def _running(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.trial.project, env=self.trial.env, **pipes) as self._process:
            yield

    def _write(self, value):
        print(json.dumps(value), file=self._process.stdin, flush=True)

    def _read(self):
        line = self._process.stdout.readline()
        check(line, "the process ended")
        return json.loads(line)


class PythonApi(_JsonLines):
    """The API runs in `api_program.py`, so that it shares no process with the scripted model."""

    name = "Python API"

    @contextmanager
    def open(self):
        with self._running(self.trial.agent.python, "-P", Path(__file__).with_name("api_program.py")):
            yield self

    def new_session(self):
        self._ask(action="new_session")

    def resume(self, session):
        self._ask(action="resume", session=session)

    def send(self, text):
        return self._ask(action="prompt", text=text)

    paste = send

    def ask_for_json(self, text, schema_file):
        return self._ask(action="prompt", text=text, schema=str(schema_file))

    def _ask(self, **request):
        self._write(request)
        return self._read()


class Acp(_JsonLines):
    name = "ACP"

    @contextmanager
    def open(self):
        self._place = {"cwd": str(self.trial.project), "mcpServers": []}
        with self._running(*self.trial.agent.command, "acp"):
            self._request("initialize", protocolVersion=1)
            self._session = self._request("session/new", **self._place)["sessionId"]
            yield self

    def new_session(self):
        self._request("session/close", sessionId=self._session)
        self._session = self._request("session/new", **self._place)["sessionId"]

    def resume(self, session):
        self._request("session/close", sessionId=self._session)
        self._request("session/load", sessionId=session, **self._place)
        self._session = session

    def send(self, text, *blocks):
        self._request("session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": text}, *blocks])
        chunks = [update for update in self._updates if update["sessionUpdate"] == "agent_message_chunk"]
        return "".join(chunk["content"]["text"] for chunk in chunks)

    paste = send

    def attach(self, text, file):
        if file.suffix == ".jpg":
            data = base64.b64encode(file.read_bytes()).decode()
            return self.send(text, {"type": "image", "mimeType": "image/jpeg", "data": data})
        return self.send(text, {"type": "resource", "resource": {"uri": file.as_uri(), "text": file.read_text()}})

    def _request(self, method, **parameters):
        self._write({"jsonrpc": "2.0", "id": method, "method": method, "params": parameters})
        self._updates = []
        while True:
            message = self._read()
            if message.get("method") != "session/update":
                check("result" in message, f"{method} got {str(message)[:300]}")
                return message["result"]
            self._updates.append(message["params"]["update"])


class Chat(Driver):
    """`pi-agent serve` with the Telegram skill, against the tests' stand-in."""

    name = "Chat"
    _USER = CHATS[0]

    @contextmanager
    def open(self):
        with serving(self.trial) as (self._telegram, _):
            yield self

    def new_session(self):
        self.send("/new")

    def send(self, text):
        self._telegram.write(self._USER, text)
        return self._answer()

    def attach(self, text, file):
        document = self._telegram.file(file.read_bytes(), file_name=file.name)
        self._telegram.write(self._USER, caption=text, document=document)
        return self._answer()

    def _answer(self):
        """All the parts of an answer. A chat's messages keep their order, so that of a `/name` comes after the last."""
        parts = [self._read()]
        self._telegram.write(self._USER, "/name")
        while not parts[-1].startswith("Give a name"):
            parts.append(self._read())
        return "\n".join(parts[:-1])

    def _read(self):
        return self._telegram.read(self._USER, self.trial.timeout).text


DRIVERS = [Command, Terminal, PythonApi, Acp, Chat]
