"""Every branch of a session as flat rows, ready to draw."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

import msgspec

from pi_agent.core.messages import Assistant, Image, Text, ToolCall, ToolResult, User
from pi_agent.core.text import one_line
from pi_agent.session.entries import Compaction, Instructions, ModelChange, Note, Recovery, Tools, TreeEntry
from pi_agent.session.session import Session


class Row(msgspec.Struct, gc=False):
    """An entry's place in the drawing. `sessions tree --json` prints these."""

    id: str
    parent: str | None  # the nearest ancestor that has a row
    role: str  # the entry's type
    text: str  # whole but for attachments, and not yet safe to print
    label: str
    prefix: str  # the connectors to draw before the row
    current: bool  # on the path to the session's position
    head: bool  # the position itself
    checkpoint: bool
    subagents: list[str]  # the sessions of those that began here, or at an entry below that has no row

    @property
    def margin(self) -> str:
        """The connectors to draw before a further line of this row."""
        return self.prefix.replace("├─", "│ ").replace("└─", "  ")

    def line(self, width: int = 80) -> str:
        label = f"[{one_line(self.label, 30)}] " if self.label else ""
        return f"{self.prefix}{label}{self.role}: {one_line(self.text, width)}"


def tree_rows(session: Session, *, everything: bool = False) -> list[Row]:
    """A row for each message, call and result, and for each entry that has a checkpoint. Or one for every entry."""

    def is_shown(entry: TreeEntry) -> bool:
        return everything or is_conversation(entry) or entry.id in session.checkpoints

    return rows_of(session, is_shown, names_start=not everything)


def rows_of(session: Session, is_shown: Callable[[TreeEntry], bool], *, names_start: bool = True) -> list[Row]:
    """The rows of the entries that `is_shown` chooses, depth first. The position and labelled entries always have one.

    With `names_start`, a first row that is no part of the conversation is called the start.
    """
    nearest_row: dict[str | None, str | None] = {None: None}  # each entry's own row, or else the nearest above
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, entry in session.entries.items():
        if key == session.head or key in session.labels or is_shown(entry):
            nearest_row[key] = key
            children[nearest_row[entry.parent]].append(key)
        else:
            nearest_row[key] = nearest_row[entry.parent]
    subagents: defaultdict[str | None, list[str]] = defaultdict(list)
    for record in session.subagents.values():
        subagents[nearest_row.get(record.target)].append(record.session)
    current = {entry.id for entry in session.path_to(session.head)}
    rows = []
    for key, prefix in _drawing_order(session, children, current):
        entry = session.entries[key]
        row = Row(
            id=key,
            parent=nearest_row[entry.parent],
            role=role_of(entry),
            text=typed_text(entry) or entry_text(entry),
            label=session.labels.get(key, ""),
            prefix=prefix,
            current=key in current,
            head=key == session.head,
            checkpoint=key in session.checkpoints,
            subagents=subagents.get(key, []),
        )
        if names_start and not row.parent and not is_conversation(entry):
            row.role = "start"
            row.text = "before the first prompt"
        rows.append(row)
    return rows


def _drawing_order(
    session: Session, children: Mapping[str | None, list[str]], current: set[str]
) -> Iterator[tuple[str, str]]:
    """Each row's entry, with its connectors.

    At a fork one branch comes last and is not indented: the current one, or else the largest, so depth stays small.
    """
    sizes: Counter[str | None] = Counter()
    for key, entry in reversed(session.entries.items()):
        sizes[entry.parent] += sizes[key] + 1

    def weight(key: str) -> tuple[bool, int, bool]:
        return key in current, sizes[key], not isinstance(session.entries[key], Note)

    stack: list[tuple[str | None, str, str]] = [(None, "", "")]
    while stack:
        node, prefix, margin = stack.pop()
        if node is not None:
            yield node, prefix
        below = children.get(node)
        if not below:
            continue
        last = max(reversed(below), key=weight)
        if node == session.head:  # the trunk ends here
            stack.append((last, margin + "└─ ", margin + "   "))
        else:
            stack.append((last, margin, margin))
        stack += [(child, margin + "├─ ", margin + "│  ") for child in reversed(below) if child != last]


def is_conversation(entry: TreeEntry) -> bool:
    return isinstance(entry, User | Assistant | ToolResult | Note | Compaction)


def role_of(entry: TreeEntry) -> str:
    """The entry's type, or "skill" for a skill's message."""
    if isinstance(entry, User) and entry.sender:
        return "skill"
    return str(entry.__struct_config__.tag)


def typed_text(entry: TreeEntry) -> str:
    """A user's own words, without what they attached. Of a prompt that a slash command wrote, that command."""
    if not isinstance(entry, User) or entry.sender:
        return ""
    return entry.typed or next((block.text for block in entry.content if isinstance(block, Text)), "")


def entry_text(entry: TreeEntry) -> str:
    """All that an entry says, as plain text."""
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
    if isinstance(entry, Recovery):
        return f"without {entry.without}"
    return entry.skill


def _block_text(block: object) -> str:
    if isinstance(block, ToolCall):
        return f"{block.name} {msgspec.json.encode(block.arguments).decode()}"
    if isinstance(block, Image):
        return "(an image)"
    return block.text if isinstance(block, Text) else ""
