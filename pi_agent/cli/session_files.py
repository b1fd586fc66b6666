"""The commands of `pi-agent sessions` that compare or change the project's files."""

from __future__ import annotations

import os
import sys
from collections.abc import Coroutine
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import printable
from pi_agent.frontends.stderr import report, warn
from pi_agent.session.catalog import find_session, workplace
from pi_agent.session.session import Session

if TYPE_CHECKING:
    from pi_agent.core.events import Ask, Question
    from pi_agent.session.checkpoints.recorder import Checkpoints
    from pi_agent.session.checkpoints.rewind import Rewind
    from pi_agent.session.diffs import Diff, FileDiff

T = TypeVar("T")

id_argument = click.argument("reference", metavar="ID")


@click.command()
@id_argument
@click.argument("points", nargs=-1, metavar="[FROM [TO]]")
@click.option("--stat", is_flag=True, help="Print only the files and their counts.")
def diff(reference: str, points: tuple[str, ...], stat: bool) -> None:
    """Show how the files changed, by default from the first prompt to now. In a pipe it is a patch for git apply.

    FROM and TO are ids, labels or `now`. `last` in their place is the last run.
    """
    from pi_agent.session.comparing import SESSION, comparison

    session = read_session(reference)
    checkpoints = checkpoints_of(session)
    chosen = comparison(session, checkpoints, points or [SESSION])
    found = chosen.diff(session, checkpoints, counts_only=stat)
    if not found.files:
        warn(f"{chosen.title}: no file changed.")
    elif stat:
        click.echo(found.stat())
    elif sys.stdout.isatty():
        from pi_agent.frontends.terminal.diff_viewer import page_diff

        page_diff(found, chosen.title)
    else:
        _write_patch(found)


@click.command()
@id_argument
@click.argument("entry")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("-y", "--yes", is_flag=True, help="Take them without asking.")
def take(reference: str, entry: str, paths: tuple[str, ...], yes: bool) -> None:
    """Bring these files or folders from ENTRY, on any branch. The session stays on its own branch."""
    from pi_agent.session import taking
    from pi_agent.session.checkpoints.recorder import Checkpoints

    here = Paths.find()
    with closing(Session.open(find_session(here, reference))) as session:
        checkpoints = checkpoints_of(session)
        if checkpoints.paths != here and checkpoints.paths.project_key == here.project_key:
            checkpoints = Checkpoints(here, report)  # the files come to the worktree in which the user names them
        project = checkpoints.project
        chosen = taking.in_project(paths, here.cwd if here.project == project else project, project)
        took = _run(taking.take(session, session.find(entry), chosen, checkpoints, confirm=_asker(yes=yes)))
    click.echo(printable(took.report))


@click.command()
@id_argument
@click.argument("entry")
@click.option("--restore-files", is_flag=True, help="Put the project's files back as they were there.")
@click.option("--everything", is_flag=True, help="With --restore-files, undo other people's changes too.")
@click.option("-y", "--yes", is_flag=True, help="Restore without asking.")
def branch(reference: str, entry: str, restore_files: bool, everything: bool, yes: bool) -> None:
    """Continue from just before a user message, or just after any other entry. ENTRY is an id or a label."""
    from pi_agent.session import branching

    def announce(result: branching.Branched) -> None:
        side = "after" if session.head == target.id else "before"
        click.echo(printable(f"{result.report}\nSession {session.id} continues from just {side} {target.id}.".lstrip()))

    with closing(Session.open(find_session(Paths.find(), reference))) as session:
        target = session.find(entry)
        checkpoints = checkpoints_of(session)
        if restore_files:
            branching.tree_at(session, target, checkpoints)
        move = branching.branch(
            session,
            target,
            checkpoints,
            restore_files=restore_files,
            confirm=_asker(yes=yes),
            everything=everything,
            on_moved=announce,
        )
        _run(move)


@click.command()
@id_argument
@click.argument("entry")
def recover(reference: str, entry: str) -> None:
    """Bring back the git branches, tags and stashes that existed at ENTRY. None that exists now is changed."""
    from pi_agent.session.branching import tree_at
    from pi_agent.session.checkpoints.listing import shown
    from pi_agent.session.checkpoints.recovery import recoveries

    session = read_session(reference)
    checkpoints = checkpoints_of(session)
    tree = tree_at(session, session.find(entry), checkpoints)
    repositories = recoveries(checkpoints.store, tree, checkpoints.store.listing(tree))
    if not repositories:
        raise AgentError("Nothing was changed: that checkpoint holds no commits.")
    for repository in repositories:
        lines = [f"recovered {line}" for line in repository.recover()] or ["nothing is missing"]
        for line in lines:
            click.echo(f"{shown(repository.path)}: {line}")


def read_session(reference: str) -> Session:
    return Session.read(find_session(Paths.find(), reference))


def checkpoints_of(session: Session) -> Checkpoints:
    """The checkpoints of the folder that the session has worked in. They are off if there is no such folder."""
    from pi_agent.session.checkpoints.recorder import Checkpoints

    here = Paths.find()
    paths = workplace(here, session)
    return Checkpoints(paths or here, report, enabled=paths is not None)


def _write_patch(found: Diff) -> None:
    """Write the patch, with true values and bytes. What the reader should know of it goes to stderr."""
    from pi_agent.session.checkpoints.listing import first_few

    click.echo(found.patch, nl=False)
    left_out = [file.name for file in found.files if not file.fits_a_patch]
    if left_out:
        warn(f"The patch leaves out what is outside the project or too large to store: {first_few(left_out)}.")
    secret = [file.name for file in found.files if file.fits_a_patch and _holds_secrets(file)]
    if secret:
        warn(f"The patch holds the true values of {first_few(secret)}. Read it before you share it.")


def _holds_secrets(file: FileDiff) -> bool:
    """Going by its name, or by the one that it had. If only its name or mode changed, the patch holds none of it."""
    from pi_agent.config.secret_files import holds_secrets

    if not file.hunks and not file.binary:
        return False
    return any(holds_secrets(Path(os.fsdecode(path)).name) for path in (file.old_path, file.path))


def _run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    with asyncio.Runner() as runner:
        return runner.get_loop().run_until_complete(work)  # not run(), under which Ctrl-C waits for the answer


def _asker(*, yes: bool) -> Ask:
    """A function that asks before files change. A refusal raises, so that not even the position changes."""
    from pi_agent.cli.console import confirm, show
    from pi_agent.session.checkpoints.rewind import RestoreQuestion

    async def ask(question: Question) -> str:
        if isinstance(question, RestoreQuestion) and sys.stdin.isatty() and not yes:
            show(question)
            click.echo(printable(question.title))
            _review(question.rewind)
        else:
            confirm(question, yes=yes)
        return question.options[0]

    return ask


def _review(rewind: Rewind) -> None:
    """Let the user see the diff or choose the files. Raises ClickException if they decline."""
    from pi_agent.frontends.terminal.diff_viewer import page_diff

    def read_answer() -> str:
        text = "d shows the diff, and c chooses the files. Go on? [y/N]"
        return str(click.prompt(text, default="n", show_default=False)).strip().lower()

    while (answer := read_answer()) == "d":
        page_diff(rewind.diff([change for change in rewind.changes if not change.kept]), "What would change")
    if answer == "c":
        ticked = set()
        for change in rewind.choices:
            if click.confirm(f"{change.effect} {change.explained}?", default=not change.kept):
                ticked.add(change.path)
        rewind.choose(ticked)
    elif answer not in ("y", "yes"):
        raise click.ClickException("Nothing was changed.")
