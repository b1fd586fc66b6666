"""Writes a session as Markdown, or as one HTML page that has no script and fetches nothing."""

import re
from collections.abc import Iterator
from datetime import datetime
from html import escape
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from pi_agent.config.secrets import Secrets
from pi_agent.core.errors import AgentError
from pi_agent.core.events import ChangedFile
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import User
from pi_agent.core.text import fenced, one_line, printable
from pi_agent.session.blanking import blanked_hunks, blanked_session, learn_from_session
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.comparing import steps
from pi_agent.session.diffs import Diff, describe, diff_between
from pi_agent.session.entries import TreeEntry
from pi_agent.session.export_parts import Piece, heading_of, parts_of
from pi_agent.session.outline import Item, outline
from pi_agent.session.session import Session
from pi_agent.session.subagents import facts_of, family_of, own_entries, task_of
from pi_agent.session.tree import Row, is_conversation, role_of, tree_rows, typed_text

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_SAFE_MARKDOWN = MarkdownIt("js-default").disable("image")  # this preset escapes raw HTML
_ANY_MARKDOWN = MarkdownIt()
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_FILES_PER_RUN = 200
_LINES_PER_FILE = 2_000


class _Transcript(NamedTuple):
    """What a sub-agent did, with its secrets blanked."""

    id: str
    heading: str
    entries: list[TreeEntry]

    def link(self, margin: str = "") -> str:
        return f'<a href="#a-{escape(self.id)}" class="subagent">{margin}↳ {escape(self.heading)}</a>'


def export(session: Session, output: Path, checkpoints: Checkpoints, secrets: Secrets) -> None:
    """Write every branch, and the sub-agents' transcripts, in the format that the file's name asks for."""
    render = {".md": to_markdown, ".html": to_html}.get(output.suffix.lower())
    if not render:
        raise AgentError(f"{output}: the name must end in .html or .md, which chooses the format.")
    mode = output.stat().st_mode if output.exists() else 0o600
    write_atomically(output.resolve(), render(session, checkpoints, secrets).encode())
    output.chmod(mode)


def is_export(path: Path) -> bool:
    """Whether a file begins as one that `export` wrote."""
    with path.open("rb") as file:
        start = file.read(1_000).decode(errors="replace")
    return bool(re.match(rf'# .*\n\nSession \S+ · \d|<!doctype html>.*\n.*content="{re.escape(_POLICY)}"', start))


def to_markdown(session: Session, checkpoints: Checkpoints, secrets: Secrets, *, every_branch: bool = True) -> str:
    """Without `every_branch`, it has only the current one, and names its sub-agents without their transcripts."""
    session, subagents = _without_secrets(session, checkpoints, secrets)
    lines = [f"# {_literal(_title(session))}", _literal(_facts(session))]
    for row, opening in _reading_order(session, tree_rows(session)):
        if not (row.current or every_branch):
            continue
        if opening:
            lines.append(f"## {_literal(opening)}")
        lines += _markdown_entry(session.entries[row.id], row.label)
        lines += [f"↳ {_literal(subagents[key].heading)}" for key in row.subagents]
    if every_branch:
        for subagent in subagents.values():
            lines.append(f"## {_literal(subagent.heading)}")
            for entry in subagent.entries:
                lines += _markdown_entry(entry)
    return printable("\n\n".join(lines)) + "\n"


def to_html(session: Session, checkpoints: Checkpoints, secrets: Secrets) -> str:
    """A page with the tree at its side. It has the conversation, each run's diff, and then the sub-agents."""
    session, subagents = _without_secrets(session, checkpoints, secrets)
    title = escape(_title(session))
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<meta name="viewport" content="width=device-width"><title>{title}</title>',
        f"<style>{Path(__file__).with_name('export.css').read_text(encoding='utf-8')}</style>",
        '<nav aria-label="Tree">',
    ]
    for item in outline(session, checkpoints):
        page.append(_html_link(item, secrets))
        page += [subagents[key].link(f"{item.row.margin}  ") for key in item.row.subagents]
    page.append(f'</nav><main><h1>{title}</h1><p class="facts">{escape(_facts(session))}</p>')
    changing = steps(session, checkpoints)
    for row, opening in _reading_order(session, tree_rows(session)):
        if opening:
            page.append(f'<h2><a href="#e-{escape(row.parent or "")}">{escape(opening)}</a></h2>')
        page.append(_html_entry(session.entries[row.id], f"e-{row.id}", row.label))
        page += [subagents[key].link() for key in row.subagents]
        if row.id in changing:
            page.append(_html_changes(diff_between(checkpoints.store, *changing[row.id], session.id), secrets))
    for subagent in subagents.values():
        page.append(f'<h2 id="a-{escape(subagent.id)}">{escape(subagent.heading)}</h2>')
        page += [_html_entry(entry, f"a-{subagent.id}-{entry.id}") for entry in subagent.entries]
    return printable("\n".join([*page, "</main></html>\n"]))


