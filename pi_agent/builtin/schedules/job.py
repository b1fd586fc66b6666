"""A job, and the record of one of its runs."""

import json
import os
from typing import Literal

from msgspec import Struct, field

from pi_agent.builtin.schedules.timing import Timing
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.core.text import TOO_DEEP, is_too_deep, well_formed

HEARTBEAT = "heartbeat"  # the id of the job that the setting of that name makes
MAX_CHARACTERS = 20_000

State = Literal["active", "paused", "proposed", "done"]
Outcome = Literal["running", "finished", "quiet", "failed", "limit", "interrupted"]


class Task(Struct, omit_defaults=True):
    """What a job does: send a prompt, or call a tool. With a `gate`, only if that tool returns something."""

    prompt: str = ""
    tool: str = ""
    arguments: Json = field(default_factory=dict)
    gate: str = ""

    def check(self) -> None:
        """Raise AgentError if this task cannot be stored or run."""
        if bool(self.prompt.strip()) == bool(self.tool):
            raise AgentError("Give either a prompt or a tool.")
        if self.arguments and not self.tool:
            raise AgentError("Arguments need a tool.")
        if is_too_deep(self.arguments):
            raise AgentError(f"The arguments are {TOO_DEEP}.")
        text = str(self)
        if len(text) > MAX_CHARACTERS:
            raise AgentError(f"A job may have {MAX_CHARACTERS:,} characters. Put the rest in a file, and name that.")
        if well_formed(text) != text:
            raise AgentError("The job's text is not valid UTF-8.")

    def __str__(self) -> str:
        text = self.prompt or f"Call {self.tool} {json.dumps(self.arguments, ensure_ascii=False)}".removesuffix(" {}")
        return f"If {self.gate} returns something: {text}" if self.gate else text


class ScheduledJob(Struct):
    """A task, and when to do it. A `proposed` job is the model's, and runs only once the owner has approved it.

    Attributes:
        reason: Why it paused itself, if it did.
        failures: How many of its latest runs have failed in a row.
        requested: `schedule run` is waiting for a run, whatever the time and the state.
    """

    timing: Timing
    task: Task
    id: str = field(default_factory=lambda: os.urandom(3).hex())
    state: State = "active"
    next_time: float | None = None
    reason: str = ""
    failures: int = 0
    requested: bool = False

    def describe(self, now: float) -> str:
        """All that a person needs to judge it."""
        times = [self.timing.show(moment) for moment in self.timing.upcoming(now)]
        return "\n".join([f"When: {self.timing}", f"Next: {', '.join(times) or 'at once'}", f"Task: {self.task}"])


class RunRecord(Struct):
    """One run of a job.

    Attributes:
        slot: When it was due.
        outcome: `quiet` if it had nothing to say.
        text: The result, or what went wrong.
    """

    id: int
    job: str
    slot: float
    started: float
    session: str
    outcome: Outcome
    text: str
    cost: float | None
    ended: float | None
