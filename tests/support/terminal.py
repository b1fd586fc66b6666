"""Runs the real command in a pty, and shows what a terminal would."""

import re
import time
from contextlib import suppress

import pexpect
import pyte
import pytest

from tests.support.command import EXECUTABLE

ENTER, ESC, TAB, UP, DOWN = "\r", "\x1b", "\t", "\x1b[A", "\x1b[B"
ALT_ENTER = ESC + ENTER


def ctrl(letter):
    return chr(ord(letter) & 31)


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.fixture
def terminal(project, env):
    """Starts the command with these arguments. It is ended with the test."""
    started, base = [], env

    def start(*arguments, env=None, cwd=project, **size):
        started.append(Terminal(arguments, cwd, base | (env or {}), **size))
        return started[-1]

    yield start
    for item in started:
        item.close()


class _Screen(pyte.HistoryScreen):
    """Leaves out the support for paging, which makes every character several times as costly."""

    __getattribute__ = object.__getattribute__


class Terminal:
    """`raw` is all that the command wrote. In `env`, a value of None takes a variable out."""

    def __init__(self, arguments, cwd, env, rows=30, columns=100):
        env = {name: str(value) for name, value in {"TERM": "xterm-256color", **env}.items() if value is not None}
        self.screen = _Screen(columns, rows, history=100_000)
        self.raw = ""
        self._ended = False
        self._lines = None  # until the screen changes
        self._stream = pyte.Stream(self.screen)
        options = {"encoding": "utf-8", "dimensions": (rows, columns), "cwd": cwd, "env": env}
        self.process = pexpect.spawn(str(EXECUTABLE), list(map(str, arguments)), **options)
        self.process.delaybeforesend = None
        self.process.ptyproc.delayafterclose = 0.01

    @property
    def rows(self):
        """The cells of the scrollback, then those of the screen."""
        return [*self.screen.history.top, *(self.screen.buffer[row] for row in range(self.screen.lines))]

    @property
    def lines(self):
        if self._lines is None:
            self._lines = ["".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip() for row in self.rows]
        return list(self._lines)

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def editor(self):
        """From the last prompt sign down to the cursor's row."""
        lines = self.lines[: len(self.screen.history.top) + self.screen.cursor.y + 1]
        start = max((index for index, line in enumerate(lines) if line.startswith("›")), default=0)
        return "\n".join(line[2:] for line in lines[start:])

    def cell(self, text):
        """The first cell of the last place where the text stands, with its colours."""
        row, line = [pair for pair in zip(self.rows, self.lines, strict=True) if text in pair[1]][-1]
        return row[line.index(text)]

    def send(self, *keys):
        for key in keys:
            self.process.send(key)

    def enter(self, text, *expected):
        self.send(text, ENTER)
        self.expect(*expected)

    def answer(self, question, *keys):
        """Read a question, as a person would, and then press keys."""
        self.expect(question, "Esc dismisses")
        self.pause(0.5)
        self.send(*keys)

    def expect(self, *texts):
        self.until(lambda: all(text in self.text for text in texts), texts)

    def idle(self):
        self.until(lambda: "% context" in self.text and "Esc interrupts" not in self.text, "an idle editor")

    def until(self, condition, what="the condition", seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert not self._ended and time.monotonic() < deadline, f"Waited in vain for {what}:\n{self.text[-4000:]}"
            self._read()

    def pause(self, seconds):
        deadline = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > deadline)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        self._lines = None
        self.process.setwinsize(rows, columns)

    def wait(self):
        """The exit code."""
        self.until(lambda: self._ended, "the exit")
        assert "Traceback (most recent call last)" not in self.raw, self.text
        return self.process.wait()

    def close(self):
        self.process.close(force=True)

    def _read(self):
        """A frame is read whole, as a terminal shows it."""
        try:
            with suppress(pexpect.TIMEOUT):
                self._feed(0.03)
                while self.raw.rfind("\x1b[?2026h") > self.raw.rfind("\x1b[?2026l"):
                    self._feed(5)
        except pexpect.EOF:
            self._ended = True

    def _feed(self, timeout):
        data = self.process.read_nonblocking(65536, timeout)
        self.raw += data
        self._lines = None
        self._stream.feed(re.sub(r"\x1b\[[?>][\d;]*m", "", data))  # vim sends these, and pyte fails on them
