"""`pi-agent pair`."""

import json
import sqlite3
from typing import TYPE_CHECKING

import click

from pi_agent.config.paths import Paths
from pi_agent.core.text import printable

if TYPE_CHECKING:
    from pi_agent.frontends.serve.channels.pairing import Pairing


@click.command()
@click.argument("code", required=False)
@click.option("--owner", is_flag=True, help="They may also approve things, and get the jobs' messages.")
@click.option("--remove", metavar="SENDER", help="Take a sender's access away.")
@click.option("--json", "as_json", is_flag=True, help="Print those who wait as JSON.")
def pair(code: str | None, owner: bool, remove: str | None, as_json: bool) -> None:
    """Let the sender who was given CODE chat with this project's agent. The first one becomes its owner.

    With no code, list who waits and who is paired.
    """
    from pi_agent.frontends.serve.channels.address import Address
    from pi_agent.frontends.serve.channels.outbox import Outbox
    from pi_agent.frontends.serve.channels.pairing import Pairing
    from pi_agent.frontends.serve.database import Database

    actions = [given for given in (code, remove, as_json) if given]
    if len(actions) > 1:
        raise click.UsageError("Give only one of CODE, --remove and --json.")
    if owner and not code:
        raise click.UsageError("--owner needs a CODE.")
    with Database(Paths.find()) as database:
        pairing = Pairing(database)
        outbox = Outbox(database)
        if code:
            with database.transaction():
                sender = pairing.approve(code, as_owner=owner)
                outbox.put(Address(sender["channel"], sender["chat"]), "You are paired. What can I do for you?")
            role = ", as an owner" if sender["owner"] else ""
            click.echo(f"Paired {_describe(sender)}{role}.")
        elif remove:
            click.echo(printable(f"Removed {pairing.remove(remove)}."))
        elif as_json:
            columns = ("code", "channel", "sender", "name")
            click.echo(json.dumps([{name: row[name] for name in columns} for row in pairing.waiting()], indent=2))
        else:
            _list(pairing)


def _list(pairing: "Pairing") -> None:
    lines = [f"waiting  {_describe(row)}: pi-agent pair {row['code']}" for row in pairing.waiting()]
    for row in pairing.paired():
        role = "owner" if row["owner"] else "paired"
        lines.append(f"{role:<7}  {_describe(row)}")
    click.echo("\n".join(lines) or "Nobody yet. Write to your bot while `pi-agent serve` runs here, to get a code.")


def _describe(row: sqlite3.Row) -> str:
    """A sender's address, and their name if that says more."""
    text = f"{row['channel']}:{row['sender']}"
    if row["name"] not in ("", row["sender"]):
        text += f" ({row['name']})"
    return printable(text)
