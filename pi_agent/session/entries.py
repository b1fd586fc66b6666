"""Every kind of line in a session file, beside the messages. docs/session-format.md describes them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from pi_agent.config.settings import Mode
from pi_agent.core.events import Outcome
from pi_agent.core.messages import Assistant, Entry, ToolResult, ToolSpec, Usage, User
from pi_agent.core.provider import Remedy

VERSION = 1


class Header(Struct, tag_field="type", tag="pi-agent-session", omit_defaults=True):
    """The first line. `origin` is the session that this one was forked from, or whose sub-agent it is.

    `unattended` marks a session that `pi-agent serve` began, for a job or a chat, and `one_shot` one that `-p` began.
    """

    version: int
    id: str
    project: str
    time: Annotated[float, Meta(ge=0, le=1e11)]
    origin: str | None = None
    unattended: bool = False
    one_shot: bool = False


class Instructions(Entry, tag="instructions"):
    """Parts of the system prompt, by source. Later entries hold only what changed, with None for what went."""

    sections: dict[str, str | None]


class Tools(Entry, tag="tools"):
    """A change to the tools that the model is offered."""

    added: list[ToolSpec] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


class Note(Entry, tag="note"):
    """Something that the harness tells the model or, if `silent`, only the user.

    Attributes:
        kind: What it is about. Read it with `notes.note_kind`, which lists the kinds, as older notes have none.
        title: What the user sees in the tree, if `text` is worded for the model.
    """

    text: str
    silent: bool = False
    kind: str = ""
    title: str = ""


class ModelChange(Entry, tag="model"):
    """The model and the effort from here on."""

    model: str
    effort: str | None = None


class Recovery(Entry, tag="recovery"):
    """The server refused this part of the conversation, so later requests do without it.

    `last_turn` is what has come since the last reply. With `images`, the newest `keep` of them stay.
    """

    without: Remedy | Literal["last_turn"]
    keep: int = 0


class Compaction(Entry, tag="compaction"):
    """From here on, the model sees the summary, then the entries in `kept`, in place of everything earlier."""

    summary: str
    kept: list[str] = field(default_factory=list)


class State(Entry, tag="state"):
    """A skill's state on this branch."""

    skill: str
    value: dict[str, Any]


class Mark(Struct, tag_field="type", omit_defaults=True, gc=False):
    """A line about the session or about an entry, which is not itself in the tree."""


class Name(Mark, tag="name"):
    """The session's name."""

    name: str


class Label(Mark, tag="label"):
    """A name for the entry `target`. An empty label removes the one before."""

    target: str
    label: str


class Permissions(Mark, tag="permissions"):
    """The user narrowed the permissions to this mode, or lifted that with None."""

    mode: Mode | None


class Successor(Mark, tag="successor"):
    """A skill has carried the work on in this new session. A later prompt here takes that back."""

    session: str


class Move(Mark, tag="move"):
    """The next entry becomes a child of `to`, or a new root."""

    to: str | None
    with_files: bool = False  # the project's files came along


class Checkpoint(Mark, tag="checkpoint"):
    """The project's files as they were at `target`: a tree in the checkpoint store."""

    target: str
    tree: str


class Spend(Mark, tag="spend"):
    """The cost of work that left no reply here: a summary, or the sub-agent whose session is `session`."""

    usage: Usage
    session: str | None = None


class Subagent(Mark, tag="subagent"):
    """A sub-agent, which has a session of its own. It is stored as it starts, and again with its `outcome`.

    Attributes:
        target: The entry at which it started.
        call_id: The tool call that started it.
        task: The start of its task, on one line.
        reason: Why it did not finish.
    """

    session: str
    target: str | None = None
    call_id: str = ""
    task: str = ""
    outcome: Outcome | None = None
    reason: str = ""
    seconds: float = 0
    cost: float | None = None


TreeEntry = User | Assistant | ToolResult | Instructions | Tools | Note | ModelChange | Recovery | Compaction | State
Line = TreeEntry | Name | Label | Permissions | Successor | Move | Checkpoint | Spend | Subagent
