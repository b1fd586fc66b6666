"""The entry point: finds the command, and turns expected failures into one line."""

import gc
import os
import sys
from importlib import import_module

import click

from pi_agent.cli import lean_sdk
from pi_agent.cli.chat import chat
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import printable

# Each is the click command of that name in the module of that name.
SUBCOMMANDS = {
    "demo": "Watch a scripted model write a tool and use it, without a key.",
    "sessions": "List, search, branch, export and import sessions.",
    "skills": "List, create, test and run skills.",
    "pack": "Share skills between projects.",
    "trust": "Approve or revoke this project's code and settings.",
    "models": "List the models that can be used.",
    "doctor": "Check the set-up, and say how to mend it.",
    "acp": "Serve the Agent Client Protocol, for editors.",
}


def load(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"pi_agent.cli.{name}"), name)
    return command


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    lean_sdk.install()
    chat.epilog = "\b\nCommands:\n" + "\n".join(f"  {name:<10}{about}" for name, about in SUBCOMMANDS.items())
    # A prompt is positional too, so only a first word can name a command.
    first = sys.argv[1] if sys.argv[1:] else ""
    try:
        if first in SUBCOMMANDS:
            code = load(first).main(sys.argv[2:], f"pi-agent {first}", standalone_mode=False)
        else:
            code = (
                _complete()
                if "_PI_AGENT_COMPLETE" in os.environ
                else chat.main(None, "pi-agent", standalone_mode=False)
            )
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except (AgentError, OSError) as error:
        print(f"pi-agent: {printable(explain(error))}", file=sys.stderr)
        code = 1
    gc.freeze()  # spares the exit a last collection
    sys.exit(code)


def _complete() -> object:
    """For the shell's completion, the same commands and options as an ordinary group."""
    options = [parameter for parameter in chat.params if isinstance(parameter, click.Option)]
    return click.Group(commands={name: load(name) for name in SUBCOMMANDS}, params=[*options]).main(None, "pi-agent")
