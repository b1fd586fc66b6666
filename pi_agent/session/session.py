"""A session: a tree of entries, a position in it, and the file that records both."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TypeVar

import msgspec

from pi_agent.config.settings import Mode
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Entry, Usage, User
from pi_agent.core.text import well_formed, well_formed_json
from pi_agent.session.entries import (
    VERSION,
    Checkpoint,
    Header,
    Label,
    Line,
    Move,
    Name,
    Permissions,
    Spend,
    Subagent,
    Successor,
    TreeEntry,
)
from pi_agent.session.log import LogWriter, read_log

L = TypeVar("L", bound=Line)


def new_session_id() -> str:
    return os.urandom(6).hex()


class Session:
    """The entries and marks of one session, in memory. If it is stored, whatever is added goes to its file first."""

    def __init__(self, header: Header, path: Path | None) -> None:
        self.header = header
        self.path = path  # None for a session that is not stored
        self.entries: dict[str, TreeEntry] = {}  # in the order of writing, so a parent precedes its children
        self.head: str | None = None
        self.with_files = False  # the project's files are the position's own, and were not kept from another
        self.moved = False  # the position was set since the last prompt
        self.name = ""
        self.successor: str | None = None
        self.narrowed_mode: Mode | None = None
        self.labels: dict[str, str] = {}
        self.checkpoints: dict[str, str] = {}
        self.first_checkpoints: dict[str, str] = {}  # as a run left the files, before any edits that its tip took
        self.subagents: dict[str, Subagent] = {}  # by the ids of their sessions
        self.usage = Usage()  # of every branch
        self._writer: LogWriter | None = None
        self._unwritten: list[bytes] | None = None

    @classmethod
    def create(
        cls,
        folder: Path | None,
        project: Path,
        origin: str | None = None,
        id: str | None = None,
        *,
        unattended: bool = False,
        one_shot: bool = False,
        created: float | None = None,
    ) -> Session:
        """A new session. Its file appears with the first prompt, so that an idle start leaves nothing."""
        created = created or time.time()
        header = Header(VERSION, id or new_session_id(), well_formed(str(project)), created, origin, unattended)
        header.one_shot = one_shot
        session = cls(header, folder and folder / f"{header.id}.jsonl")
        if folder:
            session._unwritten = [msgspec.json.encode(header) + b"\n"]
        return session

    @classmethod
    def read(cls, path: Path, *, salvage: bool = False) -> Session:
        """Read a session, with no lock. Changes to it are not stored. With `salvage`, damaged lines are passed over."""
        header, lines = read_log(path)
        session = cls(header, path)
        flawed = 0
        bridged = False
        for number, line in lines:
            if isinstance(line, str):
                flawed = number  # harmless if a crash tore it, for then nothing refers to it
                if line == "damaged" and not salvage:
                    raise _damage(path, number)
                continue
            wanted = _entry_needed_by(line)
            repeated = isinstance(line, Entry) and line.id in session.entries
            if repeated or (wanted is not None and wanted not in session.entries):
                if not salvage:
                    raise _damage(path, number if repeated else flawed or number)
                if repeated or not isinstance(line, Entry):
                    continue
                line.parent = session.head
                bridged = True
            if bridged and isinstance(line, Assistant):
                line.provider = ""  # its thinking was signed over what is lost, so it must not be replayed
            session._apply(line)
        return session

    @classmethod
    def open(cls, path: Path) -> Session:
        """Open for writing. Raises SessionBusy if another process has it."""
        writer = LogWriter(path)
        try:
            session = cls.read(path)
        except BaseException:
            writer.close()
            raise
        session._writer = writer
        return session

    def fork(self, folder: Path | None, project: Path, name: str = "") -> Session:
        """A new session with every branch of this one, at the same position."""
        copy = Session.create(folder, project, origin=self.id)
        lines: list[Line] = [*self.entries.values(), Move(self.head, self.with_files)]
        lines += [Label(*item) for item in self.labels.items()]
        lines += [
            Checkpoint(*item) for item in dict.fromkeys([*self.first_checkpoints.items(), *self.checkpoints.items()])
        ]
        lines += self.subagents.values()
        if self.narrowed_mode:
            lines.append(Permissions(self.narrowed_mode))
        if name or self.name:
            lines.append(Name(name or self.name))
        copy.extend(lines)
        return copy

    @property
    def id(self) -> str:
        return self.header.id

    @property
    def stored(self) -> bool:
        return self._writer is not None

    def append(self, line: L) -> L:
        """Store a mark, or an entry as the child of the current one. Returns what was stored."""
        if isinstance(line, Entry):
            line.parent = self.head
            line.time = round(time.time(), 3)
            while not line.id or line.id in self.entries:
                line.id = os.urandom(4).hex()
        try:
            self.extend([line])
        except UnicodeEncodeError:
            line = msgspec.convert(well_formed_json(msgspec.to_builtins(line)), type(line))
            self.extend([line])
        return line

    def extend(self, lines: list[Line]) -> None:
        """Store lines whose ids and parents are already set."""
        data = msgspec.json.Encoder().encode_lines(lines)
        if self._unwritten is not None and self.path:
            if any(isinstance(line, User) for line in lines):
                self._writer = LogWriter.create(self.path, b"".join([*self._unwritten, data]))
                self._unwritten = None
            else:
                self._unwritten.append(data)
        elif self._writer:
            self._writer.write(data)
        for line in lines:
            self._apply(line)

    def _apply(self, line: Line) -> None:
        """Bring the session's state up to date with one line."""
        if isinstance(line, Entry):
            self.entries[line.id] = line
            self.head = line.id
            self.with_files = True
            if isinstance(line, User) and not line.steer:
                self.successor = None
                self.moved = False
        elif isinstance(line, Move):
            self.head = line.to
            self.moved = True
            self.with_files = line.with_files
        elif isinstance(line, Permissions):
            self.narrowed_mode = line.mode
        elif isinstance(line, Successor):
            self.successor = line.session
        elif isinstance(line, Name):
            self.name = line.name
        elif isinstance(line, Checkpoint):
            self.checkpoints[line.target] = line.tree
            self.first_checkpoints.setdefault(line.target, line.tree)
        elif isinstance(line, Subagent):
            self.subagents[line.session] = line
        elif isinstance(line, Spend) and line.session:  # all that an older file says of a sub-agent
            self.subagents.setdefault(line.session, Subagent(line.session, self.head, cost=line.usage.cost))
        elif isinstance(line, Label):
            self.labels[line.target] = line.label
            if not line.label:
                del self.labels[line.target]
        if isinstance(line, Assistant | Spend):
            self.usage += line.usage

    def path_to(self, entry_id: str | None) -> list[TreeEntry]:
        """The entries from the root down to this one."""
        path = []
        while entry_id is not None:
            entry = self.entries[entry_id]
            path.append(entry)
            entry_id = entry.parent
        return path[::-1]

    def find(self, reference: str) -> TreeEntry:
        """The entry with this id, label or unique id prefix."""
        if reference in self.entries:
            return self.entries[reference]
        matches = [key for key, label in self.labels.items() if label == reference and key in self.entries]
        matches = matches or [key for key in self.entries if reference and key.startswith(reference)]
        if not matches:
            raise AgentError(f"No entry matches {reference!r}. `pi-agent sessions tree {self.id}` lists them.")
        if len(matches) > 1:
            some = ", ".join(matches[:10])
            if len(matches) > 10:
                some += " and more"
            raise AgentError(f"{len(matches)} entries match {reference!r}: {some}. Give one of those ids.")
        return self.entries[matches[0]]

    def sync(self) -> None:
        if self._writer:
            self._writer.sync()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
        self._unwritten = None


def _entry_needed_by(line: Line) -> str | None:
    """The entry that must come earlier in the file for this line to make sense."""
    if isinstance(line, Entry):
        return line.parent
    if isinstance(line, Move):
        return line.to
    return None


def _damage(path: Path, line: int) -> AgentError:
    remedy = "`pi-agent sessions fork` copies all that can still be read."
    return AgentError(f"{path} is damaged at line {line}, and was left as it is. {remedy}")
