"""`pi-agent doctor`: checks the set-up and says how to mend what is wrong. Only `--live` calls a model."""

import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack

import click

from pi_agent.cli.console import trust_option
from pi_agent.cli.findings import Finding
from pi_agent.cli.running import run
from pi_agent.config.network import all_proxies, certificate_variable, trusted_authorities
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Event, Notice
from pi_agent.core.text import printable
from pi_agent.engine.checkout import Checkout, open_checkout

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@trust_option
@click.option("--live", is_flag=True, help="Also send the model a tiny conversation, which costs a few cents.")
@click.option("--model", metavar="PROVIDER/ID", help="The model to check, in place of the one in the settings.")
def doctor(trust: bool, live: bool, model: str | None) -> int:
    """Check the settings, key, network, sandbox, git, skills and MCP servers. The exit code is 1 if a check fails."""

    async def report() -> int:
        failed = False
        async for finding in _examine(trust, live, model):
            _print(finding)
            failed |= finding.verdict == "FAIL"
        return int(failed)

    return run(report())


def _print(finding: Finding) -> None:
    """Print the verdict, the topic and the text in three columns."""
    colour = None if os.environ.get("NO_COLOR") else _COLOURS[finding.verdict]
    mark = click.style(f"{finding.verdict:<5}", fg=colour)
    text = printable(finding.text).replace("\n", "\n" + " " * 15)
    click.echo(f"{mark}{finding.topic:<10}{text}")


async def _examine(trust: bool, live: bool, model_name: str | None) -> AsyncIterator[Finding]:
    """Run the checks in order, and yield each finding as soon as it is known."""
    yield _git()
    heard: list[Event] = []
    async with AsyncExitStack() as exits:
        try:
            checkout = await exits.enter_async_context(open_checkout({"trust": trust, "on_event": heard.append}))
        except (AgentError, OSError) as error:
            yield Finding("FAIL", "settings", f"{explain(error)}\nMend that, and the other checks can run.")
            return
        file = checkout.paths.home / "config.toml"
        yield Finding("ok", "settings", f"{file} is valid." if file.exists() else f"The defaults. Yours go in {file}.")
        model_name = model_name or checkout.project.settings.model
        key = _key(checkout, model_name, live)
        yield key
        yield _network()
        yield await _sandbox(checkout)
        await checkout.load_skills(retry=True)
        await checkout.skills.backlog.finish()
        for finding in _skills(checkout):
            yield finding
        await checkout.servers.start(checkout.project.trust, {})
        await checkout.servers.settle()
        for finding in _servers(checkout):
            yield finding
        warnings = [event.text for event in heard if isinstance(event, Notice) and event.level == "warning"]
        for text in dict.fromkeys(warnings):
            yield Finding("warn", "notice", text)
        if live and key.verdict != "FAIL":
            from pi_agent.cli.live_check import check_live

            async for finding in check_live(checkout.host.models, checkout.host.models.resolve(model_name)):
                yield finding


def _git() -> Finding:
    if not shutil.which("git"):
        return Finding("warn", "git", "Not found, so there are no checkpoints and no packs. Install git.")
    result = subprocess.run(["git", "--version"], capture_output=True, text=True, errors="replace")
    if result.returncode:
        return Finding("FAIL", "git", f"{result.stderr.strip()}\nInstall git again.")
    return Finding("ok", "git", result.stdout.strip())


def _network() -> Finding:
    """Check the proxy and certificate variables. No connection is made."""
    try:
        proxies = all_proxies()
        variable = certificate_variable()
        if variable:
            trusted_authorities()
    except AgentError as error:
        return Finding("FAIL", "network", str(error))
    route = "No proxy."
    if proxies:
        route = f"Through {', '.join(map(str, proxies))}, except to loopback and NO_PROXY."
    return Finding("ok", "network", f"{route} Certificates come from {variable or 'the system'}.")


def _key(checkout: Checkout, model_name: str, live: bool) -> Finding:
    """Check that the model's provider is set up, and that stored keys are private."""
    try:
        model = checkout.host.models.resolve(model_name)
    except AgentError as error:
        return Finding("FAIL", "model", str(error))
    source = checkout.host.models.sources[model.provider]
    stored = checkout.paths.home / "keys.toml"
    if source.needs:
        other = "Or run pi-agent, which offers to store a key or to use a local server."
        return Finding("FAIL", "key", f"{model.name} is not set up. {source.needs}\n{other}")
    if stored.exists() and stored.stat().st_mode & 0o077:
        return Finding("warn", "key", f"Other users may read your keys. Run: chmod 600 {stored}")
    text = f"{model.name} has what it needs."
    if not live:
        text += " Add --live to try it."
    return Finding("ok", "key", text)


async def _sandbox(checkout: Checkout) -> Finding:
    """Run a command in the sandbox, which tries a write that must be refused."""
    policy = checkout.policy
    probe = checkout.paths.home / f"probe-{os.getpid()}"
    if policy.mode == "full":
        return Finding("warn", "sandbox", 'Off, as permissions are full. Choose "workspace" to turn it on.')
    if not policy.backend:
        remedy = "Install bubblewrap, or use Linux 5.19 or newer." if sys.platform == "linux" else "See sandbox-exec."
        return Finding("warn", "sandbox", f"None works here, so every command needs your approval. {remedy}")
    try:
        command = ["bash", "-c", 'echo started; : > "$0"', str(probe)]
        _, output = await checkout.launcher.run(command, timeout=30)
        if not output.startswith("started"):
            raise AgentError(output)
    except (AgentError, OSError) as error:
        return Finding("FAIL", "sandbox", f"bash did not start in it: {explain(error)}\nCheck that bash is on PATH.")
    if probe.exists():
        probe.unlink()
        remedy = "Set PI_AGENT_HOME to a folder outside the project and the temporary folders."
        return Finding("warn", "sandbox", f"{policy.backend} let a command write in {probe.parent}. {remedy}")
    return Finding("ok", "sandbox", f"{policy.backend} ran a command, and refused its forbidden write.")


def _servers(checkout: Checkout) -> Iterator[Finding]:
    """Name the MCP servers that offer tools. One that has failed gives a warning instead."""
    owners = {tool.owner for tool in checkout.registry.tools.values()}
    servers = sorted(owner.removeprefix("mcp:") for owner in owners if owner.startswith("mcp:"))
    if servers:
        yield Finding("ok", "mcp", f"Running: {', '.join(servers)}.")


def _skills(checkout: Checkout) -> Iterator[Finding]:
    skills = checkout.skills.all
    live = [skill.found.name for skill in skills if skill.status == "live"]
    if live:
        yield Finding("ok", "skills", f"Live: {', '.join(live)}.")
    elif not skills:
        yield Finding("ok", "skills", "None yet.")
    for skill in skills:
        if skill.status == "failed":
            yield Finding("FAIL", "skills", f"{skill.problem}\nMend {skill.found.path}, or ask the agent to.")
        elif skill.status == "untrusted":
            yield Finding("warn", "skills", f"{skill.found.name} is not trusted. Review it with `pi-agent trust`.")
