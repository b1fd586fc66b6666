"""`pi-agent serve`."""

import logging
from typing import Any

import click

from pi_agent.cli.chat import chat
from pi_agent.config.paths import Paths
from pi_agent.core.text import printable

_SHARED = ("model", "effort", "max_turns", "permissions", "pass_env")


@click.command(params=[option for option in chat.params if option.name in _SHARED])
def serve(**options: Any) -> None:
    """Stay running for this project: run its schedules, and answer its chats. It listens on no port."""
    from pi_agent.cli.running import run
    from pi_agent.frontends.serve import server
    from pi_agent.frontends.serve.channels.switchboard import run_channels
    from pi_agent.frontends.serve.scheduler import run_schedules

    parts: list[server.Part] = [run_channels, run_schedules]  # so that a job's first message finds the channels
    _log_to_stderr()
    end_blanket_trust(Paths.find())
    run(server.serve({**options}, parts))  # type: ignore[typeddict-item]


def end_blanket_trust(paths: Paths) -> None:
    """Turn "always trust this folder" into approval of what it holds now, before unattended work can add to it."""
    from pi_agent.extensions.pending import awaiting_approval
    from pi_agent.extensions.review import APPROVE
    from pi_agent.extensions.trust import Trust
    from pi_agent.frontends.stderr import warn

    record = Trust(paths)
    if not record.always:
        return
    proposals = awaiting_approval(paths, Trust(paths, unattended=True), warn)
    record.answer([bundle for item in proposals for bundle in item.bundles if record.covers(bundle)], APPROVE)
    record.approve_folder(always=False)
    click.echo(
        "This folder was trusted whatever it came to hold, which is unsafe with nobody watching. "
        "What it holds now stays approved, and changes need your approval.",
        err=True,
    )


class _PlainLines(logging.Formatter):
    """Formats the log so that outside text can neither control the terminal, nor pass for a line of its own."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).rstrip().replace("\n", "\n    ")


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainLines("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("pi_agent")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
