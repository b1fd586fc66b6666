"""The entry point: finds the command, and turns expected failures into one line."""

import pi_agent.cli.own_path  # noqa: F401 - before anything that PYTHONPATH could shadow

# isort: split
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from keyword import iskeyword

import click

from pi_agent.cli import SUBCOMMANDS, lean_sdk
from pi_agent.cli.chat import chat
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import printable


def load(name: str) -> click.Command:
    if iskeyword(name):
        name += "_"
    command: click.Command = getattr(import_module(f"pi_agent.cli.{name}"), name)
    return command


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, so the next file to be opened would take its place
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    lean_sdk.install()
    chat.epilog = "\b\nCommands:\n" + "\n".join(f"  {name:<10}{about}" for name, about in SUBCOMMANDS.items())
    # A prompt is positional too, so only a first word can name a command.
    first = sys.argv[1] if sys.argv[1:] else ""
    try:
        if first in SUBCOMMANDS:
            code = load(first).main(sys.argv[2:], f"pi-agent {first}", standalone_mode=False, **chat.context_settings)
        elif "_PI_AGENT_COMPLETE" in os.environ:
            code = _complete()
        else:
            code = chat.main(None, "pi-agent", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except (AgentError, OSError) as error:
        with suppress(OSError):
            sys.stdout.flush()
        print(f"pi-agent: {printable(explain(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # if stdout is what failed, the exit must not try it again
        code = 1
    gc.freeze()  # spares the exit a last collection
    sys.exit(code)


def _complete() -> object:
    """For the shell's completion, the same commands and options as an ordinary group."""
    options = [parameter for parameter in chat.params if isinstance(parameter, click.Option)]
    return click.Group(commands={name: load(name) for name in SUBCOMMANDS}, params=[*options]).main(None, "pi-agent")
