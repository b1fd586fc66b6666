"""`pi-agent acp`."""

import os
import stat
from typing import Any

import click

from pi_agent.cli.chat import chat

_SHARED = ("model", "effort", "max_turns", "max_cost", "permissions", "trust", "only_tools", "append_system_prompt")


@click.command(params=[option for option in chat.params if option.name in _SHARED])
def acp(**options: Any) -> None:
    """Serve the Agent Client Protocol on stdin and stdout. An editor runs this; the options apply to every session."""
    if not all(stat.S_IFMT(os.fstat(stream).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise click.UsageError("stdin and stdout must be pipes. Name this command as an agent in your editor.")
    from pi_agent.cli.running import run
    from pi_agent.frontends.acp.server import serve

    run(serve({**options}))  # type: ignore[typeddict-item]
