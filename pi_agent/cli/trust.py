"""`pi-agent trust`."""

import click

from pi_agent.cli.console import confirm
from pi_agent.config.paths import Paths
from pi_agent.config.settings import PROJECT_FILE
from pi_agent.core.errors import AgentError, explain
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Scan, own_roots
from pi_agent.extensions.mcp import PROJECT_FILE as MCP_FILE
from pi_agent.extensions.packs.review import pending_packs
from pi_agent.extensions.review import APPROVE, Proposal, question_about
from pi_agent.extensions.skills.shipped import is_as_shipped
from pi_agent.extensions.trust import Trust
from pi_agent.frontends.stderr import warn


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
        click.echo(f"Nothing in {paths.project} is trusted now.")
        return
    record = Trust(paths)
    if always:
        record.approve_folder()
        click.echo(f"Everything in {paths.project} is trusted, now and later. Undo that with --revoke.")
        return
    pending = awaiting_approval(paths, record)
    if pending:
        confirm(question_about(pending), yes=yes)
        record.answer([bundle for proposal in pending for bundle in proposal.bundles], APPROVE)
        click.echo(f"Trusted as they are now: {len(pending)}.")
    else:
        click.echo(f"Nothing in {paths.project} awaits approval.")


def awaiting_approval(paths: Paths, record: Trust) -> list[Proposal]:
    pending = [record.propose(bundle) for bundle in _project_bundles(paths) if not record.covers(bundle)]
    return pending + pending_packs(paths, record)


def _project_bundles(paths: Paths) -> list[Bundle]:
    bundles = [Bundle.of_file(file) for name in (PROJECT_FILE, MCP_FILE) if (file := paths.project / name).is_file()]
    for found in Scan([root for root in own_roots(paths) if not root.trusted]).skills:
        try:
            if (bundle := Bundle.of_skill(found)).imports_pi_agent() and not is_as_shipped(found.name, bundle):
                bundles.append(bundle)
        except (AgentError, OSError) as error:
            warn(f"{found.path} is left out: {explain(error)}")
    return bundles
