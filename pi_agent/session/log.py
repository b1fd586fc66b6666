"""The file under a session: private, locked by its one writer, and only ever appended to."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Self

import msgspec

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import drafted, locked
from pi_agent.session.entries import VERSION, Header, Line

Flaw = Literal["torn", "damaged"]
_decode_line = msgspec.json.Decoder(Line).decode


class SessionBusy(AgentError):
    """Another process has the session open for writing."""


def is_session_file(path: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return b'"pi-agent-session"' in file.read(40)
    except OSError:
        return False


def parse_header(line: bytes, path: Path | str) -> Header:
    """Read a session's first line. Raises AgentError if it is no header, or is from a newer release."""
    line = line.removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(line).get("version") if b'"pi-agent-session"' in line else None
        if isinstance(version, int) and version > VERSION:
            raise AgentError(f"{path} has session format {version}, from a newer pi-agent. Upgrade to open it.")
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError, AttributeError, RecursionError):
        hint = " If Pi wrote it, use `pi-agent sessions import`." if b'"session"' in line[:200] else ""
        raise AgentError(f"{path} is not a pi-agent session: its first line is no session header.{hint}") from None


def read_log(path: Path) -> tuple[Header, Iterator[tuple[int, Line | Flaw]]]:
    """The header, then the numbered lines."""
    with path.open("rb") as file:
        header = parse_header(file.readline(100_000), path)
        start = file.tell()
    return header, _read_lines(path, start)


def _read_lines(path: Path, start: int) -> Iterator[tuple[int, Line | Flaw]]:
    """Each line with its number. One that is no JSON is "torn", and one of the wrong shape is "damaged"."""
    with path.open("rb") as file:
        file.seek(start)
        for number, raw in enumerate(file, 2):
            try:
                yield number, _decode_line(raw)
            except msgspec.ValidationError as error:
                newer = re.match(r"Invalid value ('.*') - at `.*\.type`", str(error))
                if newer:
                    raise AgentError(
                        f"{path}, line {number}: the type {newer[1]} is from a newer pi-agent. Upgrade to open it."
                    ) from None
                # Any start of a line of ours has the right shape, so no crash can have caused this.
                yield number, "damaged"
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if raw.strip():
                    yield number, "torn"


class LogWriter:
    """Appends to a session's file. It holds the lock, which the system releases however the process ends."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        flags = os.O_RDWR | os.O_APPEND
        if create:
            flags |= os.O_CREAT | os.O_EXCL
        self._fd = os.open(path, flags, 0o600)
        self._held = ExitStack()
        self._held.callback(os.close, self._fd)
        try:
            self._held.enter_context(locked(path, wait=False))
        except BlockingIOError:
            self.close()
            raise SessionBusy(f"{path} is open in another process. Add --fork to continue in a copy.") from None
        size = os.fstat(self._fd).st_size
        self._torn = size > 0 and os.pread(self._fd, 1, size - 1) != b"\n"

    @classmethod
    def create(cls, path: Path, data: bytes) -> Self:
        """Make a new file. It gets its name only when it is whole, so no kill or full disk leaves half a header."""
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as on_failure:
            with drafted(path) as draft:
                writer = cls(draft, create=True)
                on_failure.callback(writer.close)
                writer._path = path
                writer.write(data)
            on_failure.pop_all()
        return writer

    def write(self, data: bytes) -> None:
        """Hand whole lines to the system at once, so that they outlive a kill."""
        if self._torn:
            data = b"\n" + data
        remaining = memoryview(data)
        self._torn = True
        with self._saving():
            while remaining:
                remaining = remaining[os.write(self._fd, remaining) :]
        self._torn = False

    def sync(self) -> None:
        """Make what was written outlive a power cut too."""
        with self._saving():
            os.fsync(self._fd)

    def close(self) -> None:
        self._held.close()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AgentError(f"The session cannot be saved to {self._path}: {explain(error)}.") from None
