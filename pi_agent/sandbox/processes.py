"""The agent's end of a supervisor, and the processes that it starts."""

from __future__ import annotations

import asyncio
import itertools
import marshal
import os
import signal
import socket
import sys
from contextlib import suppress

from pi_agent.config.paths import PACKAGE
from pi_agent.core.errors import AgentError
from pi_agent.sandbox.backends import Plan
from pi_agent.sandbox.supervisor import EXITED, FAILED, LENGTH, REPORT

_BOOT = "import sys; sys.path.append(sys.argv[1]); from pi_agent.sandbox.supervisor import main; main()"


class Process:
    def __init__(self, supervisor: Supervisor, number: int) -> None:
        self.pid = 0
        self.errno = 0
        self.code: int | None = None
        self._supervisor, self._number = supervisor, number
        self._started, self._ended = asyncio.Event(), asyncio.Event()

    async def wait(self) -> int:
        """The exit code, which is negative for a signal."""
        await self._ended.wait()
        assert self.code is not None
        return self.code

    def kill(self) -> None:
        """End it and all that it started: TERM now, and KILL a moment later."""
        self._supervisor.send("kill", self._number)

    def _hear(self, kind: int, value: int) -> None:
        self._started.set()
        if kind == EXITED:
            self.code = value
            self._ended.set()
        elif kind == FAILED:
            self.errno = value
        else:
            self.pid = value


class Supervisor:
    """Everything that one supervisor starts shares one sandbox."""

    def __init__(self) -> None:
        self.alive = False
        self._numbers = itertools.count()
        self._processes: dict[int, Process] = {}
        self._unread = b""

    async def start(self, plan: Plan) -> None:
        self._loop = asyncio.get_running_loop()
        self._channel, theirs = socket.socketpair()
        command = [*plan.wrapper, sys.executable, "-I", "-S", "-c", _BOOT, str(PACKAGE.parent)]
        with theirs:
            self._keeper = await asyncio.create_subprocess_exec(
                *command,
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                cwd="/",
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                start_new_session=True,
            )
        self.alive = True
        self._loop.add_reader(self._channel, self._receive)
        launcher = self._expect()
        self.send("confine", plan.landlock)
        await launcher._started.wait()
        if not launcher.pid:
            complaint = (await self._keeper.communicate())[1].decode(errors="replace")
            raise AgentError(f"The sandbox did not start: {complaint.strip().rpartition(chr(10))[2]}")

    async def spawn(self, argv: list[str], environment: dict[str, str], cwd: str, fds: list[int]) -> Process:
        process = self._expect()
        self.send("spawn", process._number, argv, environment, cwd, fds=fds)
        try:
            await process._started.wait()
        except asyncio.CancelledError:
            process.kill()
            raise
        if process.errno:
            raise AgentError(f"Could not start {argv[0]} in {cwd}: {os.strerror(process.errno)}.")
        return process

    def send(self, *request: object, fds: list[int] | None = None) -> None:
        body = marshal.dumps(request)  # type: ignore[arg-type]
        with suppress(OSError):  # the reader notices a dead launcher
            if fds:
                socket.send_fds(self._channel, [LENGTH.pack(len(body))], fds)
            self._channel.sendall(body if fds else LENGTH.pack(len(body)) + body)

    async def close(self) -> None:
        if self.alive:
            self._disconnect()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._keeper.communicate(), 5)

    def _expect(self) -> Process:
        number = next(self._numbers)
        process = self._processes[number] = Process(self, number)
        return process

    def _receive(self) -> None:
        try:
            data = self._channel.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            self._disconnect()
        self._unread += data
        while len(self._unread) >= REPORT.size:
            number, kind, value = REPORT.unpack_from(self._unread)
            self._unread = self._unread[REPORT.size :]
            self._processes[number]._hear(kind, value)
            if kind in (EXITED, FAILED):
                del self._processes[number]

    def _disconnect(self) -> None:
        """The supervisor takes the end of its channel as the order to kill everything."""
        self.alive = False
        self._loop.remove_reader(self._channel)
        self._channel.close()
        while self._processes:
            self._processes.popitem()[1]._hear(EXITED, -signal.SIGKILL)
