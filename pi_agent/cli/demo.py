"""`pi-agent demo`."""

from pathlib import Path

import click

from pi_agent.cli.running import run
from pi_agent.frontends.terminal.demo import play_demo
from pi_agent.frontends.terminal.transcript import new_console


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path | None) -> None:
    """Watch a scripted model write a tool, mend it and use it, without a key.

    It works in DIR if that is new or empty, and otherwise in a new folder inside it. The default is a temporary folder.
    """
    console = new_console()
    run(play_demo(console, folder, pace=console.is_terminal))
