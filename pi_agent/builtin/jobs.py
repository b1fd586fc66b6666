"""The commands that `bash` has left running in the background. The model and the user each read all of their output."""

import asyncio
import signal
import time
from contextlib import suppress

from msgspec import Struct, field

from pi_agent.api.context import Context
from pi_agent.core.errors import AgentError
from pi_agent.core.text import MAX_BYTES, duration, one_line, table
from pi_agent.sandbox.capture import OutputPipe
from pi_agent.sandbox.processes import Process

_REPORTED_CHARACTERS = 2_000
_ENDED_JOBS_KEPT = 20


class Job(Struct):
    """One background command.

    Attributes:
        confined: Whether it runs in the sandbox.
        watchers: The calls of `job` that are waiting for it, and will tell the model of its end.
        was_stopped: Whether the user or the model ended it.
        is_settled: Whether the model has read it to its end. The user still can.
    """

    id: int
    command: str
    process: Process
    pipe: OutputPipe
    confined: bool
    watchers: int = 0
    was_stopped: bool = False
    is_settled: bool = False
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None
    _unread: str = ""
    _recent: str = ""

    @property
    def is_running(self) -> bool:
        return self.process.code is None

    @property
    def state(self) -> str:
        """The end of a sentence that begins with the job, such as "is running"."""
        if self.process.code is None:
            return "is running"
        return "was stopped" if self.was_stopped else ending(self.process.code)

    @property
    def headline(self) -> str:
        return f"Job {self.id} {self.state}: {one_line(self.command)}"

    @property
    def summary(self) -> str:
        """Its state and its time, for a list."""
        state = self.state.removeprefix("is ").removeprefix("was ")
        return f"{state}, {duration((self.ended or time.monotonic()) - self.started)}"

    def recent_output(self) -> str:
        """The end of all that it has written. Looking at it takes nothing away from the model."""
        self._collect()
        return self._recent

    def unread_output(self) -> str:
        """What the model has not read yet."""
        self._collect()
        return self._unread

    def take_unread_output(self) -> str:
        output = self.unread_output()
        self._unread = ""
        return output

    async def stop(self) -> None:
        self.was_stopped = True
        await self.process.stop()

    def _collect(self) -> None:
        output = self.pipe.take(last=False)
        self._unread += output
        self._recent = (self._recent + output)[-MAX_BYTES:]


class Jobs:
    """A live session's jobs. They outlast `/new`, so reports go to `context`, that of whichever session is open."""

    def __init__(self) -> None:
        self.context: Context | None = None
        self._jobs: dict[int, Job] = {}
        self._started = 0
        self._watching: set[asyncio.Task[None]] = set()

    @property
    def all(self) -> list[Job]:
        """Those that run, and the last few that have ended, oldest first."""
        return list(self._jobs.values())

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.is_running]

    def add(self, command: str, process: Process, pipe: OutputPipe, *, confined: bool) -> Job:
        """Keep track of a process that has just started, and report its end."""
        settled = [job for job in self._jobs.values() if job.is_settled]
        for old in settled[:-_ENDED_JOBS_KEPT]:
            del self._jobs[old.id]
        self._started += 1
        job = Job(self._started, command, process, pipe, confined)
        self._jobs[job.id] = job
        watching = asyncio.create_task(self._report_end(job))
        self._watching.add(watching)
        watching.add_done_callback(self._watching.discard)
        return job

    def for_the_model(self, id: int) -> Job:
        """The job with this id, unless the model is done with it. Raises AgentError."""
        job = self._jobs.get(id)
        if not job or job.is_settled:
            raise AgentError(f"There is no job {id}. {self.describe()}")
        return job

    def for_the_user(self, id: str) -> Job:
        """The job with this id, as it was typed. Raises AgentError."""
        for job in self._jobs.values():
            if str(job.id) == id:
                return job
        raise AgentError(f"There is no job {one_line(id, 20)!r}. Use /jobs, /jobs ID or /jobs stop ID.")

    async def run_command(self, text: str) -> str:
        """Carry out `/jobs`, `/jobs ID` or `/jobs stop ID`, and return what the user is shown."""
        if text.startswith("stop "):
            job = self.for_the_user(text.removeprefix("stop ").strip())
            if job.is_running or job.pipe.open:
                await job.stop()
            return job.headline
        if text:
            job = self.for_the_user(text)
            return f"{job.headline}\n{job.recent_output()}".rstrip()
        rows = [(str(job.id), job.summary, one_line(job.command)) for job in self.all]
        return table(rows) if rows else "There is no job. The model starts one for a command that runs for long."

    def describe(self) -> str:
        """A sentence that tells the model which jobs there are."""
        listed = "; ".join(f"{job.id}: {one_line(job.command)}" for job in self.all if not job.is_settled)
        return f"Jobs: {listed}" if listed else "No job is running: jobs end with the agent."

    async def _report_end(self, job: Job) -> None:
        """Tell the model when a job ends, unless a call of `job` does."""
        started_in = self.context
        await job.process.wait()
        job.ended = time.monotonic()
        if job.watchers or job.is_settled or not self.context:
            return
        command = one_line(job.command)
        with suppress(AgentError):  # the session has closed, which is what ended the job
            if self.context is not started_in:  # the model of another session knows nothing of it
                self.context.warn(f"Job {job.id}, of an earlier session, {job.state}: {command}")
            elif job.was_stopped:  # which is no reason to wake the model
                self.context.send(f"Job {job.id} was stopped by the user: {command}", when="next_prompt")
            else:
                self.context.send(_report(job))


def ending(code: int) -> str:
    """How a process with this exit code ended, such as "exited with code 1"."""
    if code >= 0:
        return f"exited with code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _report(job: Job) -> str:
    output = job.unread_output()
    report = f"{job.headline}\n{output[-_REPORTED_CHARACTERS:]}"
    if len(output) > _REPORTED_CHARACTERS:
        report += f"\n[That is the end of its output. job({job.id}) has more.]"
    return report
