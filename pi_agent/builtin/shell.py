"""The tools `bash` and `job`. Their docstrings are what the model is told."""

import asyncio
import os
import signal
from contextlib import suppress

from msgspec import Struct

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl, tool
from pi_agent.api.tools import Call, Output
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Text
from pi_agent.core.text import one_line, well_formed
from pi_agent.sandbox.capture import OutputPipe
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.processes import Process

MAX_COMMAND = 128_000  # Linux takes no longer argument
MAX_JOBS = 16
MAX_WAIT = 3_600  # seconds; a model that counts in milliseconds would otherwise wait for days
_NOT_EXECUTABLE = 126  # "Permission denied", but from the file's mode
_REPORTED_CHARACTERS = 2_000
_FIRST_LOOK = 0.3  # seconds in which a job that cannot start says so

# Nobody is at the other end, so whatever would wait for a person must fail or go on at once.
UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}


class _Job(Struct):
    command: str
    process: Process
    pipe: OutputPipe
    confined: bool
    watchers: int = 0  # calls of `job` that are waiting for it, and will tell the model of its end
    unread: str = ""  # output that a report has shown only the end of


class ShellTools:
    def __init__(self, launcher: Launcher, seen: SeenFiles, *, ends_with_run: bool = False) -> None:
        self._ends_with_run = ends_with_run
        self._launcher = launcher
        self._seen = seen
        self._jobs: dict[int, _Job] = {}
        self._started = 0
        self._context: Context | None = None
        self._watching: set[asyncio.Task[None]] = set()

    @hookimpl
    async def on_start(self, context: Context) -> None:
        self._context = context  # jobs outlast `/new`, so reports go to whichever session is open

    @hookimpl
    async def on_end(self, context: Context) -> None:
        if not self._ends_with_run:
            return
        for id, job in self._jobs.items():
            if job.process.code is None:
                context.warn(f"Job {id} was cut off, as the run has ended: {one_line(job.command)}")

    @tool
    async def bash(
        self, call: Call, command: str, timeout: float = 120, background: bool = False, unsandboxed: bool = False
    ) -> Output:
        """Run a command in a new shell, in the working directory, with no stdin. `timeout` is in seconds, up to 3600.
        `background` starts a job, such as a server, and returns at once. You are told when it ends.
        `unsandboxed` asks the user to lift the sandbox for this call: use it only after the sandbox blocked you.
        """
        command = well_formed(command)
        if "\0" in command or len(command.encode()) > MAX_COMMAND:
            raise AgentError("A command cannot hold a NUL or exceed 128 kB. Put long text in a file with write.")
        if not timeout > 0:
            raise AgentError("timeout must be a number of seconds above zero.")
        if timeout > MAX_WAIT and not background:
            raise AgentError(f"timeout is in seconds, and at most {MAX_WAIT}. For longer work, use background=true.")
        if background and sum(job.process.code is None for job in self._jobs.values()) >= MAX_JOBS:
            raise AgentError(f"{MAX_JOBS} jobs are running, which is the limit. Stop one first. {self._list()}")
        self._launcher.secrets.check_command(command)
        confined = not unsandboxed
        await self._launcher.consent.require(self._launcher.policy.for_command(command, confined=confined))
        argv = ["bash", "-c", "--", command]
        env = {**os.environ, **UNATTENDED}
        if background:
            process, pipe = await self._launcher.start(argv, env=env, confined=confined)
            self._started += 1
            self._jobs[self._started] = _Job(command, process, pipe, confined)
            watching = asyncio.create_task(self._report_end(self._started))
            self._watching.add(watching)
            watching.add_done_callback(self._watching.discard)
            return await self.job(self._started, wait=_FIRST_LOOK)
        with self._seen.watching(call.session_id, command):
            code, output = await self._launcher.run(
                argv, timeout=timeout, on_output=call.progress, env=env, confined=confined
            )
        if code is None:
            status = f"Timed out after {timeout:g} s and was killed. Raise timeout, or use background=true."
            return await self._result(command, output, status, failed=True, confined=confined)
        status = f"The command {_ending(code)}." if code else ""
        confined = confined and code != _NOT_EXECUTABLE
        return await self._result(command, output, status, failed=code != 0, confined=confined)

    @tool
    async def job(self, id: int, wait: float = 0, stop: bool = False) -> Output:
        """Get a background job's new output, after waiting up to `wait` seconds for it to end. `stop` ends it."""
        if not (job := self._jobs.get(id)):
            raise AgentError(f"There is no job {id}. {self._list()}")
        job.watchers += 1
        try:
            if stop:
                await job.process.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(job.process.wait(), 5 if stop else min(wait, MAX_WAIT))
        finally:
            job.watchers -= 1
        code = job.process.code
        output = job.unread + job.pipe.take(last=False)
        job.unread = ""
        if code is not None and (stop or not job.pipe.open):  # else something that it started still runs
            self._jobs.pop(id, None)
        state = "is running" if code is None else "was stopped" if stop else _ending(code)
        failed = bool(code) and not stop
        return await self._result(job.command, output, f"Job {id} {state}.", failed=failed, confined=job.confined)

    async def _report_end(self, id: int) -> None:
        """Tell the model when a job ends, unless a call of `job` does."""
        if not (job := self._jobs.get(id)):
            return
        started_in = self._context
        code = await job.process.wait()
        if job.watchers or id not in self._jobs or not self._context:
            return
        job.unread = job.pipe.take(last=False)
        report = f"Job {id} {_ending(code)}: {one_line(job.command)}\n{job.unread[-_REPORTED_CHARACTERS:]}"
        if len(job.unread) > _REPORTED_CHARACTERS:
            report += f"\n[That is the end of its output. job({id}) has more.]"
        with suppress(AgentError):  # the session has closed, which is what ended the job
            if self._context is started_in:
                self._context.send(report)
            else:  # the model of another session knows nothing of it
                self._context.warn(f"Job {id}, of an earlier session, {_ending(code)}: {one_line(job.command)}")

    def _list(self) -> str:
        listed = "; ".join(f"{id}: {one_line(job.command)}" for id, job in self._jobs.items())
        return f"Jobs: {listed}" if listed else "No job is running: jobs end with the agent."

    async def _result(self, command: str, output: str, status: str, *, failed: bool, confined: bool) -> Output:
        denial = await self._launcher.explain(command, output, failed=failed) if confined else ""
        parts = [output.rstrip("\n"), *(f"[{note}]" for note in (status, denial) if note)]
        return Output([Text("\n".join(filter(str.strip, parts)) or "[No output.]")], is_error=failed, denial=denial)


def _ending(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
