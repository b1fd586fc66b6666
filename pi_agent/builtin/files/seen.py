"""What each session has seen of each file, so that `write` does not replace a change that the model never saw.

Only hashes are kept, never content. They are stored in the cache, so that they last when a session is resumed.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import msgspec

from pi_agent.builtin.files.reading import MAX_EDITABLE, content_of
from pi_agent.config.paths import Paths
from pi_agent.config.record_names import key_for
from pi_agent.core.errors import AgentError
from pi_agent.core.files import write_atomically

VERSION = 1
_REMEMBERED_VERSIONS = 100
_SESSIONS_IN_MEMORY = 16
_LAYOUT = b" \t\r\n'\",;()"  # what a formatter adds and removes
_WORD = re.compile(rb"\w+")


class SeenFile(msgspec.Struct):
    """One file, as one session believes it to be."""

    path: bytes
    version: int = VERSION
    digests: list[bytes] = []  # of each content that it knew, the newest last; an undo may bring any of them back
    lines: list[int] = []
    without_layout: bytes = b""
    whole: bool = False  # whether it has seen every line
    reading: bytes = b""  # the digest of the content that it is paging through
    next_line: int = 1

    def knows(self, data: bytes) -> bool:
        return _digest(data) in self.digests

    def learn(self, data: bytes) -> None:
        digest = _digest(data)
        if self.digests[-1:] != [digest]:
            self.digests = [*self.digests, digest][-_REMEMBERED_VERSIONS:]
            self.lines = _line_hashes(data)
            self.without_layout = _digest(data.translate(None, _LAYOUT))

    def new_lines(self, data: bytes) -> list[tuple[int, bytes]]:
        """The lines of this content that the session has not seen, with their numbers."""
        known = Counter(self.lines)
        found = []
        for number, line in enumerate(data.splitlines(), 1):
            known[crc32(line)] -= 1
            if known[crc32(line)] < 0:
                found.append((number, line))
        return found

    def gone_lines(self, data: bytes) -> Counter[int]:
        """The hashes of the lines that the session saw, and that this content lacks."""
        return Counter(self.lines) - Counter(_line_hashes(data))


class SeenFiles:
    """The files that each session has read or written. With `stored` off, nothing outlasts the process."""

    def __init__(self, paths: Paths, *, stored: bool = True) -> None:
        self._paths = paths
        self._stored = stored
        self._sessions: dict[str, dict[bytes, SeenFile]] = {}

    def get(self, session: str, path: Path) -> SeenFile | None:
        return self._files(session).get(bytes(path))

    def note_read(self, session: str, path: Path, data: bytes, first_line: int, next_line: int | None) -> None:
        """Note one page. A file that has changed is known again only once it has been read from start to end."""
        is_last = next_line is None or next_line > len(data.splitlines())
        with self._updating(session, path) as file:
            if file.reading != _digest(data):
                file.reading = _digest(data)
                file.next_line = 1
            follows_on = first_line <= file.next_line
            if follows_on and is_last:
                file.whole = True
                file.learn(data)
            elif not file.digests:
                file.learn(data)
            if follows_on and next_line:
                file.next_line = max(file.next_line, next_line)

    def note_write(self, session: str, path: Path, data: bytes) -> None:
        with self._updating(session, path) as file:
            file.whole = True
            file.learn(data)

    def note_edit(self, session: str, path: Path, before: bytes, after: bytes) -> None:
        """Note an edit. What others have changed in the file stays unseen, as an edit does not show it."""
        with self._updating(session, path) as file:
            if not file.digests or file.knows(before):
                file.learn(after)
                return
            lines = Counter(file.lines)
            lines.update(_line_hashes(after))
            lines.subtract(_line_hashes(before))
            file.lines = list(lines.elements())

    @contextmanager
    def watching(self, session: str, command: str) -> Iterator[None]:
        """Note what a command changes in the files that the session has seen.

        The user may save a file while it runs. So a change counts as the command's only if it is one of layout, or
        if the command names the file and spells out every word that is added.
        """
        stamps = {path: _stamp(path) for path in self._files(session)}
        spelled = command.encode()
        named = {path: _text_of(path) for path in stamps if os.path.basename(path) in spelled}
        yield
        words = set(_WORD.findall(spelled + b" " + re.sub(rb"\\[bnt]", b" ", spelled)))
        for path, stamp in stamps.items():
            if _stamp(path) == stamp:
                continue
            after = _text_of(path)
            if after is None:
                continue
            file = self._files(session)[path]
            before = named.get(path)
            formatted = file.without_layout == _digest(after.translate(None, _LAYOUT))
            if before is not None and set(_WORD.findall(after)) <= words.union(_WORD.findall(before)):
                self.note_edit(session, Path(os.fsdecode(path)), before, after)
            elif formatted:
                with self._updating(session, Path(os.fsdecode(path))) as file:
                    file.learn(after)

    def _files(self, session: str) -> dict[bytes, SeenFile]:
        if session not in self._sessions:
            if self._stored and len(self._sessions) >= _SESSIONS_IN_MEMORY:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[session] = {file.path: file for file in self._load(session)}
        return self._sessions[session]

    def _load(self, session: str) -> Iterator[SeenFile]:
        for record in self._paths.seen_by(session).glob("[!.]*"):
            with suppress(OSError, msgspec.DecodeError):
                file = msgspec.msgpack.decode(record.read_bytes(), type=SeenFile)
                if file.version == VERSION:
                    yield file

    @contextmanager
    def _updating(self, session: str, path: Path) -> Iterator[SeenFile]:
        file = self._files(session).setdefault(bytes(path), SeenFile(bytes(path)))
        yield file
        if self._stored:
            with suppress(OSError):  # the call itself has succeeded, and this process still remembers
                write_atomically(self._paths.seen_by(session) / key_for(path), msgspec.msgpack.encode(file))


def _digest(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


def _line_hashes(data: bytes) -> list[int]:
    return list(map(crc32, data.splitlines()))


def _stamp(path: bytes) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _text_of(path: bytes) -> bytes | None:
    with suppress(AgentError, OSError):
        data = content_of(Path(os.fsdecode(path)))
        if len(data) <= MAX_EDITABLE:
            return data
    return None
