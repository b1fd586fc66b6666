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
    pass


def is_session_file(path: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return b'"pi-agent-session"' in file.read(40)
    except OSError:
        return False


def parse_header(line: bytes, path: Path | str) -> Header:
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
    with path.open("rb") as file:
        file.seek(start)
        for number, raw in enumerate(file, 2):
            try:
                yield number, _decode_line(raw)
            except msgspec.ValidationError as error:
                if newer := re.match(r"Invalid value ('.*') - at `.*\.type`", str(error)):
                    raise AgentError(
                        f"{path}, line {number}: the type {newer[1]} is from a newer pi-agent. Upgrade to open it."
                    ) from None
                # Any start of a line of ours has the right shape, so no crash can have caused this.
                yield number, "damaged"
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if raw.strip():
                    yield number, "torn"


class LogWriter:
    """Holds the lock, which the system releases when the process ends, however it ends."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_APPEND | (os.O_CREAT | os.O_EXCL if create else 0), 0o600)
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
        """The file gets its name only when it is whole, so neither a kill nor a full disk leaves half a header."""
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
        remaining = memoryview(b"\n" + data if self._torn else data)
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
