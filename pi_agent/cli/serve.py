"""`pi-agent serve`."""

import logging
from typing import Any

import click

from pi_agent.cli.chat import chat
from pi_agent.core.text import printable

_SHARED = ("model", "effort", "max_turns", "permissions", "pass_env")


@click.command(params=[option for option in chat.params if option.name in _SHARED])
def serve(**options: Any) -> None:
    """Stay running for this project: run its schedules, and answer its chats. It listens on no port."""
    from pi_agent.cli.running import run
    from pi_agent.frontends.serve import server

    parts: list[server.Part] = []
    _log_to_stderr()
    run(server.serve({**options}, parts))  # type: ignore[typeddict-item]


class _PlainLines(logging.Formatter):
    """Outside text can neither control the terminal, nor pass for a line of the log."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).rstrip().replace("\n", "\n    ")


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainLines("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("pi_agent")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