def _without_secrets(
    session: Session, checkpoints: Checkpoints, secrets: Secrets
) -> tuple[Session, dict[str, _Transcript]]:
    """The session and, by id, the transcripts of its sub-agents. A secret that any of them shows is blanked in all."""
    family = list(family_of(checkpoints.paths.home, session))
    for member in (session, *(own for _, own, _ in family if own)):
        learn_from_session(secrets, member, checkpoints)
    transcripts = {}
    for record, own, _ in family:
        entries = []
        task = f"{record.task} (its transcript is not stored)"
        if own:
            blanked = blanked_session(own, secrets)
            entries = [entry for entry in own_entries(blanked) if is_conversation(entry)]
            task = task_of(blanked)
        pieces = [f"Sub-agent {record.session}: {task}", facts_of(record), record.reason]
        heading = secrets.blank_known(" · ".join(filter(None, pieces)))
        transcripts[record.session] = _Transcript(record.session, one_line(heading, 1_000), entries)
    return blanked_session(session, secrets), transcripts


def _reading_order(session: Session, rows: list[Row]) -> Iterator[tuple[Row, str]]:
    """The current branch, then the others. Where one begins, the row comes with a heading for it."""
    previous = None
    for row in sorted(rows, key=lambda row: not row.current):
        if is_conversation(session.entries[row.id]):
            begins = not row.current and (previous is None or previous.current or previous.id != row.parent)
            yield row, f"Another branch, from {row.parent or 'the start'}" if begins else ""
        previous = row


def _html_entry(entry: TreeEntry, anchor: str, label: str = "") -> str:
    heading = f"<header>{escape(heading_of(entry, label))}</header>"
    parts = "".join(map(_html_part, parts_of(entry)))
    return f'<article id="{escape(anchor)}" class="{role_of(entry)}">{heading}{parts}</article>'


def _html_part(part: Piece) -> str:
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
        note = f"<small>{row.margin}  {escape(secrets.blank_known(item.note))}</small>"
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
        if lines:
            pieces.append(f"<details><summary>{title}</summary>{_html_diff(lines)}</details>")
        else:
            pieces.append(f"<p>{title}</p>")
    if len(diff.files) > _FILES_PER_RUN:
        pieces.append(f"<p>and {len(diff.files) - _FILES_PER_RUN:,} more files</p>")
    return "".join(pieces) + "</section>"


def _html_diff(lines: list[str]) -> str:
    spans = (f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{escape(line)}\n</span>' for line in lines)
    return f'<pre class="diff">{"".join(spans)}</pre>'


def _markdown_entry(entry: TreeEntry, label: str = "") -> list[str]:
    return [f"### {_literal(heading_of(entry, label))}", *map(_markdown_part, parts_of(entry))]


def _markdown_part(part: Piece) -> str:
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
    """Text that Markdown shows just as it is."""
    return re.sub(r"[\\`*_<>\[\]&#]", r"\\\g<0>", line)


def _title(session: Session) -> str:
    prompts = (typed_text(entry) for entry in session.entries.values() if isinstance(entry, User))
    return one_line(session.name or next(prompts, "")) or session.id


def _facts(session: Session) -> str:
    usage = session.usage
    began = datetime.fromtimestamp(session.header.time)
    cost = f" · ${usage.cost:.2f}" if usage.cost else ""
    return one_line(f"Session {session.id} · {began:%Y-%m-%d %H:%M} · {usage.prompt + usage.output:,} tokens{cost}")
