"""The tools `bash` and `job`. Their docstrings are what the model is told."""

import asyncio
import os
from contextlib import suppress

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl, tool
from pi_agent.api.tools import Call, Output
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.builtin.jobs import Jobs, ending
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Text
from pi_agent.core.text import one_line, well_formed
from pi_agent.sandbox.launcher import Launcher

MAX_COMMAND = 128_000  # Linux takes no longer argument
MAX_JOBS = 16
MAX_WAIT = 3_600  # seconds; a model that counts in milliseconds would otherwise wait for days
_NOT_EXECUTABLE = 126  # "Permission denied", but from the file's mode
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


class ShellTools:
    """With `ends_with_run`, the process ends with its first answer, and the user is told which jobs that cuts off."""

    def __init__(
        self, launcher: Launcher, seen: SeenFiles, jobs: Jobs | None = None, *, ends_with_run: bool = False
    ) -> None:
        self._ends_with_run = ends_with_run
        self._launcher = launcher
        self._seen = seen
        self._jobs = jobs or Jobs()

    @hookimpl
    async def on_start(self, context: Context) -> None:
        self._jobs.context = context

    @hookimpl
    async def on_end(self, context: Context) -> None:
        if self._ends_with_run:
            for job in self._jobs.running:
                context.warn(f"Job {job.id} was cut off, as the run has ended: {one_line(job.command)}")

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
        if background and len(self._jobs.running) >= MAX_JOBS:
            raise AgentError(
                f"{MAX_JOBS} jobs are running, which is the limit. Stop one first. {self._jobs.describe()}"
            )
        self._launcher.secrets.check_command(command)
        confined = not unsandboxed
        await self._launcher.consent.require(self._launcher.policy.for_command(command, confined=confined))
        argv = ["bash", "-c", "--", command]
        env = {**os.environ, **UNATTENDED}
        if background:
            process, pipe = await self._launcher.start(argv, env=env, confined=confined)
            job = self._jobs.add(command, process, pipe, confined=confined)
            return await self.job(job.id, wait=_FIRST_LOOK)
        with self._seen.watching(call.session_id, command):
            code, output = await self._launcher.run(
                argv,
                timeout=timeout,
                on_output=call.progress,
                on_interrupt=call.keep_output,
                env=env,
                confined=confined,
            )
        if code is None:
            status = f"Timed out after {timeout:g} s and was killed. Raise timeout, or use background=true."
            return await self._result(command, output, status, failed=True, confined=confined)
        status = f"The command {ending(code)}." if code else ""
        confined = confined and code != _NOT_EXECUTABLE
        return await self._result(command, output, status, failed=code != 0, confined=confined)

    @tool
    async def job(self, id: int, wait: float = 0, stop: bool = False) -> Output:
        """Get a background job's new output, after waiting up to `wait` seconds for it to end. `stop` ends it."""
        job = self._jobs.for_the_model(id)
        job.watchers += 1
        try:
            if stop:
                await job.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(job.process.wait(), 5 if stop else min(wait, MAX_WAIT))
        finally:
            job.watchers -= 1
        output = job.take_unread_output()
        if not job.is_running and (stop or not job.pipe.open):  # else something that it started still runs
            job.is_settled = True
        failed = bool(job.process.code) and not job.was_stopped
        return await self._result(job.command, output, f"Job {id} {job.state}.", failed=failed, confined=job.confined)

    async def _result(self, command: str, output: str, status: str, *, failed: bool, confined: bool) -> Output:
        """The output, then a line in brackets for the status and one for what the sandbox denied."""
        denial = await self._launcher.explain(command, output, failed=failed) if confined else ""
        parts = [output.rstrip("\n"), *(f"[{note}]" for note in (status, denial) if note)]
        return Output([Text("\n".join(filter(str.strip, parts)) or "[No output.]")], is_error=failed, denial=denial)
