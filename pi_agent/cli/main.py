"""The entry point of the command `pi-agent`."""

import pi_agent.cli.own_path  # noqa: F401 - before anything that PYTHONPATH could shadow

# isort: split
import gc
import os
import sys

from pi_agent.cli.startup import speed_up_imports
from pi_agent.core.exiting import QuickExit


def main() -> None:
    quick_exit = QuickExit()
    speed_up_imports()
    _fill_closed_streams()
    from pi_agent.cli.dispatch import run_command_line

    code = run_command_line() or 0
    quick_exit.code = code
    gc.freeze()  # spares the exit a last collection
    sys.exit(code)


def _fill_closed_streams() -> None:
    """If stdin, stdout or stderr is closed, the next file to be opened would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
