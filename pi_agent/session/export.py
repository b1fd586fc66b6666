"""Writes a session as Markdown, or as one HTML page that has no script and fetches nothing."""

import re
from collections.abc import Iterator
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from markdown_it import MarkdownIt

from pi_agent.config.secrets import Secrets
from pi_agent.core.errors import AgentError
from pi_agent.core.events import ChangedFile
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import Assistant, Image, Text, Thinking, ToolCall, ToolResult, User
from pi_agent.core.text import fenced, one_line, printable
from pi_agent.session.blanking import blanked_hunks, blanked_session, learn_from_session
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.comparing import steps
from pi_agent.session.diffs import Diff, describe, diff_between
from pi_agent.session.entries import Compaction, TreeEntry
from pi_agent.session.outline import Item, outline
from pi_agent.session.session import Session
from pi_agent.session.tree import Row, entry_text, is_conversation, tree_rows, typed_text

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_SAFE_MARKDOWN = MarkdownIt("js-default").disable("image")  # this preset escapes raw HTML
_ANY_MARKDOWN = MarkdownIt()
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_FILES_PER_RUN = 200
_LINES_PER_FILE = 2_000


class Part(NamedTuple):
    """A piece of an entry. One with a title is folded."""

    kind: Literal["prose", "plain", "code", "diff", "image"]
    text: str
    title: str = ""


def export(session: Session, output: Path, checkpoints: Checkpoints, secrets: Secrets) -> None:
    render = {".md": to_markdown, ".html": to_html}.get(output.suffix.lower())
    if not render:
        raise AgentError(f"{output}: the name must end in .html or .md, which chooses the format.")
    mode = output.stat().st_mode if output.exists() else 0o600
    write_atomically(output.resolve(), render(session, checkpoints, secrets).encode())
    output.chmod(mode)


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1_000).decode(errors="replace")
    return bool(re.match(rf'# .*\n\nSession \S+ · \d|<!doctype html>.*\n.*content="{re.escape(_POLICY)}"', start))


def to_markdown(session: Session, checkpoints: Checkpoints, secrets: Secrets, *, every_branch: bool = True) -> str:
    learn_from_session(secrets, session, checkpoints)
    session = blanked_session(session, secrets)
    lines = [f"# {_literal(_title(session))}", _literal(_facts(session))]
    for row, opening in _reading_order(session, tree_rows(session)):
        if row.current or every_branch:
            entry = session.entries[row.id]
            lines += [f"## {_literal(opening)}"] if opening else []
            lines.append(f"### {_literal(_heading(entry, row))}")
            lines += map(_markdown_part, _parts(entry))
    return printable("\n\n".join(lines)) + "\n"


def to_html(session: Session, checkpoints: Checkpoints, secrets: Secrets) -> str:
    learn_from_session(secrets, session, checkpoints)
    session = blanked_session(session, secrets)
    title = escape(_title(session))
    links = [_html_link(item, secrets) for item in outline(session, checkpoints)]
    changing = steps(session, checkpoints)
    body = []
    for row, opening in _reading_order(session, tree_rows(session)):
        entry = session.entries[row.id]
        if opening:
            body.append(f'<h2><a href="#e-{escape(row.parent or "")}">{escape(opening)}</a></h2>')
        heading = f"<header>{escape(_heading(entry, row))}</header>"
        parts = "".join(map(_html_part, _parts(entry)))
        body.append(f'<article id="e-{escape(row.id)}" class="{row.role}">{heading}{parts}</article>')
        if row.id in changing:
            body.append(_html_changes(diff_between(checkpoints.store, *changing[row.id], session.id), secrets))
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<meta name="viewport" content="width=device-width"><title>{title}</title>',
        f"<style>{Path(__file__).with_name('export.css').read_text(encoding='utf-8')}</style>",
        '<nav aria-label="Tree">',
        *links,
        f'</nav><main><h1>{title}</h1><p class="facts">{escape(_facts(session))}</p>',
        *body,
        "</main></html>\n",
    ]
    return printable("\n".join(page))


def _reading_order(session: Session, rows: list[Row]) -> Iterator[tuple[Row, str]]:
    """The current branch, then the others. Where one begins, the row comes with a heading for it."""
    previous = None
    for row in sorted(rows, key=lambda row: not row.current):
        if is_conversation(session.entries[row.id]):
            begins = not row.current and (previous is None or previous.current or previous.id != row.parent)
            yield row, f"Another branch, from {row.parent or 'the start'}" if begins else ""
        previous = row


