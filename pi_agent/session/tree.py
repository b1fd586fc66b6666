"""Every branch of a session as flat rows, ready to draw."""

from collections import Counter, defaultdict

import msgspec

from pi_agent.core.messages import Assistant, Image, Text, ToolCall, ToolResult, User
from pi_agent.core.text import one_line
from pi_agent.session.entries import Compaction, Instructions, ModelChange, Note, Recovery, Tools, TreeEntry
from pi_agent.session.session import Session


class Row(msgspec.Struct, gc=False):
    id: str
    parent: str | None  # the nearest ancestor that has a row
    role: str  # the entry's type
    text: str  # whole but for attachments, and not yet safe to print
    label: str
    prefix: str  # the connectors to draw before the row
    current: bool  # on the path to the session's position
    head: bool  # the position itself
    checkpoint: bool

    def line(self, width: int = 80) -> str:
        label = f"[{one_line(self.label, 30)}] " if self.label else ""
        return f"{self.prefix}{label}{self.role}: {one_line(self.text, width)}"


def tree_rows(session: Session, *, everything: bool = False) -> list[Row]:
    """Depth first. At a fork the largest branch comes last and is not indented, so depth stays logarithmic."""
    shown: dict[str | None, str | None] = {None: None}
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, entry in session.entries.items():
        marked = key == session.head or key in session.labels or key in session.checkpoints
        shown[key] = key if everything or marked or is_conversation(entry) else shown[entry.parent]
        if shown[key] == key:
            children[shown[entry.parent]].append(key)
    sizes: Counter[str | None] = Counter()
    for key, entry in reversed(session.entries.items()):
        sizes[entry.parent] += sizes[key] + 1

    current = {entry.id for entry in session.path_to(session.head)}
    rows: list[Row] = []
    stack: list[tuple[str | None, str, str]] = [(None, "", "")]
    while stack:
        node, prefix, margin = stack.pop()
        if node is not None:
            entry = session.entries[node]
            flags = node in current, node == session.head, node in session.checkpoints
            role, text = role_of(entry), typed_text(entry) or entry_text(entry)
            if not (everything or is_conversation(entry) or shown[entry.parent]):
                role, text = "start", "before the first prompt"
            rows.append(Row(node, shown[entry.parent], role, text, session.labels.get(node, ""), prefix, *flags))
        if below := children.get(node):
            trunk = max(reversed(below), key=lambda key: (sizes[key], not isinstance(session.entries[key], Note)))
            stack.append((trunk, margin, margin))
            stack += [(child, margin + "├─ ", margin + "│  ") for child in reversed(below) if child != trunk]
    return rows


def is_conversation(entry: TreeEntry) -> bool:
    return isinstance(entry, User | Assistant | ToolResult | Note | Compaction)


def role_of(entry: TreeEntry) -> str:
    if isinstance(entry, User) and entry.sender:
        return "skill"
    return str(entry.__struct_config__.tag)


def typed_text(entry: TreeEntry) -> str:
    """A user's own words, which come before whatever they attached."""
    if not isinstance(entry, User) or entry.sender:
        return ""
    return next((block.text for block in entry.content if isinstance(block, Text)), "")


def entry_text(entry: TreeEntry) -> str:
    if isinstance(entry, User | Assistant | ToolResult):
        text = "\n".join(filter(None, map(_block_text, entry.content)))
        return text or (entry.stop_detail if isinstance(entry, Assistant) else "")
    if isinstance(entry, Note):
        return entry.text
    if isinstance(entry, Compaction):
        return entry.summary
    if isinstance(entry, Instructions):
        return ", ".join(entry.sections)
    if isinstance(entry, Tools):
        return " ".join([f"+{spec.name}" for spec in entry.added] + [f"-{name}" for name in entry.removed])
    if isinstance(entry, ModelChange):
        return f"{entry.model} {entry.effort or ''}".strip()
    return f"without {entry.without}" if isinstance(entry, Recovery) else entry.skill


def _block_text(block: object) -> str:
    if isinstance(block, ToolCall):
        return f"{block.name} {msgspec.json.encode(block.arguments).decode()}"
    return block.text if isinstance(block, Text) else "(an image)" if isinstance(block, Image) else ""
