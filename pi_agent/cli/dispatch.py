"""Finds the command that the arguments name, runs it, and turns an expected failure into one line."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from pi_agent.cli import SUBCOMMANDS
from pi_agent.cli.chat import chat
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import printable


def run_command_line() -> int | None:
    """Run the command in `sys.argv`, and return its exit code."""
    try:
        code: int | None = _run()
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except (AgentError, OSError) as error:
        with suppress(OSError):
            sys.stdout.flush()
        print(f"pi-agent: {printable(explain(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # if stdout is what failed, the exit must not try it again
        return 1
    return code


def load(name: str) -> click.Command:
    """Import a subcommand."""
    if iskeyword(name):
        name += "_"
    command: click.Command = getattr(import_module(f"pi_agent.cli.{name}"), name)
    return command


def _run() -> Any:
    """A prompt is an argument too, so only the first word can name a subcommand."""
    arguments = sys.argv[1:]
    if arguments and arguments[0] in SUBCOMMANDS:
        name, *rest = arguments
        return load(name).main(rest, f"pi-agent {name}", standalone_mode=False, **chat.context_settings)
    if "_PI_AGENT_COMPLETE" in os.environ:
        return _as_group().main(None, "pi-agent", standalone_mode=False)
    rows = [f"  {name:<10}{about}" for name, about in SUBCOMMANDS.items()]
    chat.epilog = "\n".join(["\b", "Commands:", *rows])
    return chat.main(None, "pi-agent", standalone_mode=False)


def _as_group() -> click.Group:
    """The same commands and options as an ordinary group, which the shell's completion needs."""
    options = [parameter for parameter in chat.params if isinstance(parameter, click.Option)]
    return click.Group(commands={name: load(name) for name in SUBCOMMANDS}, params=[*options])
