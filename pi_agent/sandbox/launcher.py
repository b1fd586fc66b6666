"""Starts every process of a tool, a skill or a server, in the sandbox that the policy calls for."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pi_agent.config.keys import Keys
from pi_agent.sandbox.capture import Capture, OutputPipe
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool
from pi_agent.sandbox.processes import Process


class Launcher:
    """A process keeps the mode under which it started. A folder's launchers share one pool, which ends them all."""

    def __init__(self, policy: Policy, consent: Consent, keys: Keys, pool: SandboxPool) -> None:
        self.policy = policy
        self.consent = consent
        self._keys = keys
        self._pool = pool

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
        """Start a process with no terminal, and no keys but those that the user has `granted` it in writing.

        The caller keeps its descriptors, and None is /dev/null.
        """
        policy = self.policy
        words = [str(word) for word in argv]
        if confined:
            await self.consent.require(policy.for_process(words))
            confined = policy.mode != "full" and bool(policy.backend)
        environment = {**self._keys.without_keys(os.environ if env is None else env), **(granted or {})}
        if confined:  # uvx locks its folder of installed tools, which the sandbox protects
            environment.setdefault("UV_TOOL_DIR", os.path.expanduser("~/.cache/uv-sandboxed-tools"))
        if cwd is None:
            cwd = policy.paths.cwd if policy.paths.cwd.is_dir() else policy.paths.project
        async with self._pool.starting:
            supervisor = await (self._pool.confined(policy, writable) if confined else self._pool.unconfined())
            if confined and policy.mode == "read-only" and self._pool.scratch:
                environment["TMPDIR"] = self._pool.scratch
            with open(os.devnull, "r+b", buffering=0) as nothing:
                fds = [nothing.fileno() if fd is None else fd for fd in (stdin, output)]
                return await supervisor.spawn(words, environment, str(cwd), fds)

    async def start(
        self, argv: Sequence[str | Path], on_output: Callable[[str], None] | None = None, **options: Any
    ) -> tuple[Process, OutputPipe]:
        """Spawn a process and collect its output."""
        redact = self._keys.redact
        show = (lambda text: on_output(redact(text))) if on_output else None
        pipe = OutputPipe(lambda: Capture(self.policy.paths.cache / "output", redact), show)
        self._pool.keep(pipe)
        try:
            return await self.spawn(argv, output=pipe.writer, **options), pipe
        finally:
            os.close(pipe.writer)

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        timeout: float,
        on_output: Callable[[str], None] | None = None,
        **options: Any,
    ) -> tuple[int | None, str]:
        """Run a process to its end. Returns its exit code, or None if time ran out, and its clean, capped output."""
        process, pipe = await self.start(argv, on_output, **options)
        try:
            async with asyncio.timeout(timeout):
                code: int | None = await process.wait()
        except TimeoutError:
            code = None
            await process.stop()
        finally:
            if process.code is None:
                process.kill()
            output = pipe.take(last=True)
        return code, output
