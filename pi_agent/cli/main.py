"""The entry point of the command `pi-agent`."""

import pi_agent.cli.own_path  # noqa: F401 - before anything that PYTHONPATH could shadow

# isort: split
import gc
import sys

from pi_agent.cli.startup import speed_up_imports
from pi_agent.cli.streams import mend_streams
from pi_agent.core.exiting import QuickExit


def main() -> None:
    quick_exit = QuickExit()
    speed_up_imports()
    mend_streams()
    from pi_agent.cli.dispatch import run_command_line

    code = run_command_line() or 0
    quick_exit.code = code
    gc.freeze()  # spares the exit a last collection
    sys.exit(code)
