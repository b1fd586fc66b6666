"""`pi-agent acp`: serves an editor, or stores a key for it."""

import os
import stat
import sys
from typing import Any

import click

from pi_agent.cli.chat import chat
from pi_agent.cli.startup import lean_acp

_SHARED = ("model", "effort", "max_turns", "max_cost", "permissions", "trust", "only_tools", "append_system_prompt")


@click.command(params=[option for option in chat.params if option.name in _SHARED])
@click.option("--login", is_flag=True, help="Store a key for the model's provider, and exit.")
def acp(login: bool, **options: Any) -> None:
    """Serve the Agent Client Protocol on stdin and stdout. An editor runs this; the options apply to every session."""
    if login:
        _log_in(options)
        return
    if not (_is_pipe(0) and _is_pipe(1)):
        raise click.UsageError("stdin and stdout must be pipes. Name this command as an agent in your editor.")
    lean_acp.install()
    from pi_agent.cli.running import run
    from pi_agent.frontends.acp.server import serve

    run(serve({**options}))  # type: ignore[typeddict-item]


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _log_in(options: Any) -> None:
    """Ask for a key and store it. An editor runs this in a terminal, and takes any exit status but 0 for a failure."""
    from pi_agent.cli.running import run
    from pi_agent.config.keys import is_well_formed
    from pi_agent.frontends.acp import auth

    source = run(auth.provider(options))
    variable = source.key_variable
    if not variable:
        raise click.ClickException(f"{source.name} takes no key. {source.needs}".strip())
    if not sys.stdin.isatty():
        raise click.UsageError(f"--login needs a terminal. Without one, set {variable}.")
    key = click.prompt(f"Paste your {variable}. It is not shown", hide_input=True).strip()
    if not (key and is_well_formed(key)):
        raise click.ClickException("That is not a key: one has no spaces, and only ASCII. Nothing was stored.")
    keys = auth.stored_keys()
    keys.store(variable, key)
    click.echo("Stored, in a file that only you can read.")
    if keys.get(variable) != key:
        click.echo(f"{variable} is also set in the environment, and that one wins.")
