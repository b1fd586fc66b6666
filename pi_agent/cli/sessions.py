"""`pi-agent sessions`: everything that can be done with a stored session without a model."""

from __future__ import annotations

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line, printable
from pi_agent.frontends.stderr import report, warn
from pi_agent.session import catalog
from pi_agent.session.catalog import find_session, fork_session
from pi_agent.session.log import is_session_file
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows

if TYPE_CHECKING:
    from pi_agent.core.events import Question
    from pi_agent.session.checkpoints.recorder import Checkpoints
    from pi_agent.session.entries import TreeEntry

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_id_argument = click.argument("reference", metavar="ID")


@click.group()
def sessions() -> None:
    """List, search, branch, export and import sessions. An ID is a unique prefix of an id, a name or a path."""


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
    """Find the sessions, of any project, that hold all the words."""
    found = catalog.search_sessions(Paths.find(), " ".join(words).split(), warn)
    _print_summaries(found, as_json=as_json, projects=True)


@sessions.command()
@_id_argument
@click.option("--all", "everything", is_flag=True, help="Include changes of instructions, tools, model and state.")
@_json_option
def tree(reference: str, everything: bool, as_json: bool) -> None:
    """Draw every branch. > marks the position, and * the path to it."""
    rows = tree_rows(_read(reference), everything=everything)
    marks = (">" if row.head else "*" if row.current else " " for row in rows)
    lines = (f"{mark} {row.id}  {row.line()}" for mark, row in zip(marks, rows, strict=True))
    click.echo(msgspec.json.encode(rows) if as_json else printable("\n".join(lines)))


@sessions.command()
@_id_argument
def show(reference: str) -> None:
    """Print the current branch as Markdown."""
    from pi_agent.session.export import to_markdown

    click.echo(to_markdown(_read(reference), every_branch=False), nl=False)


@sessions.command()
@_id_argument
@click.argument("entry")
@click.option("--restore-files", is_flag=True, help="Put the project's files back as they were there.")
@click.option("--everything", is_flag=True, help="With --restore-files, undo other people's changes too.")
@click.option("-y", "--yes", is_flag=True, help="Restore without asking.")
def branch(reference: str, entry: str, restore_files: bool, everything: bool, yes: bool) -> None:
    """Continue from just before a user message, or just after any other entry. ENTRY is an id or a label."""
    import asyncio

    from pi_agent.cli.console import confirm
    from pi_agent.session import branching
    from pi_agent.session.checkpoints.rewind import RESTORE

    async def ask(question: Question) -> str:
        confirm(question, yes=yes)  # a refusal raises, so not even the position changes
        return RESTORE

    def announce(result: branching.Branched) -> None:
        side = "after" if session.head == target.id else "before"
        click.echo(printable(f"{result.report}\nSession {session.id} continues from just {side} {target.id}.".lstrip()))

    with closing(Session.open(find_session(Paths.find(), reference))) as session, asyncio.Runner() as runner:
        target = session.find(entry)
        checkpoints = _checkpoints_of(session)
        if restore_files:
            _tree_for(session, target, checkpoints)
        move = branching.branch(
            session,
            target,
            checkpoints,
            restore_files=restore_files,
            confirm=ask,
            everything=everything,
            on_moved=announce,
        )
        runner.get_loop().run_until_complete(move)  # not run(), under which Ctrl-C waits for the answer


@sessions.command()
@_id_argument
@click.argument("entry")
def recover(reference: str, entry: str) -> None:
    """Bring back the git branches, tags and stashes that existed at ENTRY. None that exists now is changed."""
    from pi_agent.session.checkpoints.listing import shown
    from pi_agent.session.checkpoints.recovery import recoveries

    session = _read(reference)
    checkpoints = _checkpoints_of(session)
    tree = _tree_for(session, session.find(entry), checkpoints)
    repositories = recoveries(checkpoints.store, tree, checkpoints.store.listing(tree))
    if not repositories:
        raise AgentError("Nothing was changed: that checkpoint holds no commits.")
    for repository in repositories:
        lines = [f"recovered {line}" for line in repository.recover()] or ["nothing is missing"]
        for line in lines:
            click.echo(f"{shown(repository.path)}: {line}")


@sessions.command()
@_id_argument
def fork(reference: str) -> None:
    """Copy a session into this project, and print the new id. Of a damaged one, copy all that can be read."""
    paths = Paths.find()
    _announce(fork_session(paths, Session.read(find_session(paths, reference), salvage=True), _new_folder()))


@sessions.command()
@_id_argument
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
@_id_argument
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help=".html or .md")
@click.option("-y", "--yes", is_flag=True, help="Replace the file without asking.")
def export(reference: str, output: Path, yes: bool) -> None:
    """Write every branch to one self-contained page, or to Markdown."""
    from pi_agent.session.export import export, is_export

    session = _read(reference)
    if output.exists() and not yes:
        if sys.stdin.isatty():
            click.confirm(printable(f"Replace {output}?"), abort=True, err=True)
        elif not (output.is_file() and is_export(output)):
            raise AgentError(f"{output} exists, and is not an earlier export. Add --yes to replace it.")
    export(session, output)
    click.echo(printable(f"Wrote {output}."))


@sessions.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(file: Path) -> None:
    """Copy a session file of Pi or pi-agent into this project, and print the new id."""
    from pi_agent.session.pi_import import import_pi

    paths = Paths.find()
    if is_session_file(bytes(file)):
        _announce(fork_session(paths, Session.read(file), _new_folder()))
    else:
        _announce(import_pi(file, _new_folder(), paths.project, warn))


def _read(reference: str) -> Session:
    return Session.read(find_session(Paths.find(), reference))


def _new_folder() -> Path:
    """Where this project's sessions go. Its own settings count only if they are trusted."""
    from pi_agent.cli.console import open_here
    from pi_agent.cli.running import run

    async def ask_settings() -> Path:
        async with open_here() as checkout:
            return checkout.project.session_folder()

    return run(ask_settings())


def _announce(session: Session) -> None:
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
        lines += [f"    {item.match}"] if item.match else []
    click.echo(printable("\n".join(lines)) or "No sessions found.", err=not lines)


def _tree_for(session: Session, entry: TreeEntry, checkpoints: Checkpoints) -> str:
    """The checkpoint of an entry. Raises AgentError if there is none."""
    from pi_agent.session.branching import why_no_checkpoint
    from pi_agent.session.checkpoints.points import checkpoint_for

    tree, _ = checkpoint_for(session, entry)
    if not tree or not checkpoints.has(session, tree):
        raise AgentError(f"Nothing was changed: {why_no_checkpoint(session, checkpoints, tree)}")
    return tree


def _checkpoints_of(session: Session) -> Checkpoints:
    """For the folder that the session has worked in. Off if there is none."""
    from pi_agent.session.checkpoints.recorder import Checkpoints

    here = Paths.find()
    paths = catalog.workplace(here, session)
    return Checkpoints(paths or here, report, enabled=paths is not None)
