"""The one stream that every interface consumes. `--mode json` prints these, one per line."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from pi_agent.core.messages import Assistant, ToolCall, ToolResult, Usage, User

Outcome = Literal["finished", "failed", "limit", "interrupted"]
FileStatus = Literal["new", "changed", "deleted", "renamed"]


class Event(Struct, tag_field="type", kw_only=True):
    """Something that happened in a session.

    `parent_call` is the call that caused it, if it comes from a sub-agent or from a call that a skill made.
    """

    session: str = ""
    parent_call: str | None = None


class Started(Event, tag="started"):
    """A run has begun."""

    model: str


class UserMessage(Event, tag="user_message"):
    """A prompt, a steering message or a skill's message has entered the conversation."""

    message: User


class TextDelta(Event, tag="text_delta"):
    """The next piece of the reply that is streaming."""

    text: str


class ThinkingDelta(Event, tag="thinking_delta"):
    """The next piece of the model's reasoning."""

    text: str


class ToolCallBegun(Event, tag="tool_call_begun"):
    """The model has begun to write a call's arguments."""

    name: str


class Retry(Event, tag="retry"):
    """The deltas since the last `reply` are void, and the request is sent again after `delay` seconds."""

    reason: str
    attempt: int
    delay: float


class Reply(Event, tag="reply"):
    """A whole reply has arrived, and is stored."""

    message: Assistant


class ToolStarted(Event, tag="tool_started"):
    """A call is about to run. `skill` names the skill that made it, if no model did."""

    call: ToolCall
    skill: str = ""


class ToolProgress(Event, tag="tool_progress"):
    """More output from a running tool. A flood is sampled, so pieces can be missing."""

    call_id: str
    text: str


class ToolFinished(Event, tag="tool_finished"):
    """A call has its result."""

    result: ToolResult


class Refusal(Event, tag="refusal"):
    """The permissions, the sandbox, a guard or the user stood in a call's way. `subject` is its command or its path."""

    call_id: str
    tool: str
    subject: str
    reason: str


class SkillChanged(Event, tag="skill"):
    """A skill has gone live, failed to load, been found untrusted, or gone."""

    name: str
    status: Literal["live", "failed", "untrusted", "removed"]
    tools: list[str] = field(default_factory=list)
    detail: str = ""
    commands: list[str] = field(default_factory=list)
    hooks: list[str] = field(default_factory=list)
    tests: str = ""
    restarted: bool = False


class Status(Event, tag="status"):
    """Long work that is under way, such as an install. Empty text means that it has ended."""

    text: str


class Notice(Event, tag="notice"):
    """A remark for the user, which the model is not sent."""

    text: str
    level: Literal["info", "warning"] = "info"
    skill: str = ""


class Shown(Event, tag="show"):
    """Markdown from a skill, for the user. With a key it is a panel, which replaces the last one, or goes if empty."""

    skill: str
    text: str
    key: str | None = None


class SkillStatus(Event, tag="skill_status"):
    """A skill's part of the status line. Empty text clears it."""

    skill: str
    text: str


class Draft(Event, tag="draft"):
    """A command offers this text for the user's editor."""

    text: str


class Moved(Event, tag="moved"):
    """The conversation now continues from this entry, on another branch or in another session."""

    entry: str | None


class ChangedFile(Struct):
    """A file that a run changed, with the number of lines. `path` is relative to the project."""

    path: str
    status: FileStatus
    added: int = 0
    removed: int = 0
    binary: bool = False
    renamed_from: str = ""

    @property
    def title(self) -> str:
        return f"{self.renamed_from} → {self.path}" if self.renamed_from else self.path

    @staticmethod
    def total(files: Sequence["ChangedFile"]) -> str:
        """Such as "6 files, +14 -14"."""
        count = "1 file" if len(files) == 1 else f"{len(files):,} files"
        return f"{count}, +{sum(file.added for file in files):,} -{sum(file.removed for file in files):,}"


class Done(Event, tag="done"):
    """The last event of a run. `text` is the answer, and `reason` explains any other outcome than finished.

    Attributes:
        refusals: The number of `Refusal` events, with those of sub-agents.
        output: With an output schema, the answer as data, or as the caller's pydantic model.
    """

    outcome: Outcome
    text: str = ""
    reason: str = ""
    usage: Usage = field(default_factory=Usage)
    changes: list[ChangedFile] = field(default_factory=list)
    refusals: int = 0
    output: Any = None

    def describe_changes(self, width: int = 100) -> str:
        """The sum of `changes`, and as many of their names as fit. Empty if there are none."""
        line = ""
        for count in range(1, min(len(self.changes), 5) + 1):
            names = ", ".join(file.title for file in self.changes[:count])
            rest = f" and {len(self.changes) - count:,} more" if count < len(self.changes) else ""
            longer = f"{ChangedFile.total(self.changes)}: {names}{rest}"
            if not line or len(longer) <= width:
                line = longer
        return line


Emit = Callable[[Event], None]


def is_inside_subagent(event: Event) -> bool:
    """Whether the event is one of a sub-agent's that a reader would take for the start, reply or end of the run."""
    return bool(event.parent_call) and isinstance(event, Started | UserMessage | ToolCallBegun | Retry | Reply | Done)


Effect = Literal["allow_once", "allow_always", "reject_once", "reject_always"]
QuestionKind = Literal["permission", "trust", "restore", "limit", "skill", "other"]


class Question(Struct):
    """Something that only the user can decide. With no `options`, the answer is free text.

    Attributes:
        syntax: How to colour `detail`, such as "diff", "bash" or "python".
        effects: What an option does, for those that allow or refuse something.
        draft: The text that a free answer starts from.
        session: The session that asks.
        call_id: The tool call that waits for the answer, if one does.
        takes_reason: Whoever refuses may also set `reason`, which the model is then told.
    """

    title: str
    options: list[str] = field(default_factory=list)
    detail: str = ""
    syntax: str = "text"
    kind: QuestionKind = "other"
    effects: dict[str, Effect] = field(default_factory=dict)
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    draft: str = ""
    session: str = ""
    call_id: str = ""
    takes_reason: bool = False
    reason: str = ""


Ask = Callable[[Question], Awaitable[str | None]]
"""Resolves to the chosen option, or to None when the user dismisses the question."""
