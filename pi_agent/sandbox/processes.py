"""The agent's end of a supervisor, and the processes that it starts."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from pi_agent.config.paths import PACKAGE
from pi_agent.core.errors import AgentError
from pi_agent.sandbox.backends import SandboxPlan
from pi_agent.sandbox.channel import EXITED, FAILED, GRACE, REPORT, send_request

_BOOT = "import sys; sys.path.append(sys.argv[1]); from pi_agent.sandbox.supervisor import main; main()"


class Process:
    """A process that a supervisor was asked to start.

    Attributes:
        pid: Zero until it has started.
        errno: Why it could not start, if it could not.
        code: Its exit code, once it has ended.
    """

    def __init__(self, supervisor: Supervisor, number: int) -> None:
        self.pid = 0
        self.errno = 0
        self.code: int | None = None
        self._abandoned = False
        self._supervisor = supervisor
        self._number = number
        self._started = asyncio.Event()
        self._ended = asyncio.Event()

    async def started(self) -> None:
        """Wait until it has started, or has failed to."""
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            self.kill()
            raise

    async def wait(self) -> int:
        """Wait for its end, and return the exit code, which is negative for a signal."""
        await self._ended.wait()
        assert self.code is not None
        return self.code

    def kill(self) -> None:
        """End it and all that it started: TERM now, and KILL a moment later."""
        if not self._abandoned:
            self._supervisor.send("kill", self._number)

    def terminate(self) -> None:
        """Send TERM to it and all that it started, and leave them time to act on it."""
        self._supervisor.send("terminate", self._number)

    def abandon(self) -> None:
        """Count it as killed, because its supervisor is about to close."""
        self._abandoned = True
        self._hear(EXITED, -signal.SIGKILL)

    async def stop(self) -> None:
        """Kill it, and wait until even a child that ignores TERM is gone."""
        self.kill()
        await asyncio.sleep(GRACE + 0.05)

    def _hear(self, kind: int, value: int) -> None:
        """Take in one of the supervisor's reports."""
        self._started.set()
        if kind == EXITED:
            self.code = value
            self._ended.set()
        elif kind == FAILED:
            self.errno = value
        else:
            self.pid = value


class Supervisor:
    """Runs `supervisor.py`, and sends it requests. Everything that it starts shares one sandbox."""

    def __init__(self, plan: SandboxPlan) -> None:
        self.plan = plan
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._processes: dict[int, Process] = {}
        self._unread = b""
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [*plan.wrapper, sys.executable, "-I", "-S", "-c", _BOOT, PACKAGE.parent],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                start_new_session=True,
            )
        self._ending: asyncio.Future[str] | None = None
        self._loop.add_reader(self._channel, self._receive)

    @property
    def alive(self) -> bool:
        return self._ending is None

    async def confine(self) -> None:
        """Have it enter its sandbox. Raises AgentError if this system does not allow that plan."""
        spawner = self._expect()
        self.send("confine", self.plan.namespaces, self.plan.landlock)
        try:
            await spawner._started.wait()
        except asyncio.CancelledError:
            self.close()
            raise
        if not spawner.pid:
            raise AgentError(f"The sandbox did not start: {await self.close()}")

    async def spawn(self, argv: list[str], environment: dict[str, str], cwd: str, fds: list[int]) -> Process:
        """Start a process, whose stdin and output are `fds`. Raises AgentError if it cannot start."""
        process = self._expect()
        self.send("spawn", process._number, argv, environment, cwd, fds=fds)
        await process.started()
        if not process.pid:
            cause = os.strerror(process.errno) if process.errno else "its supervisor was killed"
            raise AgentError(f"Could not start {argv[0]} in {cwd}: {cause}.")
        return process

    def fork(
        self, argv: list[str], environment: dict[str, str], cwd: str, arguments: list[str], fds: list[int]
    ) -> Process:
        """Ask for a copy of the warm parent that `argv` starts. It may not have started yet."""
        process = self._expect()
        self.send("fork", process._number, argv, environment, cwd, arguments, fds=fds)
        return process

    def send(self, *request: object, fds: list[int] | None = None) -> None:
        with suppress(OSError):  # the reader notices that it has died
            send_request(self._channel, request, fds)

    def close(self) -> asyncio.Future[str]:
        """End it and all that it started, by closing its channel. Resolves to the last line of its stderr."""
        if self._ending is None:
            self._loop.remove_reader(self._channel)
            self._channel.close()
            while self._processes:
                _, process = self._processes.popitem()
                process._hear(EXITED, -signal.SIGKILL)
            self._ending = self._loop.run_in_executor(None, self._reap)
        return asyncio.shield(self._ending)

    def _reap(self) -> str:
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the kernel must not hold up the exit
            _, stderr = self._keeper.communicate(timeout=5)
            return stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return ""

    def _expect(self) -> Process:
        """Give the next process its number, under which the supervisor will report on it."""
        number = next(self._numbers)
        self._processes[number] = Process(self, number)
        return self._processes[number]

    def _receive(self) -> None:
        """Hand each report that has arrived to its process."""
        try:
            data = self._channel.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            self.close()
        self._unread += data
        while len(self._unread) >= REPORT.size:
            number, kind, value = REPORT.unpack_from(self._unread)
            self._unread = self._unread[REPORT.size :]
            self._processes[number]._hear(kind, value)
            if kind in (EXITED, FAILED):
                del self._processes[number]
