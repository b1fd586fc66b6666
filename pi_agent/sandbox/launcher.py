"""Starts every process of a tool, a skill or a server, in the sandbox that the policy calls for."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from pi_agent.config.credentials import withheld
from pi_agent.config.keys import Keys
from pi_agent.config.secrets import Secrets
from pi_agent.core.errors import AgentError
from pi_agent.core.timeouts import waking_timeout
from pi_agent.sandbox.capture import OutputPipe
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.copies import redirected, redirected_variables
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool
from pi_agent.sandbox.processes import Process, Supervisor

_OPEN_FORKS = 32  # more could fill a busy parent's channel, and hold up its supervisor


class Launcher:
    """Starts processes under one policy. Each keeps the mode under which it started.

    A folder's launchers share one pool of sandboxes, which ends all their processes.
    """

    def __init__(self, policy: Policy, consent: Consent, keys: Keys, secrets: Secrets, pool: SandboxPool) -> None:
        self.policy = policy
        self.consent = consent
        self.secrets = secrets
        self._keys = keys
        self._pool = pool
        self._forking = asyncio.Semaphore(_OPEN_FORKS)
        self._outputs: list[OutputPipe] = []

    def has_left_running(self) -> bool:
        """Whether a job, or a process that a command left behind, still holds the output that it was given."""
        return any(pipe.open for pipe in self._outputs)

    async def spawn(
        self,
        argv: Sequence[str | Path],
        *,
        stdin: int | None = None,
        output: int | None = None,
        env: Mapping[str, str] | None = None,
        granted: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        confined: bool = True,
        writable: Sequence[Path] = (),
    ) -> Process:
        """Start a process with no terminal, and no credentials but those that the user passes or has `granted` it.

        The caller keeps its descriptors, and None is /dev/null.
        """
        words = [str(word) for word in argv]
        preparing = self._prepare(words, env, granted, confined=confined, writable=writable)
        async with preparing as (supervisor, environment):
            paths = self.policy.paths
            folder = str(cwd or self._usual_cwd())
            if paths.copy_of and supervisor.plan.has_stand_ins:
                folder = paths.as_shown(folder)
            elif paths.copy_of:
                words = [redirected(paths, word) for word in words]
                environment = redirected_variables(paths, environment)
            with _descriptors(stdin, output) as fds:
                return await supervisor.spawn(words, environment, folder, fds)

    def warm_up(self) -> None:
        """Start the first sandbox in the background, because a command is about to need it."""
        if self.policy.has_sandbox:
            self._pool.warm_up(self._start_sandbox)

    async def _start_sandbox(self) -> None:
        with suppress(AgentError, OSError):  # the first process will report it
            async with self._prepare([], {}):
                pass

    async def shows_copy_in_place(self) -> bool:
        """Whether an attempt's commands find its copy at the project's own path."""
        if not self.policy.has_sandbox:
            return False
        async with self._prepare([], {}) as (supervisor, _):
            return supervisor.plan.has_stand_ins

    async def fork(
        self,
        parent: list[str],
        arguments: list[str],
        *,
        env: Mapping[str, str],
        stdin: int | None = None,
        output: int | None = None,
    ) -> Process:
        """Like `spawn`, but the process is a copy of a `WarmParent`, which the command `parent` runs.

        Each sandbox has a parent of its own, so the copy is under the rules that hold now.
        """
        cwd = str(self._usual_cwd())
        async with self._forking:
            async with self._prepare(parent, env) as (supervisor, environment):
                with _descriptors(stdin, output) as fds:
                    process = supervisor.fork(parent, environment, cwd, arguments, fds)
            await process.started()  # other processes can start while a new parent does its imports
        if process.errno:
            raise AgentError(f"Could not start {parent[0]} in {cwd}: {os.strerror(process.errno)}.")
        return process

    def _usual_cwd(self) -> Path:
        paths = self.policy.paths
        return paths.cwd if paths.cwd.is_dir() else paths.project

    @asynccontextmanager
    async def _prepare(
        self,
        words: list[str],
        env: Mapping[str, str] | None,
        granted: Mapping[str, str] | None = None,
        *,
        confined: bool = True,
        writable: Sequence[Path] = (),
    ) -> AsyncIterator[tuple[Supervisor, dict[str, str]]]:
        """Get consent for a process, and yield its supervisor and its environment."""
        policy = self.policy
        environment = self._environment(os.environ if env is None else env, confined=confined)
        environment.update(granted or {})
        if confined:
            await self.consent.require(policy.for_process(words))
            confined = policy.has_sandbox
        if confined and policy.mode != "full":  # uvx locks its folder of installed tools, which the sandbox protects
            environment.setdefault("UV_TOOL_DIR", os.path.expanduser("~/.cache/uv-sandboxed-tools"))
        async with self._pool.starting:
            if confined:
                supervisor = await self._pool.confined(policy, writable, self.consent.grants)
            else:
                supervisor = await self._pool.unconfined()
            hides_sockets = supervisor.plan.hides_sockets and policy.mode != "full"
            if hides_sockets and "tmux" not in str(policy.open_sockets(self.consent.grants)):
                environment["TMUX_TMPDIR"] = os.path.expanduser("~/.cache")  # its usual folder is hidden
            if confined and policy.mode == "read-only" and self._pool.scratch:
                environment["TMPDIR"] = self._pool.scratch
            yield supervisor, environment

    async def start(
        self,
        argv: Sequence[str | Path],
        on_output: Callable[[str], None] | None = None,
        on_interrupt: Callable[[str], None] | None = None,
        **options: Any,
    ) -> tuple[Process, OutputPipe]:
        """Spawn a process and collect its output."""
        self.secrets.watch(argv)
        pipe = OutputPipe(self.policy.paths.cache / "output", self.secrets, on_output)
        self._pool.keep(pipe)
        self._outputs = [*(other for other in self._outputs if other.open), pipe]
        try:
            return await self.spawn(argv, output=pipe.writer, **options), pipe
        except asyncio.CancelledError:  # a process can print before its start has been reported
            if on_interrupt:
                on_interrupt(pipe.take(last=True))
            raise
        finally:
            os.close(pipe.writer)

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        timeout: float,
        on_output: Callable[[str], None] | None = None,
        on_interrupt: Callable[[str], None] | None = None,
        **options: Any,
    ) -> tuple[int | None, str]:
        """Run a process to its end. Returns its exit code, or None if time ran out, and its clean, capped output.

        If the call is cancelled, `on_interrupt` gets the output so far.
        """
        process, pipe = await self.start(argv, on_output, on_interrupt, **options)
        try:
            async with waking_timeout(timeout):
                code: int | None = await process.wait()
        except TimeoutError:
            code = None
            await process.stop()
        except asyncio.CancelledError:
            if on_interrupt:
                on_interrupt(pipe.take(last=True))
            raise
        finally:
            if process.code is None:
                process.kill()
            output = pipe.take(last=True)
        return code, output

    async def explain(self, command: str, output: str, *, failed: bool) -> str:
        """A note on what the sandbox denied a confined command, if anything. The user may open it on the spot."""
        missing = self.policy.missing(command, output, self.consent.grants, failed=failed)
        if not missing:
            return self.policy.explain_denial(output, failed=failed)
        actions = " or ".join(map(str, missing))
        if await self.consent.offer(missing, command):
            return f"The sandbox did not let this {actions}. The user has now allowed that: run again what needed it."
        return f"The sandbox does not let commands {actions}. {self.policy.remedy(missing)}"

    def _environment(self, given: Mapping[str, str], *, confined: bool) -> dict[str, str]:
        """The variables that a process gets: never a model's key, and in the sandbox no account's credential.

        Those that the user passes are the exception.
        """
        passed = self.policy.passed_variables(self.consent.grants)
        environment = self._keys.without_keys(given)
        if confined and self.policy.mode != "full":
            for name in withheld(environment, passed):
                del environment[name]
        return environment | {name: given[name] for name in passed if name in given}


@contextmanager
def _descriptors(stdin: int | None, output: int | None) -> Iterator[list[int]]:
    """A process's stdin and output, with /dev/null in place of None."""
    with open(os.devnull, "r+b", buffering=0) as nothing:
        yield [nothing.fileno() if fd is None else fd for fd in (stdin, output)]
