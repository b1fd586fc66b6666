"""A session's tree as people read it: prompts and answers, with the calls between them folded into a phrase."""

from collections import Counter
from dataclasses import dataclass

from pi_agent.core.messages import Assistant, ToolResult, User, text_of
from pi_agent.core.text import one_line
from pi_agent.session.checkpoints.listing import first_few
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.comparing import names_by_step
from pi_agent.session.entries import Note, TreeEntry
from pi_agent.session.notes import note_kind, note_title
from pi_agent.session.session import Session
from pi_agent.session.tree import Row, is_conversation, rows_of

_MARKS = {"user": "›", "assistant": " ", "skill": "◇", "tool_result": " "}


@dataclass
class Item:
    """A row of the outline.

    Attributes:
        calls: The calls since the row above, by name and number.
        files: Those that were changed by the run that ends here.
        is_error: It is the result of a call that failed, and so is worded for the model.
    """

    row: Row
    text: str
    calls: str
    files: list[str]
    is_error: bool = False

    @property
    def note(self) -> str:
        """The files and the calls, in short."""
        files = f"± {', '.join(self.files[:2])}" if self.files else ""
        if len(self.files) > 2:
            files += f" +{len(self.files) - 2:,}"
        return " · ".join(filter(None, [files, self.calls]))

    def line(self, width: int) -> str:
        row = self.row
        label = f"[{one_line(row.label, 30)}] " if row.label else ""
        start = f"{row.prefix}{_MARKS.get(row.role, '·')} {label}"
        return start + one_line(self.text, max(width - len(start), 10))


def outline(session: Session, checkpoints: Checkpoints, *, with_calls: bool = False) -> list[Item]:
    """Every branch, with the current one as the trunk. It runs git, so call it in a thread.

    `with_calls` gives rows to the calls, their results, and the entries that only hold files.
    """
    files = names_by_step(session, checkpoints)
    continued = _continued(session)

    def is_shown(entry: TreeEntry) -> bool:
        if with_calls:
            return is_conversation(entry) or entry.id in session.checkpoints
        if _only_holds_files(entry):
            return False
        if entry.id in session.checkpoints:
            return True
        return is_conversation(entry) and not (_is_detail(entry) and entry.id in continued)

    items = []
    for row in rows_of(session, is_shown):
        entry = session.entries[row.id]
        item = Item(row, row.text, "", files.get(row.id, []))
        item.is_error = isinstance(entry, ToolResult) and entry.is_error
        if isinstance(entry, Note):
            item.text = note_title(entry)
        elif not with_calls:
            item.text = _text(entry, row)
            item.calls = _calls_above(session, row)
        items.append(item)
    return items


def files_of_branch(items: dict[str, Item], key: str) -> list[str]:
    """What was changed on the way to this row: since its branch left the current one, or else since the start."""
    is_current = items[key].row.current
    names: set[str] = set()
    item: Item | None = items[key]
    while item and item.row.current == is_current:
        names.update(item.files)
        item = items.get(item.row.parent or "")
    return sorted(names)


def _only_holds_files(entry: TreeEntry) -> bool:
    return note_kind(entry) == "files"


def _is_detail(entry: TreeEntry) -> bool:
    """Whether it is a step on the way to an answer."""
    is_call = isinstance(entry, Assistant) and bool(entry.calls)
    return is_call or isinstance(entry, ToolResult) or note_kind(entry) in ("drift", "copy")


def _continued(session: Session) -> set[str | None]:
    """The entries after which the conversation goes on. Any other ends a branch, and must be in reach."""
    found: set[str | None] = set()
    for key, entry in reversed(session.entries.items()):
        if key in found or (is_conversation(entry) and not _only_holds_files(entry)):
            found.add(entry.parent)
    return found


def _text(entry: TreeEntry, row: Row) -> str:
    if isinstance(entry, ToolResult):
        return f"(after {entry.name})"
    if isinstance(entry, Assistant) and entry.calls:
        return text_of(entry.content) or "(calling tools)"
    if isinstance(entry, User) and entry.sender:
        first_line = row.text.strip().partition("\n")[0]
        return f"{entry.sender}: {first_line}"
    return row.text


def _calls_above(session: Session, row: Row) -> str:
    """The calls between a row and the one above it, each with how often it was made."""
    names: list[str] = []
    key: str | None = row.id
    while key and key != row.parent:
        entry = session.entries[key]
        if isinstance(entry, Assistant):
            names += [one_line(call.name, 30) for call in reversed(entry.calls)]
        key = entry.parent
    counts = Counter(reversed(names))
    return first_few([name if count == 1 else f"{name} ×{count}" for name, count in counts.items()], 4)
