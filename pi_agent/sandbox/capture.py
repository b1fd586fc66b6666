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

from pi_agent.core.text import MAX_BYTES, MAX_LINES, printable

SPILL_LIMIT = 16_000_000  # of one output's start; its end is kept as well
SPILL_FOLDER_LIMIT = 256_000_000
SPILL_AGE_LIMIT = 7 * 24 * 3600
_TAIL = 1 << 17
_HEAD_SHARE = 5  # a fifth goes to the head, since errors and summaries come last
_LIVE_INTERVAL, _LIVE_BYTES = 0.05, 4096


class Capture:
    """One stretch of output. The last bytes wait in memory, and those before them pass on to the spill file."""

    def __init__(self, folder: Path, redact: Callable[[str], str] = str) -> None:
        self._folder, self._redact = folder, redact
        self._head, self._tail = b"", bytearray()
        self._size = self._spilled = 0
        self._file: Path | None = None
        self._has_gap = False
        self._failure = ""

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._tail += data
        if len(self._tail) > 2 * _TAIL:
            if self._spilled < SPILL_LIMIT:
                self._spill(keep=_TAIL)
            else:
                self._has_gap = True
                self._tail[:_TAIL] = self._tail[-_TAIL:]  # in place, since fresh memory costs more than the copy
                del self._tail[_TAIL:]

    def finish(self) -> str:
        """Clean text within the limits: all of it, or its head and tail and the path of the rest."""
        self._scrub()
        whole = len(self._tail) <= MAX_BYTES and self._tail.count(b"\n") <= MAX_LINES
        if whole and len((text := clean(self._tail.decode(errors="replace"))).encode()) <= MAX_BYTES:
            return text
        tail = _part(self._tail, MAX_BYTES - MAX_BYTES // _HEAD_SHARE, MAX_LINES - MAX_LINES // _HEAD_SHARE, last=True)
        kept = "All of it is"
        if self._has_gap:
            kept = f"The first {SPILL_LIMIT // 1_000_000} MB and the end are"
            self._tail[:0] = b"\n[output is missing here]\n"
        self._spill(keep=0)
        head = _part(self._head, MAX_BYTES // _HEAD_SHARE, MAX_LINES // _HEAD_SHARE, last=False)
        where = f"It could not be saved: {self._failure}" if self._failure else f"{kept} in {self._file}"
        return f"{head}\n[Cut here: the output has {self._size:,} bytes. {where}]\n{tail}"

    def _scrub(self) -> None:
        # Latin-1 maps bytes to text and back unchanged. A key that has only half arrived is still in the tail.
        self._tail = bytearray(self._redact(self._tail.decode("latin-1")), "latin-1")

    def _spill(self, keep: int) -> None:
        self._scrub()
        size = max(0, len(self._tail) - keep)
        data, self._tail = self._tail[:size], self._tail[size:]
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

    def __init__(self, new_capture: Callable[[], Capture], on_output: Callable[[str], None] | None) -> None:
        self._new_capture, self._on_output = new_capture, on_output
        self._capture: Capture | None = new_capture()
        self._loop = asyncio.get_running_loop()
        self._live, self._shown_at = b"", 0.0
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
        self._show()
        capture, self._capture = self._capture, None if last else self._new_capture()
        return capture.finish() if capture else ""

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.remove_reader(self._reader)
            os.close(self._reader)

    def _read(self) -> bool:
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
                self._live = (self._live + data[-_LIVE_BYTES:])[-_LIVE_BYTES:]
                self._timer = self._timer or self._loop.call_at(self._shown_at + _LIVE_INTERVAL, self._show)
        return bool(data)

    def _show(self) -> None:
        if self._timer and self._on_output:
            self._timer.cancel()
            live, self._live, self._timer, self._shown_at = self._live, b"", None, self._loop.time()
            self._on_output(clean(self._decoder.decode(live)))


def clean(text: str) -> str:
    return printable(text.replace("\r\n", "\n").replace("\r", "\n"))


def _part(data: bytes | bytearray, size: int, lines: int, *, last: bool) -> str:
    """One end of the data, cut at a line's end if it has more than one line."""
    # Cut twice, since an invalid byte grows to three when it is replaced.
    window = slice(-size, None) if last else slice(size)
    found = clean(data[window].decode(errors="replace")).encode()[window].decode(errors="ignore").split("\n")
    if len(found) > 2:
        found = found[1:][-lines:] if last else found[:-1][:lines]
    return "\n".join(found)


def _new_spill_file(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    total = 0
    for old in sorted(folder.iterdir(), reverse=True):  # names begin with the time
        with suppress(FileNotFoundError):
            total += (status := old.stat()).st_size
            if total > SPILL_FOLDER_LIMIT or status.st_mtime < time.time() - SPILL_AGE_LIMIT:
                old.unlink()
    return folder / f"{time.time_ns():x}.txt"
