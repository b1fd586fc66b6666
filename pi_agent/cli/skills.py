"""`pi-agent skills`: everything here works with no model."""

import json
import shutil

import click

from pi_agent.cli.console import open_here, print_table, trust_option
from pi_agent.cli.running import run
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.messages import Image, Json, text_of
from pi_agent.core.text import one_line, printable
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found, Root, Scan, own_roots
from pi_agent.extensions.skills import scaffold
from pi_agent.extensions.skills.shipped import SHIPPED_ROOT, shipped
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.proxy import SkillProxy
from pi_agent.frontends.stderr import report, warn

user_option = click.option("--user", is_flag=True, help="In your own folder, which every project loads.")


@click.group()
def skills() -> None:
    """List, create, test and run skills."""


@skills.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@trust_option
def list_skills(as_json: bool, trust: bool) -> None:
    """List the skills, with their tools and status."""

    async def load() -> list[Json]:
        async with open_here(trust=trust, quiet=True) as checkout:
            await checkout.load_skills()
            return [_row(item.found, item.status, item.tools, item.problem) for item in checkout.skills.all]

    rows = run(load())
    rows += [
        _row(found, "off", [], "") for name, found in shipped().items() if all(row["name"] != name for row in rows)
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    advice = {"off": "switch on with `pi-agent skills add {}`", "untrusted": "review with `pi-agent trust`"}
    table = [["NAME", "SOURCE", "STATUS", "TOOLS"]]
    for row in rows:
        note = one_line(row["problem"].strip().rpartition("\n\n")[2], 200) or advice.get(row["status"], "").format(
            row["name"]
        )
        table.append(
            [row["name"], row["source"], row["status"], f"{', '.join(row['tools'])} {note and f'({note})'}".strip()]
        )
    print_table(table)


def _row(found: Found, status: str, tools: list[str], problem: str) -> Json:
    place = {"source": found.root.label, "path": str(found.path)}
    return {"name": found.name, **place, "status": status, "tools": tools, "problem": problem}


@skills.command()
@click.argument("name")
@user_option
def new(name: str, user: bool) -> None:
    """Create a skill with a test."""
    click.echo(f"Created {_create(name, scaffold.new_skill(name), user)}. Try `pi-agent skills test {name}`.")


@skills.command()
@click.argument("name")
@user_option
def add(name: str, user: bool) -> None:
    """Switch on a bundled skill, by copying it into skills/."""
    click.echo(f"Added {_create(name, scaffold.bundled_skill(name), user)}.")


def _create(name: str, files: dict[str, bytes], user: bool) -> str:
    paths, bundle = Paths.find(), Bundle(f"project:{name}", files)
    folder = (paths.home if user else paths.project) / "skills" / name
    scaffold.create(folder, bundle)
    if not user:
        Trust(paths).approve(bundle)
    return paths.short(folder)


@skills.command()
@click.argument("name")
@user_option
def remove(name: str, user: bool) -> None:
    """Take a skill out of skills/. Its files move to a trash folder under the agent's home."""
    paths = Paths.find()
    roots = [root for root in own_roots(paths) if not root.documents_only and root.trusted == user]
    found = _find(name, roots, "For your own folder add --user, and for a pack use `pi-agent pack remove`.")
    trash = paths.new_trash_folder(name)
    for path in [found.path] if found.path.is_dir() else found.files.values():
        shutil.move(path, trash)
    click.echo(f"Moved {paths.short(found.path)} to {trash}.")


def _find(name: str, roots: list[Root], advice: str = "") -> Found:
    found = {item.name: item for item in Scan(roots).skills[::-1]}
    if name not in found:
        raise AgentError(f"There is no skill {name!r} here. {suggest(name, list(found))} {advice}".strip())
    return found[name]


@skills.command()
@click.argument("name")
@trust_option
def test(name: str, trust: bool) -> None:
    """Run a skill's tests, in its own environment."""

    async def run_tests() -> str:
        async with open_here(trust=trust) as checkout:
            found = _find(name, [*checkout.skill_roots(), SHIPPED_ROOT])
            if not (bundle := Bundle.of_skill(found)).tests:
                raise AgentError(f"{found.path} has no test_*.py.")
            if not checkout.skills.vetting.is_trusted(found, bundle):
                raise AgentError(
                    f"{name} is not trusted as it is now. Review it with `pi-agent trust`, or add --trust."
                )
            return await SkillProxy(found, bundle, checkout.skills.workers).run_tests()

    click.echo(run(run_tests()))


@skills.command("run")
@click.argument("tool")
@click.argument("arguments", metavar="['JSON']", default="{}")
@trust_option
def run_tool(tool: str, arguments: str, trust: bool) -> int:
    """Call a tool, and print its result."""
    from pi_agent.engine.agent import Agent
    from pi_agent.providers.wire import parse_call

    if (call := parse_call("", tool, arguments)).problem:
        raise click.UsageError(call.problem)

    async def call_tool() -> int:
        async with Agent.open(trust=trust, store=False, on_event=report) as agent:
            output = await agent.call_tool(tool, **call.arguments)
        images = [f"[an image, {block.media_type}]" for block in output.content if isinstance(block, Image)]
        (warn if output.is_error else click.echo)(printable("\n".join([text_of(output.content), *images])))
        return int(output.is_error)

    return run(call_tool())
