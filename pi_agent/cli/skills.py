"""`pi-agent skills`: everything here works with no model."""

import shutil

import click

from pi_agent.cli.console import open_here, trust_option
from pi_agent.cli.running import run
from pi_agent.cli.skill_records import COMMANDS, require_own_shell
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.messages import Image, text_of
from pi_agent.core.text import printable
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, Found, Root, own_roots
from pi_agent.extensions.skills import scaffold
from pi_agent.extensions.skills.adding import add_skill, create_skill
from pi_agent.extensions.skills.shipped import SHIPPED_ROOT
from pi_agent.frontends.stderr import report, warn

user_option = click.option("--user", is_flag=True, help="In your own folder, which every project loads.")


@click.group()
def skills() -> None:
    """List, create, test and run skills, and go back to their earlier versions."""


for record_command in COMMANDS:
    skills.add_command(record_command)


@skills.command()
@click.argument("name")
@user_option
def new(name: str, user: bool) -> None:
    """Create a skill with a test."""
    folder = create_skill(Paths.find(), name, scaffold.new_skill(name), user=user)
    click.echo(f"Created {folder}. Try `pi-agent skills test {name}`.")


@skills.command()
@click.argument("name")
@user_option
def add(name: str, user: bool) -> None:
    """Switch on a bundled skill, or make a pack's skill your own, by copying it into skills/."""
    click.echo(printable(add_skill(Paths.find(), name, user=user)))


@skills.command()
@click.argument("name")
@user_option
def remove(name: str, user: bool) -> None:
    """Take a skill out of skills/. Its files move to a trash folder under the agent's home."""
    paths = Paths.find()
    roots = [root for root in own_roots(paths) if not root.documents_only and root.trusted == user]
    found = _find(name, roots, "For your own folder add --user, and for a pack use `pi-agent pack remove`.")
    trash = paths.new_trash_folder(name)
    for path in scaffold.parts_of(found):
        shutil.move(path, trash)
    click.echo(f"Moved {paths.short(found.path)} to {trash}.")


@skills.command()
@click.argument("name")
def promote(name: str) -> None:
    """Move one of the project's skills to your own folder, which every project loads."""
    from pi_agent.extensions.records.versions import record_key

    require_own_shell("Tell the user to run this.")

    async def move() -> str:
        async with open_here() as checkout:
            paths = checkout.paths
            roots = {root.label: root for root in own_roots(paths)}
            if "project" not in roots or "user" not in roots:
                raise AgentError("This project's skills are your own already.")
            found = _find(name, [roots["project"]])
            if found.files and not checkout.skills.vetting.is_trusted(found, Bundle.of_skill(found)):
                raise AgentError(f"{name} is not trusted as it is now. Review it with `pi-agent trust` first.")
            scaffold.move(found, paths.home / "skills")
            old = record_key(paths, roots["project"], name)
            new = record_key(paths, roots["user"], name)
            await checkout.skills.recorder.with_store(lambda store: store.move(old, new))
            return f"Moved {paths.short(found.path)} to {paths.home / 'skills'}. Every project now loads it."

    click.echo(run(move()))


def _find(name: str, roots: list[Root], advice: str = "") -> Found:
    """The first skill of this name. If there is none, the error ends with `advice`."""
    found = {item.name: item for item in reversed(Discovered(roots).skills)}
    if name not in found:
        raise AgentError(f"There is no skill {name!r} here. {suggest(name, list(found))} {advice}".strip())
    return found[name]


@skills.command()
@click.argument("name")
@trust_option
def test(name: str, trust: bool) -> None:
    """Run a skill's tests, in its own environment."""
    from pi_agent.extensions.workers.runner import SkillRunner

    if not trust:
        require_own_shell("A skill's tests run when it is saved, and that call's result reports them.")

    async def run_tests() -> str:
        async with open_here(trust=trust) as checkout:
            found = _find(name, [*checkout.skill_roots(), SHIPPED_ROOT])
            bundle = Bundle.of_skill(found)
            if not bundle.tests:
                raise AgentError(f"{found.path} has no test_*.py.")
            if not checkout.skills.vetting.is_trusted(found, bundle):
                raise AgentError(
                    f"{name} is not trusted as it is now. Review it with `pi-agent trust`, or add --trust."
                )
            return await SkillRunner(found, bundle, checkout.skills.workers).run_tests()

    click.echo(run(run_tests()))


@skills.command("run")
@click.argument("tool")
@click.argument("arguments", metavar="['JSON']", default="{}")
@trust_option
def run_tool(tool: str, arguments: str, trust: bool) -> int:
    """Call a tool, and print its result."""
    from pi_agent.engine.interface_agent import InterfaceAgent
    from pi_agent.providers.wire import parse_call

    call = parse_call("", tool, arguments)
    if call.problem:
        raise click.UsageError(call.problem)

    if not trust:
        require_own_shell("Call the tool itself.")

    async def call_tool() -> int:
        async with InterfaceAgent.open(trust=trust, store=False, on_event=report) as agent:
            output = await agent.call_tool(tool, **call.arguments)
        images = [f"[an image, {block.media_type}]" for block in output.content if isinstance(block, Image)]
        text = printable("\n".join([text_of(output.content), *images]))
        if output.is_error:
            warn(text)
            return 1
        click.echo(text)
        return 0

    return run(call_tool())
