"""Collects a command's output in bounded memory, and keeps what is too long to show in a file."""

import asyncio
import codecs
import fcntl
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pi_agent.config.secrets import Secrets
from pi_agent.core.progress import last_states
from pi_agent.core.text import MAX_BYTES, MAX_LINES, printable

SPILL_LIMIT = 16_000_000  # of one output's start; its end is kept as well
SPILL_FOLDER_LIMIT = 256_000_000
SPILL_AGE_LIMIT = 7 * 24 * 3600
_TAIL = 1 << 17
# Only a fifth goes to the head, since errors and summaries come last.
_HEAD_BYTES = MAX_BYTES // 5
_HEAD_LINES = MAX_LINES // 5
_LIVE_INTERVAL = 0.05
_LIVE_BYTES = 4096


class Capture:
    """One stretch of output. The last bytes wait in memory, and those before them pass on to the spill file."""

    def __init__(self, folder: Path, secrets: Secrets | None = None) -> None:
        self._folder = folder
        self._secrets = secrets
        self._head = b""
        self._tail = bytearray()
        self._size = 0
        self._spilled = 0
        self._file: Path | None = None
        self._has_gap = False
        self._failure = ""

    def add(self, data: bytes) -> None:
        """Take in more output. Past the spill file's limit, only the newest bytes are kept."""
        self._size += len(data)
        self._tail += data
        if len(self._tail) <= 2 * _TAIL:
            return
        if self._spilled >= SPILL_LIMIT:
            self._has_gap = True
            self._tail[:_TAIL] = self._tail[-_TAIL:]  # in place, since fresh memory costs more than the copy
            del self._tail[_TAIL:]
            return
        self._drop_overdrawn()
        if len(self._tail) > _TAIL:
            self._spill(keep=_TAIL)

    def hold_back(self) -> bytes:
        """Take off the end what may be the start of a secret, for the next stretch to begin with."""
        if not self._secrets:
            return b""
        self._secrets.refresh()
        end = self._tail[-4 * self._secrets.longest :].decode(errors="surrogateescape")
        held = end[len(end) - self._secrets.unfinished(end) :].encode(errors="surrogateescape")
        del self._tail[len(self._tail) - len(held) :]
        return held

    def finish(self) -> str:
        """The output as clean text within the limits: all of it, or its head and tail and the path of the rest."""
        self._drop_overdrawn()
        self._blank_secrets()
        if not self._spilled and len(self._tail) <= MAX_BYTES and self._tail.count(b"\n") <= MAX_LINES:
            text = clean(self._tail.decode(errors="replace"))
            if len(text.encode()) <= MAX_BYTES:
                return text
        return self._head_and_tail()

    def _head_and_tail(self) -> str:
        """Save all of the output to the file, and return its two ends around a note of where it is."""
        tail = _last_lines(self._tail, MAX_BYTES - _HEAD_BYTES, MAX_LINES - _HEAD_LINES)
        kept = "All of it is"
        if self._has_gap:
            kept = f"The first {SPILL_LIMIT // 1_000_000} MB and the end are"
            cut_secret = self._secrets.longest if self._secrets else 0  # the gap may have taken the start of one
            self._tail[:cut_secret] = b"\n[output is missing here]\n"
        self._spill(keep=0)
        head = _first_lines(self._head, _HEAD_BYTES, _HEAD_LINES)
        where = f"{kept} in {self._file}"
        if self._failure:
            where = f"It could not be saved: {self._failure}"
        return f"{head}\n[Cut here: the output has {self._size:,} bytes. {where}]\n{tail}"

    def _drop_overdrawn(self) -> None:
        """Keep only the last state of a progress bar."""
        if b"\r" in self._tail or b"\x1b" in self._tail:
            self._tail = bytearray(last_states(self._tail))

    def _blank_secrets(self, *, growing: bool = False) -> None:
        """While the output is `growing`, a secret that has only half arrived is left for the next time."""
        if self._secrets:
            text = self._secrets.blank(self._tail.decode(errors="surrogateescape"), growing=growing)
            self._tail = bytearray(text, "utf-8", "surrogateescape")

    def _spill(self, keep: int) -> None:
        """Move all but the last `keep` bytes from memory to the file."""
        self._blank_secrets(growing=keep > 0)
        size = max(0, len(self._tail) - keep)
        data = self._tail[:size]
        self._tail = self._tail[size:]
        self._head += data[: MAX_BYTES - len(self._head)]
        self._spilled += len(data)
        try:
            self._file = self._file or _new_spill_file(self._folder)
            with self._file.open("ab") as file:
                file.write(data)
        except OSError as error:
            self._failure = str(error.strerror)


