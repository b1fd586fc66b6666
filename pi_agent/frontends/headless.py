"""`-p`: the answer alone on stdout or, with `--mode json`, every event."""

import asyncio
import os
import sys
import time

import msgspec

from pi_agent.core.errors import explain
from pi_agent.core.events import Done, Event, Outcome, Started, is_inside_subagent
from pi_agent.core.messages import Json, Text
from pi_agent.core.text import printable, well_formed_json
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.stderr import RunReporter, warn

EXIT_CODES = {"finished": 0, "failed": 1, "limit": 3, "interrupted": 130}
_GRACE_SECONDS = 5  # past --timeout, in which the run that it has ended is stored and the session closes


async def run_headless(options: Options, prompt: str, piped: str, *, as_json: bool, schema: Json | None = None) -> int:
    """Run one prompt, and return the exit code. Piped text is data: it holds no command and no mention."""
    printer = _Printer(as_json=as_json, only_last_answer=schema is not None)
    options = options | {"on_event": printer.hear, "one_shot": True, "timeout_from": time.monotonic()}
    timeout = options.get("timeout")
    timer = asyncio.timeout(timeout)  # the engine ends a run in time, and this bounds what comes before and after
    try:
        async with timer, InterfaceAgent.open(**options) as agent:
            attachments = await agent.attachments_for(prompt)
            if piped.strip():
                attachments.append(Text(piped))
            if timeout:
                timer.reschedule(options["timeout_from"] + timeout + _GRACE_SECONDS)
            done = await agent.prompt(prompt, attachments, output_schema=schema)
            if done.outcome == "finished":
                await agent.wait_until_idle()
            printer.finish()
    except TimeoutError:
        if not timer.expired():
            raise
        printer.time_out(f"Reached the time limit of {timeout:g} s (--timeout).")
    except asyncio.CancelledError:
        printer.finish()
        return EXIT_CODES["failed" if printer.failure else "interrupted"]
    finally:
        printer.stderr.flush()
    if printer.failure and not isinstance(printer.failure, BrokenPipeError):
        return EXIT_CODES["failed"]
    return EXIT_CODES[printer.outcome]


class _Printer:
    """Writes the answers, or every event. A skill can start further runs, so the last `done` is held back for the end.

    Attributes:
        failure: Why stdout cannot be written, if it cannot.
    """

    def __init__(self, *, as_json: bool, only_last_answer: bool) -> None:
        self.outcome: Outcome = "finished"
        self.failure: OSError | None = None
        self.stderr = RunReporter()
        self._as_json = as_json
        self._only_last_answer = only_last_answer
        self._task = asyncio.current_task()
        self._held: Done | None = None
        self._finished = False

    def hear(self, event: Event) -> None:
        if is_inside_subagent(event):
            return
        if isinstance(event, Started):
            self._write_held()
        if isinstance(event, Done):
            self.outcome = event.outcome
            self._held = event
            return
        if self._as_json and not self._finished:
            self._write(_json_line(event))
        if not self.failure:
            self.stderr.hear(event)

    def finish(self) -> None:
        """Write the last answer. What happens as the session closes goes only to stderr."""
        self._finished = True
        self._write_held()

    def time_out(self, reason: str) -> None:
        """End as at a limit, because time ran out outside a run. An answer that is already written stands."""
        if self._finished:
            return
        if self.outcome != "limit":
            self._write_held()
            self.hear(Done("limit", reason=reason))
        self.finish()

    def _write_held(self) -> None:
        done = self._held
        self._held = None
        if not done:
            return
        if self._as_json:
            self._write(_json_line(done))
        elif done.text and (self._finished or not self._only_last_answer):
            text = printable(done.text) if sys.stdout.isatty() else done.text
            self._write(text.removesuffix("\n").encode() + b"\n")
        if not self.failure:
            self.stderr.hear(done)

    def _write(self, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except OSError as error:
            self.failure = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try it again
            if not isinstance(error, BrokenPipeError):
                warn(f"The output cannot be written: {explain(error)}.")
            if self._task and not self._finished:
                self._task.cancel()


def _json_line(event: Event) -> bytes:
    try:
        line = msgspec.json.encode(event)
    except UnicodeEncodeError:
        line = msgspec.json.encode(well_formed_json(msgspec.to_builtins(event)))
    if not line.isascii():
        for character in "\u2028\u2029\x85":  # valid in JSON, but some readers end a line at these
            line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"
