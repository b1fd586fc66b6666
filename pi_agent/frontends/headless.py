"""`-p`: the answer alone on stdout or, with `--mode json`, every event."""

import asyncio
import os
import sys

import msgspec

from pi_agent.core.errors import explain
from pi_agent.core.events import Done, Event
from pi_agent.core.messages import Text
from pi_agent.core.text import printable, well_formed_json
from pi_agent.engine.agent import Agent
from pi_agent.engine.options import Options
from pi_agent.frontends.mentions import attachments_for
from pi_agent.frontends.stderr import report, warn

EXIT_CODES = {"finished": 0, "failed": 1, "limit": 3, "interrupted": 130}


async def run_headless(options: Options, prompt: str, piped: str, *, as_json: bool) -> int:
    """Piped text is data: it holds no command and no mention."""
    task, ended = asyncio.current_task(), False
    failure: OSError | None = None

    def write(data: bytes) -> None:
        nonlocal failure
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except OSError as error:
            failure = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                warn(f"The output cannot be written: {explain(error)}.")
            if task and not ended:
                task.cancel()

    def show(event: Event) -> None:
        nonlocal ended
        is_late, ended = ended, ended or isinstance(event, Done)  # the last checkpoint outlasts the run
        if as_json and not is_late:
            write(_json_line(event))
        elif isinstance(event, Done) and event.text:
            write((printable(event.text) if sys.stdout.isatty() else event.text).removesuffix("\n").encode() + b"\n")
        if not failure:
            report(event)

    try:
        async with Agent.open(**options | {"on_event": show}) as agent:
            attachments = await attachments_for(agent, prompt)
            done = await agent.prompt(prompt, [*attachments, Text(piped)] if piped.strip() else attachments)
    except asyncio.CancelledError:
        return EXIT_CODES["failed" if failure else "interrupted"]
    return EXIT_CODES["failed" if failure and not isinstance(failure, BrokenPipeError) else done.outcome]


def _json_line(event: Event) -> bytes:
    try:
        line = msgspec.json.encode(event)
    except UnicodeEncodeError:
        line = msgspec.json.encode(well_formed_json(msgspec.to_builtins(event)))
    # Valid in JSON, but some readers end a line at these.
    for character in "\u2028\u2029\x85" if not line.isascii() else "":
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"
