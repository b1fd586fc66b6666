"""`pi-agent mcp`: the shell's commands for MCP servers. The work is done by `extensions/mcp/manager.py`."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from pi_agent.cli.console import open_here, trust_option
from pi_agent.cli.running import run
from pi_agent.core.text import printable

if TYPE_CHECKING:
    from pi_agent.extensions.mcp.manager import Manager


@click.group()
def mcp() -> None:
    """Add MCP servers, see their state, and sign in to them."""


class _AddCommand(click.Command):
    """Asks for `--` wherever an option could be meant for the server's command, such as Docker's `-e`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        advice = "Put -- before the server's command, as in: pi-agent mcp add NAME -- npx -y PACKAGE"
        has_separator = "--" in args
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None
        given = ctx.params
        if not has_separator and (given["env"] or given["project"]) and len(given["target"] or ()) > 1:
            raise click.UsageError(f"It is not clear whose options these are. {advice}", ctx)
        return rest


@mcp.command(cls=_AddCommand)
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGUMENT]...")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@click.option("--project", is_flag=True, help="Add it to this project's .mcp.json, not to your own list.")
def add(name: str, target: tuple[str, ...], env: tuple[str, ...], header: tuple[str, ...], project: bool) -> None:
    """Add a server. A value may hold ${VAR}, which keeps a secret out of the file."""
    from pi_agent.extensions.mcp.manager import entry_for

    entry = entry_for(list(target))
    if (env and "url" in entry) or (header and "command" in entry):
        raise click.UsageError("--env is for a command, and --header is for a URL.")
    if env:
        entry["env"] = _pairs(env, "=", "--env")
    if header:
        entry["headers"] = {key: value.strip() for key, value in _pairs(header, ":", "--header").items()}

    async def work(manager: "Manager") -> str:
        return f"{manager.add(name, entry, to_project=project)} Try it with `pi-agent mcp list`."

    _manage(work)


@mcp.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the names of the tools and prompts.")
@trust_option
def list_servers(as_json: bool, trust: bool) -> None:
    """Start every server, and show its state."""

    async def work(manager: "Manager") -> str:
        await asyncio.gather(*(manager.restart(row["name"]) for row in manager.rows()))
        if as_json:
            return json.dumps(manager.rows(), indent=2)
        return manager.overview()

    _manage(work, trust=trust)


@mcp.command()
@click.argument("name")
@trust_option
def remove(name: str, trust: bool) -> None:
    """Take a server out of its file, and sign out of it."""
    _manage(lambda manager: manager.remove(name), trust=trust)


@mcp.command()
@click.argument("name")
@trust_option
def login(name: str, trust: bool) -> None:
    """Sign in with $BROWSER, or with a browser on another machine."""
    _manage(lambda manager: manager.login(name, _ask), trust=trust)


@mcp.command()
@click.argument("name")
@trust_option
def logout(name: str, trust: bool) -> None:
    """Delete a server's tokens, and revoke them."""
    _manage(lambda manager: manager.logout(name), trust=trust)


def _manage(work: Callable[["Manager"], Awaitable[str]], *, trust: bool = False) -> None:
    """Do some work on this folder's servers, and print its report."""
    from pi_agent.extensions.mcp.manager import Manager

    async def main() -> None:
        async with open_here(trust=trust) as checkout:
            manager = Manager(checkout.servers, checkout.project.trust)
            await manager.load()
            click.echo(printable(await work(manager)))

    run(main())


def _pairs(items: Sequence[str], separator: str, option: str) -> dict[str, str]:
    """Split each of an option's values into a name and a value."""
    pairs = {}
    for item in items:
        name, found, value = item.partition(separator)
        if not (found and name.strip()):
            raise click.UsageError(f"{option} takes NAME{separator}VALUE.")
        pairs[name.strip()] = value
    return pairs


async def _ask(question: str, options: Sequence[str] = (), *, detail: str = "", draft: str = "") -> str | None:
    """Ask for a line on stdin. If stdin has ended, this waits until it is cancelled, as the browser may yet answer."""
    click.echo(printable(f"{detail}\n{question}:"))
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        line = b""
        with suppress(OSError, RuntimeError):  # the input or the loop is closed
            # Not through sys.stdin, whose lock a waiting thread would still hold at the exit.
            while not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
                line += byte
            if line:
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return await lines.get()
