"""Takes an entry apart into what an export shows of it, whatever the format."""

from typing import Literal, NamedTuple

import msgspec

from pi_agent.core.messages import Assistant, Image, Text, Thinking, ToolCall, ToolResult, User
from pi_agent.core.text import one_line, printable
from pi_agent.session.entries import Compaction, TreeEntry
from pi_agent.session.tree import entry_text, role_of


class Piece(NamedTuple):
    """A piece of an entry. One with a title is folded."""

    kind: Literal["prose", "plain", "code", "diff", "image"]
    text: str
    title: str = ""


def parts_of(entry: TreeEntry) -> list[Piece]:
    """What both formats show of an entry."""
    if isinstance(entry, Compaction):
        return [Piece("prose", printable(entry.summary), "Summary")]
    if not isinstance(entry, User | Assistant | ToolResult):
        return [Piece("plain", printable(entry_text(entry)))]
    parts = list(filter(None, (_block_part(entry, block) for block in entry.content)))
    if isinstance(entry, User) and entry.typed:
        parts = [Piece("plain", entry.typed), *(part._replace(title="Sent to the model") for part in parts)]
    if isinstance(entry, ToolResult) and entry.diff:
        parts.append(Piece("diff", entry.diff, "Diff"))
    if isinstance(entry, Assistant) and entry.stop_detail:
        parts.append(Piece("plain", f"Stopped: {entry.stop_detail}"))
    return [part._replace(text=printable(part.text)) for part in parts]


def _block_part(entry: TreeEntry, block: object) -> Piece | None:
    match block:
        case Text(text) if isinstance(entry, ToolResult):
            outcome = "Error" if entry.is_error else "Result"
            return Piece("code", text, f"{outcome}: {one_line(text)}")
        case Text(text):
            return Piece("plain" if isinstance(entry, User) else "prose", text)
        case Thinking(text) if text:
            return Piece("plain", text, "Thinking")
        case ToolCall():
            return _call_part(block)
        case Image(media_type, data):
            return Piece("image", f"data:{media_type};base64,{data}")
    return None


def _call_part(call: ToolCall) -> Piece:
    values = {name: _argument(value) for name, value in call.arguments.items()}
    lines = []
    for name, value in values.items():
        gap = "\n" if "\n" in value else " "
        lines.append(f"{name}:{gap}{value}")
    first_value = next(iter(values.values()), "")
    return Piece("code", "\n".join(lines), one_line(f"{call.name} {first_value}"))


def _argument(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()


def heading_of(entry: TreeEntry, label: str) -> str:
    """Such as "Tool result · bash · 25f438a7"."""
    detail = ""
    if isinstance(entry, Assistant):
        detail = entry.model
    elif isinstance(entry, ToolResult):
        detail = entry.name
    elif isinstance(entry, User):
        detail = entry.sender
    pieces = [role_of(entry).replace("_", " ").capitalize(), detail, entry.id]
    if label:
        pieces.append(f"[{label}]")
    return one_line(" · ".join(filter(None, pieces)), 200)
