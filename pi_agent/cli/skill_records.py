"""The commands of `pi-agent skills` that read or change the skills' record. `/skills` has the same ones."""

import json
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from pi_agent.cli.console import open_here, show, trust_option
from pi_agent.cli.running import run
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Event, Notice, Question, Status
from pi_agent.core.messages import Json
from pi_agent.core.text import printable
from pi_agent.extensions.discovery import Discovered, own_roots
from pi_agent.extensions.packs.lock import LOCK_FILE
from pi_agent.extensions.skills.listing import listing, row, with_bundled
from pi_agent.frontends.stderr import report, warn

if TYPE_CHECKING:
    from pi_agent.extensions.skills.manager import SkillManager

T = TypeVar("T")

_UNKNOWABLE = "This shell is in the agent's sandbox, where skills' approval, status and record cannot be known."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_argument = click.argument("version", type=int, required=False)


@click.command("list")
@json_option
@trust_option
def list_skills(as_json: bool, trust: bool) -> None:
    """List the skills, with their status, use and tools."""

    async def load() -> list[Json]:
        async with open_here(trust=trust, quiet=True) as checkout:
            checkout.listeners.append(_report_progress)
            await checkout.load_skills()
            await checkout.skills.backlog.finish()
            checkout.listeners.append(_report_notice)
            return await checkout.skill_manager().rows()

    paths = Paths.find()
    if _is_in_sandbox():
        warn(f"{_UNKNOWABLE} Packs are left out. The user sees it all with /skills.")
        unknown = dict.fromkeys(("calls", "errors", "seconds"))
        rows = [row(found, "unknown") | unknown for found in Discovered(own_roots(paths)).skills]
    elif _may_have_skills(paths):
        rows = run(load())
    else:
        rows = []
    rows = with_bundled(rows)
    click.echo(json.dumps(rows, indent=2) if as_json else listing(rows))


@click.command()
@click.argument("name")
@json_option
def log(name: str, as_json: bool) -> None:
    """List a skill's versions, newest first, with their use and failures."""
    if as_json:
        click.echo(json.dumps(_manage(lambda manager: manager.log_as_json(name)), indent=2))
    else:
        click.echo(printable(_manage(lambda manager: manager.log(name))))


@click.command()
@click.argument("name")
@version_argument
def diff(name: str, version: int | None) -> None:
    """Show what has changed since a version, by default the one before this one."""
    show(Question("", [], _manage(lambda manager: manager.diff(name, version)), "diff"))


@click.command()
@click.argument("name")
@version_argument
def rollback(name: str, version: int | None) -> None:
    """Restore a version's files, by default those of the one before this one."""
    click.echo(printable(_manage(lambda manager: manager.rollback(name, version))))


@click.command()
@click.argument("name")
def disable(name: str) -> None:
    """Switch a skill off, and keep its files. It may be one skill of a pack."""
    click.echo(printable(_manage(lambda manager: manager.switch(name, enabled=False))))


@click.command()
@click.argument("name")
def enable(name: str) -> None:
    """Switch a disabled skill on again."""
    click.echo(printable(_manage(lambda manager: manager.switch(name, enabled=True))))


COMMANDS = [list_skills, log, diff, rollback, disable, enable]


def require_own_shell(instead: str) -> None:
    """Raise AgentError if this runs in the agent's sandbox, which hides the records. `instead` says what to do."""
    if _is_in_sandbox():
        raise AgentError(f"{_UNKNOWABLE} {instead}")


def _may_have_skills(paths: Paths) -> bool:
    """Whether there is anything to load. Importing the loader would otherwise be most of the command's time."""
    has_packs = any((folder / LOCK_FILE).is_file() for folder in (paths.project, paths.home))
    return has_packs or bool(Discovered(own_roots(paths)).skills)


def _is_in_sandbox() -> bool:
    """Whether the home is read-only, as the sandbox makes it. Under Landlock only an attempt to write shows that."""
    probe = Paths.find().home / f".probe-{os.urandom(6).hex()}"
    try:
        probe.touch()
    except OSError:
        return True
    probe.unlink()
    return False


def _manage(work: Callable[["SkillManager"], Awaitable[T]]) -> T:
    """Do some work with the skill manager of the working directory."""

    async def in_checkout() -> T:
        async with open_here(quiet=True) as checkout:
            return await work(checkout.skill_manager())

    require_own_shell("The user can run this as /skills, or in a shell of their own.")
    return run(in_checkout())


def _report_progress(event: Event) -> None:
    if isinstance(event, Status):
        report(event)


def _report_notice(event: Event) -> None:
    if isinstance(event, Notice):
        report(event)