def _parts(entry: TreeEntry) -> list[Part]:
    if not isinstance(entry, User | Assistant | ToolResult):
        text = printable(entry_text(entry))
        return [Part("prose", text, "Summary") if isinstance(entry, Compaction) else Part("plain", text)]
    parts = []
    for block in entry.content:
        if isinstance(block, Text) and isinstance(entry, ToolResult):
            outcome = "Error" if entry.is_error else "Result"
            parts.append(Part("code", block.text, f"{outcome}: {one_line(block.text)}"))
        elif isinstance(block, Text):
            parts.append(Part("plain" if isinstance(entry, User) else "prose", block.text))
        elif isinstance(block, Thinking) and block.text:
            parts.append(Part("plain", block.text, "Thinking"))
        elif isinstance(block, ToolCall):
            values = {key: _argument(value) for key, value in block.arguments.items()}
            text = "\n".join(f"{key}:" + ("\n" if "\n" in value else " ") + value for key, value in values.items())
            parts.append(Part("code", text, one_line(f"{block.name} {next(iter(values.values()), '')}")))
        elif isinstance(block, Image):
            parts.append(Part("image", f"data:{block.media_type};base64,{block.data}"))
    if isinstance(entry, ToolResult) and entry.diff:
        parts.append(Part("diff", entry.diff, "Diff"))
    if isinstance(entry, Assistant) and entry.stop_detail:
        parts.append(Part("plain", f"Stopped: {entry.stop_detail}"))
    return [part._replace(text=printable(part.text)) for part in parts]


def _argument(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()


def _html_part(part: Part) -> str:
    if part.kind == "image":
        return f'<img alt="An image" src="{escape(part.text)}">'
    if part.kind == "prose":
        html = _SAFE_MARKDOWN.render(part.text)
    elif part.kind == "diff":
        html = _html_diff(part.text.split("\n"))
    else:
        html = f'<pre class="{part.kind}">\n{escape(part.text)}</pre>'
    return f"<details><summary>{escape(part.title)}</summary>{html}</details>" if part.title else html


def _html_link(item: Item, secrets: Secrets) -> str:
    row = item.row
    classes = f"{row.role} current" if row.current else row.role
    note = ""
    if item.note:
        margin = row.prefix.replace("├─", "│ ").replace("└─", "  ")
        note = f"<small>{margin}  {escape(secrets.blank_known(item.note))}</small>"
    return f'<a href="#e-{escape(row.id)}" class="{classes}">{escape(item.line(60))}{note}</a>'


def _html_changes(diff: Diff, secrets: Secrets) -> str:
    """What a run did to the files, each of them folded."""
    if not diff.files:
        return ""
    pieces = [f'<section class="changes"><header>{ChangedFile.total(diff.changes)}</header>']
    for file in diff.files[:_FILES_PER_RUN]:
        title = escape(secrets.blank_known(f"{file.name}  {describe(file)}"))
        lines = blanked_hunks(file, secrets)
        if len(lines) > _LINES_PER_FILE:
            lines[_LINES_PER_FILE:] = [f"… and {len(lines) - _LINES_PER_FILE:,} more lines"]
        pieces.append(
            f"<details><summary>{title}</summary>{_html_diff(lines)}</details>" if lines else f"<p>{title}</p>"
        )
    if len(diff.files) > _FILES_PER_RUN:
        pieces.append(f"<p>and {len(diff.files) - _FILES_PER_RUN:,} more files</p>")
    return "".join(pieces) + "</section>"


def _html_diff(lines: list[str]) -> str:
    spans = (f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{escape(line)}\n</span>' for line in lines)
    return f'<pre class="diff">{"".join(spans)}</pre>'


def _markdown_part(part: Part) -> str:
    if part.kind == "image":
        return "(an image)"
    text = part.text
    if part.kind in ("code", "diff") or not _stays_in_place(text):
        text = fenced(text, "diff" if part.kind == "diff" else "")
    return f"**{_literal(part.title)}**\n\n{text}" if part.title else text


def _stays_in_place(markdown: str) -> bool:
    """False for text with HTML or an image, which a viewer would run or fetch, or with a fence that never closes."""
    blocks = _ANY_MARKDOWN.parse(f"{markdown}\n\n---")
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    return blocks[-1].type == "hr" and kinds.isdisjoint({"html_block", "html_inline", "image"})


def _literal(line: str) -> str:
    return re.sub(r"[\\`*_<>\[\]&#]", r"\\\g<0>", line)


def _title(session: Session) -> str:
    prompts = (typed_text(entry) for entry in session.entries.values() if isinstance(entry, User))
    return one_line(session.name or next(prompts, "")) or session.id


def _facts(session: Session) -> str:
    usage = session.usage
    began = datetime.fromtimestamp(session.header.time)
    cost = f" · ${usage.cost:.2f}" if usage.cost else ""
    return one_line(f"Session {session.id} · {began:%Y-%m-%d %H:%M} · {usage.prompt + usage.output:,} tokens{cost}")


def _heading(entry: TreeEntry, row: Row) -> str:
    detail = ""
    if isinstance(entry, Assistant):
        detail = entry.model
    elif isinstance(entry, ToolResult):
        detail = entry.name
    elif isinstance(entry, User):
        detail = entry.sender
    pieces = [row.role.replace("_", " ").capitalize(), detail, row.id, row.label and f"[{row.label}]"]
    return one_line(" · ".join(filter(None, pieces)), 200)
