"""A session's record, beside its checkpoints, of when its tools ran and what others changed meanwhile."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked
from pi_agent.session.checkpoints.repositories import content_of

VERSION = 1
OPEN = 2**63 - 1  # the end of a span that has not ended

# Who changed a path, if it was not plainly this session. With "maybe deleted", a restore brings the file back.
Verdict = Literal["other", "unclear", "maybe deleted"]


class _Header(msgspec.Struct, tag="journal"):
    version: int


class Span(msgspec.Struct, tag="span", omit_defaults=True):
    """A time in which the session could change files. It is written when it begins, and again when it ends.

    A "command" may change any path, a "write" changes only `path`, and "background" is a process that was left running.
    """

    kind: Literal["command", "write", "background"]
    start: int
    end: int = OPEN
    path: bytes = b""


class Taken(msgspec.Struct, tag="taken", omit_defaults=True):
    """A checkpoint, with what others had changed since the one before, and the `blobs` that those paths then held."""

    tree: str
    time: int
    verdicts: list[tuple[bytes, Verdict]] = []
    blobs: list[bytes] = []


class Noticed(msgspec.Struct, tag="noticed"):
    """Someone else had changed a file that a tool then went on to change."""

    path: bytes
    verdict: Verdict


class Pinned(msgspec.Struct, tag="pinned"):
    """A file that checkpoints left out until a file tool replaced it. `tree` holds it as the tool found it.

    `file` is its absolute path.
    """

    path: bytes
    tree: str
    file: bytes = b""


class Derived(msgspec.Struct, tag="derived"):
    """An attempt made `tree` from the checkpoint `base`, in a copy. The project itself was never in that state."""

    tree: str
    base: str


Event = Span | Taken | Noticed | Pinned | Derived
_DECODER: msgspec.json.Decoder[_Header | Event] = msgspec.json.Decoder(_Header | Event)


class Journal:
    """An open journal. Its file is locked, which tells other agents that its open spans are still running."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.events = read_events(path)
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_SH)
        self._write(_Header(VERSION))
        for span in _spans(self.events):
            if span.end == OPEN:  # the agent was killed, and nobody knows when
                self.add(Span("background", span.start, self.now()))

    def now(self) -> int:
        """The time by the clock that stamps files, which can lag behind the system's.

        Where the kernel can, it gives a finer stamp to a file whose stamp was just read. Hence the second round.
        """
        for _ in range(2):
            os.utime(self._file)
            stamp = os.fstat(self._file).st_ctime_ns
        return stamp

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._write(event)

    def begin(self, kind: Literal["command", "write", "background"], path: bytes = b"") -> Span:
        span = Span(kind, self.now(), path=path)
        self.add(span)
        return span

    def end(self, span: Span) -> None:
        if span.end == OPEN and self._file >= 0:
            span.end = self.now()
            self._write(span)

    def close(self) -> None:
        for span in _spans(self.events):
            self.end(span)
        os.close(self._file)
        self._file = -1

    @property
    def last(self) -> Taken | None:
        return next((event for event in reversed(self.events) if isinstance(event, Taken)), None)

    @property
    def pinned(self) -> set[bytes]:
        return {event.path for event in self.events if isinstance(event, Pinned)}

    def forget_moved_pins(self, project: Path) -> None:
        """Forget the pinned files outside the project if it has moved, as their paths may now name other files."""

        def has_moved(pin: Pinned) -> bool:
            now = os.path.normpath(os.path.join(bytes(project), pin.path))
            return pin.path.startswith(b"../") and pin.file not in (b"", now)

        self.events = [event for event in self.events if not (isinstance(event, Pinned) and has_moved(event))]

    def since(self, tree: str) -> list[Event]:
        return since(self.events, tree)

    def own_spans(self, since: int) -> list[Span]:
        return [span for span in _spans(self.events) if span.end >= since]

    def others_spans(self, since: int) -> list[Span]:
        """The spans of the other sessions that work in this folder."""
        found = []
        for path in self.path.parent.iterdir():
            with suppress(OSError, AgentError):
                if path != self.path:
                    found += _spans_of_another(path, since)
        return [span for span in found if span.end >= since]

    def _write(self, event: _Header | Event) -> None:
        with suppress(OSError):  # on a full disk this process still knows, and a later one keeps the files in doubt
            os.write(self._file, b"\n" + msgspec.json.encode(event))


def since(events: list[Event], tree: str) -> list[Event]:
    """All that came after the files were last seen as in this checkpoint."""
    for index in reversed(range(len(events))):
        event = events[index]
        if isinstance(event, Taken) and event.tree == tree:
            return events[index + 1 :]
        if isinstance(event, Derived) and event.tree == tree:
            return since(events[:index], event.base) + events[index + 1 :]
    return events


def _spans(events: list[Event]) -> list[Span]:
    """Each span once, as it was last written."""
    return list({(event.start, event.path): event for event in events if isinstance(event, Span)}.values())


def _spans_of_another(journal: Path, since: int) -> list[Span]:
    """Another session's spans. If its agent has gone, none lasts beyond the journal's last write."""
    written = journal.stat().st_ctime_ns
    if _is_locked(journal):
        return _spans(read_events(journal))
    if written < since:
        return []
    spans = _spans(read_events(journal))
    for span in spans:
        span.end = min(span.end, written)
    return spans


def read_events(path: Path) -> list[Event]:
    """The events in a journal's file. Raises AgentError if it is from a newer release."""
    events = []
    for line in content_of(path).split(b"\n"):
        with suppress(msgspec.DecodeError):  # a crash can tear a line
            event = _DECODER.decode(line)
            if not isinstance(event, _Header):
                events.append(event)
            elif event.version > VERSION:
                raise AgentError(f"{path} is from a newer release of pi-agent.")
    return events


def _is_locked(path: Path) -> bool:
    try:
        with locked(path, wait=False):
            pass
    except BlockingIOError:
        return True
    return False
