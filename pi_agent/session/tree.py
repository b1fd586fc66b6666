"""Every branch of a session as flat rows, ready to draw."""

from collections import Counter, defaultdict
from collections.abc import Callable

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
    """A row for each message, call and result, or for every entry."""
    return rows_of(session, (lambda _: True) if everything else is_conversation)


def rows_of(session: Session, is_shown: Callable[[TreeEntry], bool]) -> list[Row]:
    """Depth first. The position, and entries with a label or a checkpoint, always have a row.

    At a fork one branch comes last and is not indented: the current one, or else the largest, so depth stays small.
    """
    shown: dict[str | None, str | None] = {None: None}  # each entry's own row, or else the nearest above
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, entry in session.entries.items():
        marked = key == session.head or key in session.labels or key in session.checkpoints
        shown[key] = key if marked or is_shown(entry) else shown[entry.parent]
        if shown[key] == key:
            children[shown[entry.parent]].append(key)
    sizes: Counter[str | None] = Counter()
    for key, entry in reversed(session.entries.items()):
        sizes[entry.parent] += sizes[key] + 1
    current = {entry.id for entry in session.path_to(session.head)}

    def weight(key: str) -> tuple[bool, int, bool]:
        return key in current, sizes[key], not isinstance(session.entries[key], Note)

    def row_for(key: str, prefix: str) -> Row:
        entry = session.entries[key]
        parent = shown[entry.parent]
        role = role_of(entry)
        text = typed_text(entry) or entry_text(entry)
        if not (parent or is_shown(entry) or is_conversation(entry)):
            role = "start"
            text = "before the first prompt"
        flags = (key in current, key == session.head, key in session.checkpoints)
        return Row(key, parent, role, text, session.labels.get(key, ""), prefix, *flags)

    rows: list[Row] = []
    stack: list[tuple[str | None, str, str]] = [(None, "", "")]
    while stack:
        node, prefix, margin = stack.pop()
        if node is not None:
            rows.append(row_for(node, prefix))
        if below := children.get(node):
            last = max(reversed(below), key=weight)
            if node == session.head:  # the trunk ends here
                stack.append((last, margin + "└─ ", margin + "   "))
            else:
                stack.append((last, margin, margin))
            stack += [(child, margin + "├─ ", margin + "│  ") for child in reversed(below) if child != last]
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
