"""`pi-agent service`."""

import os
import re
from contextlib import suppress

import click

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.settings import load_settings
from pi_agent.core.errors import AgentError
from pi_agent.core.files import write_atomically
from pi_agent.core.text import printable
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, own_roots
from pi_agent.frontends.serve.lock import is_serving
from pi_agent.frontends.serve.service import CARRIED, service_for
from pi_agent.frontends.stderr import warn

_NOT_RUNNING = 3  # as systemctl says it
_PROVIDER_OR_CHANNEL = re.compile(r"(ANTHROPIC|OPENAI|TELEGRAM|MATRIX)_\w+")


@click.group()
def service() -> None:
    """Keep `pi-agent serve` running for this project, with systemd or launchd."""


@service.command()
def install() -> None:
    """Write the service, with no secret in it, and start it. Run this again to restart it."""
    paths = Paths.find()
    left_behind = _variables_left_behind(paths)
    manager = service_for(paths)
    write_atomically(manager.file, manager.definition(), 0o644)
    click.echo(printable(f"Wrote {manager.file}."))
    if left_behind:
        warn(
            f"The service does not get these variables: {', '.join(left_behind)}. "
            f"Put keys and tokens in {paths.home / 'keys.toml'}, and a model's server in config.toml. "
            f"For a skill's other variables, {manager.variables_advice}."
        )
    try:
        manager.start()
    except AgentError as error:
        raise AgentError(f"The service was not started. {error} Any supervisor can run `pi-agent serve`.") from None
    click.echo(printable(f"Started it. {manager.advice}\nIts log: {manager.log_command}"))


@service.command()
def status() -> int:
    """Say whether the service is installed, and whether a server runs. The exit code is 3 if none does."""
    paths = Paths.find()
    manager = service_for(paths)
    is_running = is_serving(paths)
    state = "running" if is_running else "not running"
    click.echo(printable(f"pi-agent serve is {state} for {paths.project}."))
    if manager.file.exists():
        click.echo(printable(f"The service is installed, as {manager.file}.\nIts log: {manager.log_command}"))
    else:
        click.echo("The service is not installed.")
    return 0 if is_running else _NOT_RUNNING


@service.command()
def remove() -> None:
    """Stop the service and delete it. Jobs, chats and sessions stay."""
    manager = service_for(Paths.find())
    if not manager.file.exists():
        raise AgentError("This project has no service.")
    try:
        manager.stop()
    except AgentError as error:
        warn(f"It may still be running. {error}")
    manager.file.unlink()
    click.echo(printable(f"Removed {manager.file}."))


def _variables_left_behind(paths: Paths) -> list[str]:
    """The shell's variables that `serve` would use, but that the service does not get."""
    settings = load_settings(paths)
    keys = Keys(paths, settings).variables
    wanted = {*keys, *settings.pass_env, *_skills_variables(paths)}
    used = [name for name in os.environ if name in wanted or _PROVIDER_OR_CHANNEL.fullmatch(name)]
    return sorted(name for name in used if name not in CARRIED)


def _skills_variables(paths: Paths) -> list[str]:
    """The variables that skills declare. Any of them may be a secret, so they cannot go in the service."""
    names: list[str] = []
    for found in Discovered(own_roots(paths)).skills:
        with suppress(AgentError, OSError):  # the server reports a skill that cannot be read
            names += Bundle.of_skill(found).needs().env
    return names