class OutputPipe:
    """Drains a pipe until its last writer is gone, so that a process left in the background never blocks on it."""

    def __init__(self, folder: Path, secrets: Secrets, on_output: Callable[[str], None] | None) -> None:
        self._folder = folder
        self._secrets = secrets
        self._on_output = on_output
        self._capture: Capture | None = Capture(folder, secrets)
        self._loop = asyncio.get_running_loop()
        self._live = b""
        self._live_has_gap = False
        self._held = ""  # the end of the live output, which may be the start of a secret
        self._shown_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reader, self.writer = os.pipe()
        self.open = True
        os.set_blocking(self._reader, False)
        self._loop.add_reader(self._reader, self._read)

    def take(self, *, last: bool) -> str:
        """The output since the previous call. After the last one, further output is thrown away."""
        for _ in range(16):  # empties the pipe, yet ends if something keeps filling it
            if not (self.open and self._read()):
                break
        self._show(last=last)
        capture = self._capture
        if not capture:
            return ""
        if last:
            self._capture = None
        else:
            self._capture = Capture(self._folder, self._secrets)
            if self.open:
                self._capture.add(capture.hold_back())
        return capture.finish()

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.remove_reader(self._reader)
            os.close(self._reader)

    def _read(self) -> bool:
        """Read what is waiting in the pipe. Returns whether there was anything."""
        try:
            data = os.read(self._reader, _TAIL)
        except BlockingIOError:
            return False
        if not data:
            self.close()
        elif sys.platform == "linux" and len(data) == 65536:  # a flood, which a wider pipe carries in fewer turns
            with suppress(OSError):
                fcntl.fcntl(self._reader, fcntl.F_SETPIPE_SZ, 1 << 20)
        if self._capture and data:
            self._capture.add(data)
            if self._on_output:
                self._show_soon(data)
        return bool(data)

    def _show_soon(self, data: bytes) -> None:
        """Keep the newest output for the next update of the live view."""
        room = _LIVE_BYTES + self._secrets.longest
        if len(self._live) + len(data) > room:
            self._live_has_gap = True
        self._live = (self._live + data[-room:])[-room:]
        if not self._timer:
            self._timer = self._loop.call_at(self._shown_at + _LIVE_INTERVAL, self._show)

    def _show(self, *, last: bool = False) -> None:
        """Pass the live output to `on_output`, with its secrets blanked."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not (self._on_output and (self._live or self._held)):
            return
        self._shown_at = self._loop.time()
        self._secrets.refresh()
        text = self._held + clean(self._decoder.decode(self._live))
        if self._live_has_gap:  # which may have taken the start of a secret
            text = self._secrets.blank_known(text[len(self._held) :])[self._secrets.longest :]
        self._live = b""
        self._live_has_gap = False
        shown = len(text)
        if not last:
            shown -= self._secrets.unfinished(text)
        self._held = text[shown:]
        if shown:
            self._on_output(self._secrets.blank_known(text[:shown]))


def clean(text: str) -> str:
    """The text with plain line ends, and without control characters."""
    return printable(text.replace("\r\n", "\n").replace("\r", "\n"))


def _first_lines(data: bytes, size: int, count: int) -> str:
    """The start of the data, cut at a line's end if it has several lines."""
    lines = _lines_within(data, slice(size))
    if len(lines) > 2:
        lines = lines[:-1][:count]
    return "\n".join(lines)


def _last_lines(data: bytearray, size: int, count: int) -> str:
    """The end of the data, cut at a line's start if it has several lines."""
    lines = _lines_within(data, slice(-size, None))
    if len(lines) > 2:
        lines = lines[1:][-count:]
    return "\n".join(lines)


def _lines_within(data: bytes | bytearray, window: slice) -> list[str]:
    text = clean(data[window].decode(errors="replace"))
    # Cut again, since an invalid byte grows to three when it is replaced.
    return text.encode()[window].decode(errors="ignore").split("\n")


def _new_spill_file(folder: Path) -> Path:
    """The path for a new file, after deleting those that are too old or too many."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    total = 0
    for old in sorted(folder.iterdir(), reverse=True):  # names begin with the time
        with suppress(FileNotFoundError):
            status = old.stat()
            total += status.st_size
            if total > SPILL_FOLDER_LIMIT or status.st_mtime < time.time() - SPILL_AGE_LIMIT:
                old.unlink()
    return folder / f"{time.time_ns():x}.txt"
