"""`pi-agent sessions`: everything that can be done with a stored session without a model."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from pi_agent.cli import session_files
from pi_agent.cli.session_files import checkpoints_of, id_argument, read_session
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line, printable
from pi_agent.frontends.stderr import warn
from pi_agent.session import catalog
from pi_agent.session.catalog import find_session, fork_session
from pi_agent.session.log import is_session_file
from pi_agent.session.session import Session
from pi_agent.session.subagents import facts_of, subagents_of
from pi_agent.session.tree import tree_rows

if TYPE_CHECKING:
    from pi_agent.config.secrets import Secrets
    from pi_agent.session.entries import Subagent
    from pi_agent.session.tree import Row

_TREE_WIDTH = 68  # after the mark and the id
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def sessions() -> None:
    """List, search, compare, branch and export sessions. An ID is a unique prefix of an id, a name or a path."""


for _command in (session_files.diff, session_files.take, session_files.branch, session_files.recover):
    sessions.add_command(_command)


@sessions.command("list")
@click.option("--all", "everywhere", is_flag=True, help="List the sessions of every project.")
@_json_option
def list_(everywhere: bool, as_json: bool) -> None:
    """List this project's sessions, newest first."""
    found = catalog.list_sessions(Paths.find(), everywhere=everywhere, warn=warn)
    _print_summaries(found, as_json=as_json, projects=everywhere)


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@_json_option
def search(words: tuple[str, ...], as_json: bool) -> None:
    """Find the sessions, of any project, and the transcripts of sub-agents, that hold all the words."""
    from pi_agent.session.search import search_sessions

    found = search_sessions(Paths.find(), " ".join(words).split(), warn)
    _print_summaries(found, as_json=as_json, projects=True)


@sessions.command()
@id_argument
@click.option("--all", "everything", is_flag=True, help="Give every entry a row: calls, results, tools and so on.")
@_json_option
def tree(reference: str, everything: bool, as_json: bool) -> None:
    """Draw every branch. > marks the position, and * the path to it."""
    session = read_session(reference)
    if as_json:
        click.echo(msgspec.json.encode(tree_rows(session, everything=everything)))
        return
    subagents = {record.session: record for record in subagents_of(Paths.find().home, session)}
    lines = []
    for row, text in _rows_with_text(session, everything=everything):
        lines.append(f"{_position_mark(row)} {row.id}  {text}")
        lines += [_subagent_line(row, subagents[key]) for key in row.subagents]
    if subagents:
        lines.append("\n`pi-agent sessions show ID` prints the transcript of a sub-agent (↳).")
    click.echo(printable("\n".join(lines)))


@sessions.command()
@id_argument
def show(reference: str) -> None:
    """Print the current branch as Markdown."""
    from pi_agent.session.export import to_markdown

    session = read_session(reference)
    checkpoints = checkpoints_of(session)
    click.echo(to_markdown(session, checkpoints, _secrets_of(checkpoints.project), every_branch=False), nl=False)


@sessions.command()
@id_argument
def fork(reference: str) -> None:
    """Copy a session into this project, and print the new id. Of a damaged one, copy all that can be read."""
    paths = Paths.find()
    _announce(fork_session(paths, Session.read(find_session(paths, reference), salvage=True), _new_folder()))


@sessions.command()
@id_argument
@click.option("-y", "--yes", is_flag=True, help="Delete without asking.")
def delete(reference: str, yes: bool) -> None:
    """Delete a session, the sessions of its sub-agents, and its checkpoints. At a terminal it asks first."""
    paths = Paths.find()
    path = find_session(paths, reference)
    if not yes and sys.stdin.isatty():
        click.confirm(
            printable(f"Delete {path}, and its checkpoints, with any files that only they hold?"), abort=True, err=True
        )
    catalog.delete_session(paths, path)
    click.echo(printable(f"Deleted {path.stem}."))


@sessions.command()
@id_argument
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help=".html or .md")
@click.option("-y", "--yes", is_flag=True, help="Replace the file without asking.")
def export(reference: str, output: Path, yes: bool) -> None:
    """Write every branch to one self-contained page, or to Markdown."""
    from pi_agent.session.export import export, is_export

    session = read_session(reference)
    if output.exists() and not yes:
        if sys.stdin.isatty():
            click.confirm(printable(f"Replace {output}?"), abort=True, err=True)
        elif not (output.is_file() and is_export(output)):
            raise AgentError(f"{output} exists, and is not an earlier export. Add --yes to replace it.")
    checkpoints = checkpoints_of(session)
    export(session, output, checkpoints, _secrets_of(checkpoints.project))
    click.echo(printable(f"Wrote {output}."))


@sessions.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(file: Path) -> None:
    """Copy a session file of Pi or pi-agent into this project, and print the new id."""
    from pi_agent.session.pi_import import import_pi

    paths = Paths.find()
    if is_session_file(bytes(file)):
        _announce(fork_session(paths, Session.read(file), _new_folder(), imported=True))
    else:
        _announce(import_pi(file, _new_folder(), paths.project, warn))


def _rows_with_text(session: Session, *, everything: bool) -> Iterator[tuple[Row, str]]:
    if everything:
        yield from ((row, row.line()) for row in tree_rows(session, everything=True))
        return
    from pi_agent.session.outline import outline

    for item in outline(session, checkpoints_of(session)):
        note = f"  ({one_line(item.note, 36)})" if item.note else ""
        yield item.row, item.line(_TREE_WIDTH - len(note)) + note


def _position_mark(row: Row) -> str:
    if row.head:
        return ">"
    return "*" if row.current else " "


def _subagent_line(row: Row, record: Subagent) -> str:
    start = f"{row.margin}  ↳ {one_line(record.session)} "
    facts = facts_of(record)
    end = f"  ({facts})" if facts else ""
    task = one_line(record.task, max(10, _TREE_WIDTH - len(start) - len(end)))
    return f"{'':{len(row.id) + 4}}{start}{task}{end}"


def _secrets_of(project: Path) -> Secrets:
    """What knows the secrets of this project, so that they can be blanked."""
    from pi_agent.config.keys import Keys
    from pi_agent.config.secrets import Secrets
    from pi_agent.config.settings import load_settings

    paths = Paths.find(project)
    return Secrets(paths, Keys(paths, load_settings(paths)))


def _new_folder() -> Path:
    """Where this project's sessions go. Its own settings count only if they are trusted."""
    from pi_agent.cli.console import open_here
    from pi_agent.cli.running import run

    async def ask_settings() -> Path:
        async with open_here() as checkout:
            return checkout.project.session_folder()

    return run(ask_settings())


def _announce(session: Session) -> None:
    """Close a session that was just copied or imported, and print its id."""
    with closing(session):
        if not session.stored:
            raise AgentError("That session holds no prompt that can be read, so there is nothing to copy.")
        session.sync()
    click.echo(session.id)


def _print_summaries(found: list[catalog.Summary], *, as_json: bool, projects: bool) -> None:
    if as_json:
        click.echo(msgspec.json.encode(found))
        return
    lines = []
    for item in found:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.modified))
        project = f"{one_line(os.path.basename(item.project), 20):20}  " if projects else ""
        lines.append(f"{item.id}  {when}  {project}{one_line(item.name or item.prompt, 60)}")
        if item.subagent:
            lines.append(f"    ↳ a sub-agent of {item.origin}")
        if item.match:
            lines.append(f"    {item.match}")
    click.echo(printable("\n".join(lines)) or "No sessions found.", err=not lines)
