"""The agent's side of a worker process. Whatever the worker does, a request ends in a result or an AgentError."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from pi_agent.api.tools import Call
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.core.text import printable, well_formed_json
from pi_agent.extensions.workers.environments import worker_variables
from pi_agent.extensions.workers.protocol import MAX_MESSAGE_BYTES, Request, Response
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.processes import Process

# -P keeps the project off the path, where its files would shadow real modules. Imports make no garbage.
_BOOT = "import gc; gc.disable(); from pi_agent.extensions.workers.worker import main; main()"
WORKER_COMMAND = [sys.executable, "-P", "-u", "-c", _BOOT]
_LAST_OUTPUT_BYTES = 3_000


def worker_environment(packages: Path | None, declared: tuple[str, ...] = ()) -> dict[str, str]:
    variables = worker_variables(declared) | {"PYDANTIC_DISABLE_PLUGINS": "__all__"}
    if packages:
        variables |= {"PYTHONPATH": str(packages), "PATH": os.pathsep.join([f"{packages}/bin", *os.get_exec_path()])}
    return variables


@dataclass
class _Pending:
    answer: asyncio.Future[Response]
    call: Call | None
    timer: asyncio.Timeout
    time_left: float = 0.0
    errands: set[asyncio.Task[None]] = field(default_factory=set)  # what the agent is doing for this request


class Worker(asyncio.Protocol):
    """As a protocol, it receives what the worker prints, and keeps the end for the report of a crash."""

    _process: Process
    _printing: asyncio.ReadTransport
    _writer: asyncio.StreamWriter
    _tasks: list[asyncio.Task[None]]

    def __init__(self) -> None:
        self.alive = True
        self._pending: dict[int, _Pending] = {}
        self._ids = itertools.count(1)
        self._output = b""

    @classmethod
    async def start(cls, launcher: Launcher, packages: Path | None) -> Worker:
        worker = cls()
        ours, theirs = socket.socketpair()
        read_end, write_end = os.pipe()
        output = open(read_end, "rb", buffering=0)  # noqa: SIM115 - its transport closes it
        try:
            with theirs, open(write_end, "wb"):
                environment = worker_environment(packages)
                process = await launcher.spawn(WORKER_COMMAND, stdin=theirs.fileno(), output=write_end, env=environment)
        except BaseException:
            ours.close()
            output.close()
            raise
        worker._process = process
        worker._printing, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: worker, output)
        reader, worker._writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
        worker._tasks = [asyncio.create_task(worker._listen(reader)), asyncio.create_task(worker._mourn())]
        return worker

    async def request(self, method: str, parameters: Json, timeout: float, call: Call | None = None) -> Any:
        """A timeout or a cancel ends the worker, since that is the only way to stop its code."""
        request = Request(next(self._ids), method, parameters)
        if not self.alive:
            raise AgentError(f"The skill's process has ended.{self._last_output()}")
        pending = _Pending(asyncio.get_running_loop().create_future(), call, asyncio.timeout(timeout))
        self._pending[request.id] = pending
        try:
            async with pending.timer:
                self._send(request)
                response = await pending.answer
        except TimeoutError:
            self.stop()
            doing = "Importing the skill" if method == "load" else "The call"
            raise AgentError(f"{doing} took over {timeout:g} s, and was stopped.{self._last_output()}") from None
        except asyncio.CancelledError:
            self.stop()
            raise
        finally:
            del self._pending[request.id]
            for errand in pending.errands:
                errand.cancel()
        if response.error is not None:
            raise AgentError(response.error)
        return response.result

    def stop(self) -> None:
        self.alive = False
        self._process.kill()

    async def close(self) -> None:
        self.stop()
        await asyncio.wait(self._tasks)

    def data_received(self, data: bytes) -> None:
        self._output = (self._output + data)[-_LAST_OUTPUT_BYTES:]

    def _last_output(self) -> str:
        text = printable(self._output.decode(errors="replace")).strip()
        return text and f" Its last output:\n{text}"

    def _send(self, message: Request | Response) -> None:
        self._writer.write(msgspec.json.encode(well_formed_json(msgspec.to_builtins(message))) + b"\n")

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        decode = msgspec.json.Decoder(Request | Response).decode
        try:
            while line := await reader.readline():
                self._receive(decode(line))
        except (ValueError, OSError, msgspec.DecodeError):
            self.stop()
        self.alive = False

    def _receive(self, message: Request | Response) -> None:
        if isinstance(message, Response):
            if (pending := self._pending.get(message.id)) and not pending.answer.done():
                pending.answer.set_result(message)
        elif (pending := self._pending.get(message.within)) and pending.call and not pending.timer.expired():
            if not pending.errands:  # the clock stops while the skill waits for the user, a tool or a sub-agent
                pending.time_left = (pending.timer.when() or 0) - asyncio.get_running_loop().time()
                pending.timer.reschedule(None)
            pending.errands.add(asyncio.create_task(self._run_errand(message, pending, pending.call)))
        else:
            self._send(Response(message.id, error="The call that this context belongs to has ended."))

    async def _run_errand(self, request: Request, pending: _Pending, call: Call) -> None:
        try:
            self._send(Response(request.id, await call.serve(request.method, request.parameters)))
        except Exception as error:
            self._send(Response(request.id, error=str(error)))
        pending.errands.discard(asyncio.current_task())
        if not pending.errands and not pending.answer.done():
            pending.timer.reschedule(asyncio.get_running_loop().time() + pending.time_left)

    async def _mourn(self) -> None:
        try:
            code = await self._process.wait()
            await asyncio.sleep(0)  # lets its last words arrive
        finally:
            self.stop()
            self._writer.close()
            self._printing.close()
        cause = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        error = f"The skill's process {cause}. It restarts on the next call.{self._last_output()}"
        for request_id in self._pending:
            self._receive(Response(request_id, error=error))
