"""`pi-agent trust`."""

import click

from pi_agent.cli.console import confirm
from pi_agent.config.paths import Paths
from pi_agent.extensions.pending import awaiting_approval
from pi_agent.extensions.review import APPROVE, question_about
from pi_agent.extensions.trust import Trust
from pi_agent.frontends.stderr import warn
from pi_agent.sandbox.kept_approvals import KeptApprovals


@click.command()
@click.option("--always", is_flag=True, help="Trust this folder for good, whatever it comes to hold.")
@click.option("--revoke", is_flag=True, help="Withdraw every approval for this project.")
@click.option("-y", "--yes", is_flag=True, help="Approve without asking.")
def trust(always: bool, revoke: bool, yes: bool) -> None:
    """Show this project's code and settings that are not yet approved, and ask to approve them."""
    if always and revoke:
        raise click.UsageError("Give only one of --always and --revoke.")
    paths = Paths.find()
    if revoke:
        Trust.revoke(paths)
        KeptApprovals(paths).clear()
        click.echo(f"Nothing in {paths.project} is trusted now.")
        return
    record = Trust(paths)
    if always:
        record.approve_folder()
        click.echo(f"Everything in {paths.project} is trusted, now and later. Undo that with --revoke.")
        return
    pending = awaiting_approval(paths, record, warn)
    if pending:
        confirm(question_about(pending), yes=yes)
        record.answer([bundle for proposal in pending for bundle in proposal.bundles], APPROVE)
        click.echo(f"Trusted as they are now: {len(pending)}.")
    else:
        click.echo(f"Nothing in {paths.project} awaits approval.")
