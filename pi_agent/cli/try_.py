"""`pi-agent try`."""

import asyncio
import json
import math
import shutil
import sys
import time
from typing import Any

import click

from pi_agent.cli.chat import seconds_above_zero
from pi_agent.cli.running import run
from pi_agent.config.paths import Paths
from pi_agent.config.settings import EFFORTS, MODES
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line, printable
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.attempts import as_json, remark_on, table_lines, what_is_missing
from pi_agent.frontends.headless import EXIT_CODES
from pi_agent.frontends.stderr import report, warn
from pi_agent.session.attempts import MAX_ATTEMPTS, Attempt, best
from pi_agent.session.locate import latest_session


@click.command()
@click.argument("prompt")
@click.option("-n", "count", type=click.IntRange(1, MAX_ATTEMPTS), metavar="N", help="How many attempts to run.")
@click.option("--check", default="", metavar="COMMAND", help="Run this on each attempt's result, such as the tests.")
@click.option("--model", "models", multiple=True, metavar="[PROVIDER/]ID", help="Repeat it to use several in turn.")
@click.option("--pick", is_flag=True, help="Apply the best attempt that passed. Exit with 1 if none did.")
@click.option("--json", "as_data", is_flag=True, help="Print the attempts as JSON.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Start from this project's last session.")
@click.option("--session", metavar="ID|NAME|PATH", help="Start from this session.")
@click.option("--effort", type=click.Choice(EFFORTS), help="How hard the models think.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Replies of all attempts together.")
@click.option("--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Cost of all together.")
@click.option("--timeout", type=float, metavar="SECONDS", callback=seconds_above_zero, help="Stop after this time.")
@click.option("--permissions", type=click.Choice(MODES), help="What tools may do.  [default: workspace]")
@click.option("--pass-env", multiple=True, metavar="NAME", help="Let commands use this credential. Can be repeated.")
@click.option("--trust", is_flag=True, help="Load this project's code and settings for this run.")
def try_(
    prompt: str, count: int | None, check: str, models: tuple[str, ...], pick: bool, as_data: bool, **flags: Any
) -> int:
    """Run several attempts at PROMPT at once, each in its own copy of the project.

    The project stays as it is, unless you add --pick. Every attempt is kept as a branch of the session.
    """
    if not count and len(models) < 2:
        raise click.UsageError("Say how many attempts to run, such as -n 3.")
    if flags.pop("latest"):
        if flags["session"]:
            raise click.UsageError("Give only one of -c and --session.")
        flags["session"] = latest_session(Paths.find())
        if not flags["session"]:
            raise AgentError("This project has no session to continue.")
    command = _Try(pick=pick, as_data=as_data, timeout=flags.pop("timeout"))
    options: Options = {**flags, "on_event": report, "one_shot": True}  # type: ignore[typeddict-item]
    if models:
        options["model"] = models[0]
    return run(command.run(options, prompt, count or len(models), models, check))


class _Try:
    """One run of the command: it shows the attempts, and picks one if asked."""

    def __init__(self, *, pick: bool, as_data: bool, timeout: float | None) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._has_timed_out = False
        self._pick = pick
        self._as_data = as_data
        self._attempts: list[Attempt] = []

    async def run(self, options: Options, prompt: str, count: int, models: tuple[str, ...], check: str) -> int:
        """Run the attempts, and return the exit code."""
        async with InterfaceAgent.open(**options) as agent:
            attachments = await agent.attachments_for(prompt)
            try:
                await agent.try_several(
                    prompt, count, models=models, check=check, attachments=attachments, watch=self._watch
                )
            except asyncio.CancelledError:
                self._print(agent, None)
                raise
            chosen = best(self._attempts) if self._pick else None
            outcome = ""
            missing = ""
            if chosen and chosen.entry:
                moved = await agent.branch(chosen.entry, restore_files=True)
                outcome = f"Picked attempt {chosen.number}. {moved.report}"
                missing = what_is_missing(chosen, moved, f"pi-agent sessions diff {agent.session.id}")
            elif self._pick:
                outcome = "No attempt passed, so the project is unchanged."
            self._print(agent, chosen)
            if outcome:
                warn(outcome)
            if missing:
                warn(missing)
                return 1
            return self._exit_code(chosen)

    async def _watch(self, attempts: list[Attempt]) -> None:
        """Wait for the attempts, or until the time is up. Those that still run are then stopped."""
        self._attempts = attempts
        if sys.stderr.isatty():
            await self._show_table(attempts)
        while self._should_wait():
            await asyncio.sleep(0.02)
        self._has_timed_out = not all(attempt.ended for attempt in attempts)
        if self._has_timed_out:
            warn(f"Reached the time limit of {self._timeout:g} s (--timeout).")

    def _should_wait(self) -> bool:
        return time.monotonic() < self._deadline and not all(attempt.ended for attempt in self._attempts)

    async def _show_table(self, attempts: list[Attempt]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            while self._should_wait():
                live.update(Text("\n".join(table_lines(attempts, live.console.width))), refresh=True)
                await asyncio.sleep(0.1)

    def _print(self, agent: InterfaceAgent, chosen: Attempt | None) -> None:
        """Print the result, as JSON or as a table with the commands to go on with."""
        session = agent.session.id
        if self._as_data:
            click.echo(json.dumps([as_json(item, session, picked=item is chosen) for item in self._attempts], indent=2))
            return
        if not self._attempts:
            return
        width = shutil.get_terminal_size((120, 24)).columns
        click.echo("\n".join([*table_lines(self._attempts, width), ""]))
        for attempt in self._attempts:
            lines = remark_on(attempt).strip().splitlines() or [""]
            gist = lines[-1] if attempt.passed is False else " ".join(lines)
            click.echo(f"{attempt.number}: {one_line(gist, 400 if attempt.reason else width - 5)}")
        label = (chosen or best(self._attempts) or self._attempts[0]).label
        click.echo(printable(f"\nSee one:  pi-agent sessions diff {session} {self._attempts[0].prompt} {label}"))
        if not chosen:
            click.echo(printable(f"Pick one: pi-agent sessions branch {session} {label} --restore-files"))

    def _exit_code(self, chosen: Attempt | None) -> int:
        states = {attempt.state for attempt in self._attempts}
        if self._pick:
            return 0 if chosen else 1
        if "finished" in states:
            return 0
        if "limit" in states or self._has_timed_out:
            return EXIT_CODES["limit"]
        return EXIT_CODES["failed"]
