"""`pi-agent pack`."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import click
import msgspec

from pi_agent.cli.console import confirm, open_here, print_table
from pi_agent.cli.running import run
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain, suggest
from pi_agent.core.text import printable
from pi_agent.extensions.packs.create import create_pack
from pi_agent.extensions.packs.install import Installer, PackNews
from pi_agent.extensions.packs.lock import Pack, update_lock
from pi_agent.extensions.packs.sources import Source
from pi_agent.extensions.packs.store import LockedPacks
from pi_agent.extensions.trust import Trust
from pi_agent.frontends.stderr import report, warn
from pi_agent.sandbox.launcher import Launcher

T = TypeVar("T")

user_option = click.option("--user", is_flag=True, help="Use your own lock, which every project loads.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")


@click.group()
def pack() -> None:
    """Share skills between projects. pi-agent.lock keeps them the same on every machine."""


@pack.command()
@click.argument("source", metavar="SOURCE[@REF]")
@click.option("--skill", "only", multiple=True, metavar="NAME", help="Take only this skill or prompt. Can be repeated.")
@click.option("--name", default="", metavar="NAME", help="The pack's name in the lock.")
@user_option
@yes_option
def add(source: str, only: tuple[str, ...], name: str, user: bool, yes: bool) -> None:
    """Install a pack from a folder, a git URL, or OWNER/REPO on GitHub."""
    packs = _locked_packs(user)
    wanted = replace(Source.parse(source, packs.file.parent), name=name, only=only)
    added = _installer(packs, yes).add(wanted)
    click.echo(f"Locked {added.name} in {packs.paths.short(packs.file)}.")
    for skill, pins in added.dependencies.items():
        click.echo(printable(f"  {skill} needs {', '.join(pins)}"))


@pack.command()
@user_option
@yes_option
def sync(user: bool, yes: bool) -> int:
    """Install exactly what the lock says."""
    packs = _locked_packs(user)

    def sync_one(locked: Pack) -> str:
        _installer(packs, yes).sync(locked)
        return f"is ready, from {locked.origin}"

    return _for_each(packs, "", sync_one)


@pack.command()
@click.argument("target", metavar="[NAME[@REF]]", default="")
@user_option
@yes_option
def update(target: str, user: bool, yes: bool) -> int:
    """Show what has changed at a pack's source, and lock that. With no name, do so for every pack."""
    packs = _locked_packs(user)
    name, _, ref = target.partition("@")
    if ref and not name:
        raise click.UsageError("A ref needs a pack: NAME@REF.")

    def update_one(old: Pack) -> str:
        installer = _installer(packs, yes)
        new = installer.add(replace(Source.of(old, packs.file.parent), ref=ref or old.ref))
        newer = "" if ref else installer.newer_ref(new)
        if new != old:
            outcome = f"is updated, from {new.origin}"
        elif newer:
            outcome = f"stays at {new.ref}"
        else:
            outcome = "is up to date"
        if newer:
            outcome += f", and {newer} is newer. {_how_to_update(packs, new, newer)}"
        return outcome

    return _for_each(packs, name, update_one)


@pack.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def outdated(as_json: bool) -> int:
    """Say which packs, the project's or your own, have a newer version. Nothing is changed."""
    rows = []
    code = 0
    for packs in _both_locks():
        for locked in packs.locked().values():
            try:
                news = _installer(packs, yes=False).check(locked)
            except (AgentError, OSError) as error:
                warn(f"{locked.name}: {explain(error)}")
                code = 1
                continue
            if news.newer_ref or news.changed:
                rows.append({"name": locked.name, "scope": packs.scope, "ref": locked.ref, **asdict(news)})
                if not as_json:
                    click.echo(printable(_describe_news(packs, locked, news)))
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif not rows and not code:
        click.echo("No pack is outdated.")
    return code


@pack.command()
@click.argument("name")
@user_option
def remove(name: str, user: bool) -> None:
    """Take a pack out of the lock. Its stored files stay, as other projects may use them."""
    packs = _locked_packs(user)
    update_lock(packs.file, _find(packs, name).name, None)
    click.echo(f"Removed {name}.")


@pack.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_packs(as_json: bool) -> None:
    """List the project's packs and your own, with their status."""
    rows = []
    for packs in _both_locks():
        for locked in packs.locked().values():
            state = {"scope": packs.scope, "status": packs.status(locked), "path": str(packs.root(locked).base)}
            rows.append(msgspec.structs.asdict(locked) | state)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        columns = ["name", "scope", "status", "source", "ref"]
        table = [[*(row[column] for column in columns), row["commit"][:12]] for row in rows]
        print_table([[*map(str.upper, columns), "COMMIT"], *table])
    else:
        click.echo("There are no packs. Install one with `pi-agent pack add SOURCE`.")


@pack.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.argument("names", metavar="[NAME]...", nargs=-1)
@yes_option
def create(folder: Path, names: tuple[str, ...], yes: bool) -> None:
    """Copy skills, with their tests, and prompts into a pack, new or not. With no names, take all of the project's."""
    lines = create_pack(folder, names, Paths.find(), partial(confirm, yes=yes))
    click.echo(printable("\n".join(lines)))


def _describe_news(packs: LockedPacks, locked: Pack, news: PackNews) -> str:
    state = "has changed at its source"
    if news.newer_ref:
        state = f"is at {locked.ref}, and {news.newer_ref} is newer"
    return "\n  ".join([f"{locked.name} {state}. {_how_to_update(packs, locked, news.newer_ref)}.", *news.hidden])


def _how_to_update(packs: LockedPacks, locked: Pack, ref: str) -> str:
    target = f"{locked.name}@{ref}" if ref else locked.name
    return f"Run `pi-agent pack update {target}{packs.flag}`"


def _locked_packs(user: bool) -> LockedPacks:
    paths = Paths.find()
    return LockedPacks(paths, Trust(paths), user)


def _both_locks() -> list[LockedPacks]:
    return [_locked_packs(user=False), _locked_packs(user=True)]


def _installer(packs: LockedPacks, yes: bool) -> Installer:
    return Installer(packs, partial(confirm, yes=yes), _with_launcher, report)


def _with_launcher(work: Callable[[Launcher], Awaitable[T]], /) -> T:
    """Run one step in an event loop of its own. Questions come between the steps, where Ctrl-C works."""

    async def step() -> T:
        async with open_here(quiet=True) as checkout:
            return await work(checkout.launcher)

    return run(step())


def _find(packs: LockedPacks, name: str) -> Pack:
    locked = packs.locked()
    if name not in locked:
        hint = suggest(name, list(locked)) if locked else "`pi-agent pack list` shows the packs."
        raise AgentError(f"{packs.file} has no pack {name!r}. {hint}")
    return locked[name]


def _for_each(packs: LockedPacks, name: str, action: Callable[[Pack], str]) -> int:
    """Act on the named pack, or on all, and return the exit code. One that fails does not hold up the others."""
    code = 0
    chosen = [_find(packs, name)] if name else packs.locked().values()
    if not chosen:
        click.echo(f"No packs are locked in {packs.file}.")
    for locked in chosen:
        try:
            click.echo(f"{locked.name} {action(locked)}.")
        except (AgentError, OSError, click.ClickException) as error:
            warn(f"{locked.name}: {explain(error)}")
            code = 1
    return code
