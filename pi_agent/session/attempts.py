"""An attempt: one of several answers to a prompt, each a branch of the session with files of its own."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from pi_agent.core.events import ChangedFile, Outcome
from pi_agent.core.messages import Entry, Usage
from pi_agent.session.entries import Checkpoint, Label, Line, Move, Note, Spend, TreeEntry
from pi_agent.session.notes import note_kind
from pi_agent.session.session import Session, new_session_id

MAX_ATTEMPTS = 16
State = Literal["working", "copying", "checking"] | Outcome


@dataclass
class Attempt:
    """The state of one attempt, which changes while it runs.

    Attributes:
        prompt: The entry of the prompt, which holds the files from before.
        entry: The end of its branch, which holds its files. None until it has ended.
        passed: Whether the check passed. None if none ran.
        text: The model's answer.
        reason: Why it did not finish.
        doing: The call that is running.
        base: The checkpoint that it started from.
        tree: The checkpoint of its files, as they were last seen.
        stop: Interrupts it, and keeps what it has done.
    """

    number: int
    model: str
    prompt: str
    state: State = "working"
    entry: str | None = None
    passed: bool | None = None
    check_output: str = ""
    text: str = ""
    reason: str = ""
    doing: str = ""
    changes: list[ChangedFile] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    base: str = ""
    tree: str = ""
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None
    stop: Callable[[], object] = lambda: None

    @property
    def label(self) -> str:
        return f"attempt-{self.number}"

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started


def best(attempts: Sequence[Attempt]) -> Attempt | None:
    """The attempt to pick: of those that finished and failed no check, the smallest change, and then the cheapest.

    One that changed nothing comes last.
    """

    def rank(attempt: Attempt) -> tuple[bool, int, float]:
        lines = sum(file.added + file.removed for file in attempt.changes)
        return not attempt.changes, lines, attempt.usage.cost or 0

    good = [attempt for attempt in attempts if attempt.state == "finished" and attempt.passed is not False]
    return min(good, key=rank, default=None)


def last_note(attempt: Attempt) -> Note:
    """The entry that ends its branch, and holds its files."""
    if attempt.state != "finished":
        return Note(f"Attempt {attempt.number} did not finish. {attempt.reason}", kind="attempt")
    if attempt.passed is None:
        return Note(f"Attempt {attempt.number} finished.", silent=True, kind="attempt")
    if attempt.passed:
        return Note(f"Attempt {attempt.number} passed the check.", kind="attempt")
    return Note(f"Attempt {attempt.number} failed the check:\n{attempt.check_output or 'No output.'}", kind="attempt")


def ends_an_attempt(entry: TreeEntry) -> bool:
    """Whether the entry is a `last_note`."""
    return note_kind(entry) == "attempt"


def next_number(session: Session) -> int:
    """The number of the next attempt. They run on through a session, so that each label names one."""
    found = (re.fullmatch(r"attempt-(\d{1,9})", label) for label in session.labels.values())
    return max((int(match[1]) for match in found if match), default=0) + 1


class Branch(Session):
    """A position of its own in another session's tree. What it appends is stored there, and moves nothing."""

    _trunk: Session | None = None

    @classmethod
    def of(cls, trunk: Session, entry_id: str) -> "Branch":
        branch = cls(replace(trunk.header, id=new_session_id(), origin=trunk.id), None)
        branch.extend(list(trunk.path_to(entry_id)))
        branch.usage = Usage()
        branch._trunk = trunk
        return branch

    def extend(self, lines: list[Line]) -> None:
        shared: list[Line] = [line for line in lines if isinstance(line, Entry | Spend | Checkpoint | Label)]
        if self._trunk and shared:
            self._trunk.extend([*shared, Move(self._trunk.head, self._trunk.with_files)])
        super().extend(lines)
