"""`pi-agent [PROMPT]`: the interactive terminal, or one run with `-p`."""

import os
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pi_agent.cli import SUBCOMMANDS
from pi_agent.config.paths import Paths
from pi_agent.config.settings import EFFORTS, MODES
from pi_agent.core.errors import AgentError, nearest
from pi_agent.core.files import read_text
from pi_agent.core.text import printable

if TYPE_CHECKING:
    from pi_agent.engine.options import Options

STDIN_WAIT_SECONDS = 3
MAX_PIPED_BYTES = 10_000_000


def _text_or_file(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    return read_text(Path(value)) if value and os.path.isfile(value) else value


def _names(_context: click.Context, _parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else value.replace(",", " ").split()


def seconds_above_zero(_context: click.Context, _parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value > 0:  # click's own range lets "nan" through
        raise click.BadParameter("It must be a number of seconds above zero.")
    return value


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@click.option("-p", "--print", "headless", is_flag=True, help="Run once, and print only the answer.")
@click.option("--mode", type=click.Choice(["text", "json"]), help="json prints one event per line, and implies -p.")
@click.option("--output-schema", metavar="FILE", help="Answer in JSON that fits this JSON Schema. Implies -p.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue this project's last session.")
@click.option("-r", "--resume", "pick", is_flag=True, help="Pick a session to continue.")
@click.option("--session", metavar="ID|NAME|PATH", help="Continue this session.")
@click.option("--fork", is_flag=True, help="Continue in a copy of the session.")
@click.option("--name", metavar="NAME", help="Name the session.")
@click.option("--no-session", is_flag=True, help="Store nothing.")
@click.option("--worktree", is_flag=False, flag_value="", metavar="[NAME]", help="Work in this branch's own worktree.")
@click.option("--model", metavar="[PROVIDER/]ID", help="The model.  [default: claude-opus-5-5]")
@click.option("--effort", type=click.Choice(EFFORTS, case_sensitive=False), help="How hard the model thinks.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Replies for each prompt.  [default: 200]")
@click.option("--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop at this cost.")
@click.option("--timeout", type=float, metavar="SECONDS", callback=seconds_above_zero, help="Stop after this time.")
@click.option("--permissions", type=click.Choice(MODES), help="What tools may do.  [default: workspace]")
@click.option("--pass-env", multiple=True, metavar="NAME", help="Let commands use this credential. Can be repeated.")
@click.option("--plan", is_flag=True, help="Change nothing until you approve a plan.")
@click.option("--trust", is_flag=True, help="Load this project's code and settings for this run.")
@click.option("--tools", "only_tools", metavar="A,B", callback=_names, help="Offer only these tools.")
@click.option("--no-skills", is_flag=True, help="Load no skills.")
@click.option("--system-prompt", metavar="TEXT|FILE", callback=_text_or_file, help="Replace the built-in prompt.")
@click.option("--append-system-prompt", metavar="TEXT|FILE", callback=_text_or_file, help="Add to the prompt.")
@click.version_option(package_name="pi-agent-cli")
def chat(
    words: tuple[str, ...],
    headless: bool,
    mode: str | None,
    output_schema: str | None,
    latest: bool,
    pick: bool,
    worktree: str | None,
    **flags: Any,
) -> int:
    """A terminal agent that writes its own tools and uses them in the same run.

    In PROMPT, @FILE attaches a file. Piped input joins the prompt, and `-` waits for it without limit.
    """
    if [latest, pick, bool(flags["session"])].count(True) > 1:
        raise click.UsageError("Give only one of -c, -r and --session.")
    headless = headless or mode == "json" or output_schema is not None
    if words and not (headless or mode or "--" in sys.argv):
        _refuse_a_mistyped_command(words)
    headless = headless or not (sys.stdin.isatty() and sys.stdout.isatty())
    if pick and headless:
        raise click.UsageError("-r needs a terminal. Use -c, or --session with an id from `pi-agent sessions list`.")
    schema = None if output_schema is None else _read_schema(output_schema)  # before a worktree changes the folder
    if worktree is not None:
        from pi_agent.cli.worktree import enter_worktree

        if not words and headless and sys.stdin.isatty():
            raise click.UsageError("There is no prompt. If --worktree took it for a name, put -- before it.")
        enter_worktree(worktree)
    if latest or (flags["fork"] and not pick and not flags["session"]):
        flags["session"] = _latest_session(for_terminal=not headless)
    flags["store"] = not flags.pop("no_session")
    flags["skills"] = not flags.pop("no_skills")
    options: Options = {**flags}  # type: ignore[typeddict-item]
    prompt = " ".join(_as_typed(word) for word in words if word != "-")
    from pi_agent.cli.running import run

    if not headless:
        from pi_agent.frontends.terminal import run_terminal

        return run(run_terminal(options, prompt, pick=pick))
    is_stdin_the_prompt = not prompt and not sys.stdin.isatty()
    piped = _piped_input(wait="-" in words or is_stdin_the_prompt)
    if not prompt.strip() and not piped.strip():
        raise click.UsageError("There is no prompt. Give one as an argument, or pipe it in.")
    from pi_agent.frontends.headless import run_headless

    return run(run_headless(options, prompt, piped, as_json=mode == "json", schema=schema))


def _refuse_a_mistyped_command(words: tuple[str, ...]) -> None:
    """Stop a slip such as `pi-agent sesions` from becoming a prompt, which costs money and may change files."""
    first = words[0].lower()
    if not first.isalpha():
        return
    meant = nearest(first, [name for name in (*SUBCOMMANDS, "help") if name[0] == first[0]], 0.82)
    if meant:
        command = "--help" if meant == "help" else " ".join([meant, *words[1:]])
        raise click.UsageError(
            f"Did you mean `pi-agent {command}`? To send these words as a prompt, put -- before them."
        )


def _read_schema(file: str) -> dict[str, Any]:
    """A bad schema is wrong usage, and stops the command before anything has started."""
    import json

    from pi_agent.builtin.answers.loading import load_schema

    try:
        schema: dict[str, Any] = json.loads(load_schema(file).text)
    except AgentError as error:
        raise click.UsageError(printable(str(error))) from None
    return schema


def _latest_session(*, for_terminal: bool) -> Path:
    from pi_agent.session.locate import latest_session

    path = latest_session(Paths.find(), for_terminal=for_terminal)
    if not path:
        raise AgentError(
            "This project has no session to continue. Find another project's with "
            "`pi-agent sessions list --all`, and continue it here with `pi-agent --session ID --fork`."
        )
    return path


def _as_typed(word: str) -> str:
    """An argument as it would be typed in the editor. One that is a single @FILE must exist, and may hold spaces."""
    if word.startswith("@") and os.path.isfile(os.path.expanduser(word[1:])):
        return f'@"{word[1:]}"' if " " in word else word
    if word.startswith("@") and len(word.split()) == 1 and ("." in word or "/" in word):
        raise click.UsageError(f"{word}: there is no such file.")
    return word


def _piped_input(*, wait: bool) -> str:
    """The text on stdin. Without `wait`, a terminal or a pipe that stays silent gives none."""
    if not wait and sys.stdin.isatty():
        return ""
    if not wait and not select.select([sys.stdin], [], [], STDIN_WAIT_SECONDS)[0]:
        message = f"Nothing came on stdin in {STDIN_WAIT_SECONDS} s, so going on without it. Add `-` to wait."
        click.echo(f"pi-agent: {message}", err=True)
        return ""
    data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise AgentError(
            f"Piped input is limited to {MAX_PIPED_BYTES // 10**6} MB. Save it, and name the file instead."
        )
    return data.decode("utf-8-sig", "replace")
