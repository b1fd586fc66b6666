"""`pi-agent approvals`."""

import json

import click
import msgspec

from pi_agent.config.paths import Paths
from pi_agent.core.text import printable, table
from pi_agent.sandbox.kept_approvals import NONE_KEPT, KeptApprovals


@click.group(invoke_without_command=True)
@click.pass_context
def approvals(context: click.Context) -> None:
    """List or remove the commands that run in this project without a question."""
    if not context.invoked_subcommand:
        context.invoke(list_)


@approvals.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print [{prefix, unsandboxed}].")
def list_(as_json: bool) -> None:
    """List the approved prefixes."""
    kept = KeptApprovals(Paths.find()).all()
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(kept)))
    else:
        click.echo(table([(approval.prefix, approval.place) for approval in kept]) or NONE_KEPT)


@approvals.command(context_settings={"ignore_unknown_options": True})  # as in `python -m pytest`
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="PREFIX")
@click.option("--all", "everything", is_flag=True, help="Remove them all.")
def remove(words: tuple[str, ...], everything: bool) -> None:
    """Ask again about commands with this prefix, such as: git push."""
    if bool(words) == everything:
        raise click.UsageError("Give either a prefix or --all.")
    kept = KeptApprovals(Paths.find())
    if everything:
        kept.clear()
        click.echo("No command is approved for good in this project now.")
        return
    prefix = " ".join(words)
    kept.remove(prefix)
    click.echo(f"Removed the approval of `{printable(prefix)}`.")
