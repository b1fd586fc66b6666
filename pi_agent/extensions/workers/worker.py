"""The agent's side of a worker process. Whatever the worker does, an order ends in a result or an AgentError."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pi_agent.api.tools import CONTEXT_ENDED, Call
from pi_agent.core.errors import AgentError, Refused, explain
from pi_agent.core.messages import Json
from pi_agent.core.text import printable
from pi_agent.core.timeouts import Countdown, waking_timeout
from pi_agent.extensions.workers.environments import worker_variables
from pi_agent.extensions.workers.protocol import (
    MAX_MESSAGE_BYTES,
    WITH_PYDANTIC,
    ContextRequest,
    Order,
    Response,
    Stop,
    ThreadFailed,
    encode,
)
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.processes import Process

# -P keeps the project off the path, where its files would shadow real modules. Imports make no garbage.
_BOOT = "import gc; gc.disable(); from pi_agent.extensions.workers.child import main; main()"
WORKER_COMMAND = [sys.executable, "-P", "-u", "-c", _BOOT]
STOP_SECONDS = 2.0  # in which a call must give up, or its worker is replaced
_LAST_OUTPUT_BYTES = 3_000


def worker_environment(packages: Path | None, declared: tuple[str, ...] = ()) -> dict[str, str]:
    """The variables of a worker that uses this folder of packages, with those that its skill has `declared`."""
    variables = worker_variables(declared) | {"PYDANTIC_DISABLE_PLUGINS": "__all__"}
    if packages:
        variables |= {"PYTHONPATH": str(packages), "PATH": os.pathsep.join([f"{packages}/bin", *os.get_exec_path()])}
    return variables


async def fork_worker(launcher: Launcher, arguments: list[str], *, with_pydantic: bool, **streams: int) -> Process:
    """Fork the warm parent, which starts if it must. The variables that a skill declares come later, with `load`."""
    if with_pydantic:
        arguments = [*arguments, WITH_PYDANTIC]
    parent = [*WORKER_COMMAND, "parent", str(launcher.policy.paths.project)]
    return await launcher.fork(parent, arguments, env=worker_environment(None), **streams)


class _OpenOrder(Struct):
    """An order that awaits its response. Its clock stops while the skill waits for the user, a tool or a model."""

    response: asyncio.Future[Response]
    call: Call | None
    clock: Countdown


class Worker(asyncio.Protocol):
    """A running worker process.

    It is also the asyncio protocol that receives what the process prints. The end of that goes into a crash's report.

    Attributes:
        alive: Whether it takes new orders.
        was_dismissed: Whether the agent ended it through no fault of the skill, as for a reload or a new mode.
        threads: How many timers and threads the skill had running at its last response.
        timers: How many of those are timers that have yet to fire.
        ended: Ends with the process. Its result describes a crash, and is empty if the agent ended the process.
    """

    ended: asyncio.Task[str]
    _process: Process
    _printing: asyncio.ReadTransport
    _writer: asyncio.StreamWriter
    _listening: asyncio.Task[None]

    def __init__(self) -> None:
        self.alive = True
        self.was_dismissed = False
        self.threads = 0
        self.timers = 0
        self._killed = False
        self._orders: dict[int, _OpenOrder] = {}
        self._stopping: set[int] = set()  # orders that were given up, and still run
        self._sessions: dict[str, Call] = {}  # serves a context whose order has ended
        self._tasks: set[asyncio.Task[Any]] = set()  # what the agent is doing for the skill
        self._ids = itertools.count(1)
        self._output = b""

    @classmethod
    async def start(cls, launcher: Launcher, packages: Path | None, *, with_pydantic: bool) -> Worker:
        """Fork a worker. With packages, start a new Python: they may be other versions of what the parent imported."""
        worker = cls()
        ours, theirs = socket.socketpair()
        read_end, write_end = os.pipe()
        output = open(read_end, "rb", buffering=0)  # noqa: SIM115 - its transport closes it
        try:
            with theirs, open(write_end, "wb"):
                streams: dict[str, Any] = {"stdin": theirs.fileno(), "output": write_end}
                if packages:
                    command = [*WORKER_COMMAND, "serve", str(launcher.policy.paths.project)]
                    process = await launcher.spawn(command, env=worker_environment(packages), **streams)
                else:
                    process = await fork_worker(launcher, [], with_pydantic=with_pydantic, **streams)
        except BaseException:
            ours.close()
            output.close()
            raise
        worker._process = process
        worker._printing, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: worker, output)
        reader, worker._writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
        worker._listening = asyncio.create_task(worker._listen(reader))
        worker.ended = asyncio.create_task(worker._watch_process())
        return worker

    async def order(self, method: str, parameters: Json, timeout: float, call: Call | None = None) -> Any:
        """Have the worker carry out one of `LoadedSkill`'s methods, and return the result."""
        if not self.alive:
            raise AgentError(f"The skill's process has ended.{self._last_output()}")
        order = Order(next(self._ids), method, parameters)
        if call:
            self._remember_session(order, call)
        try:
            async with waking_timeout(timeout) as clock:
                waiting = _OpenOrder(asyncio.get_running_loop().create_future(), call, clock)
                self._orders[order.id] = waiting
                self._writer.write(encode(order))
                response = await waiting.response
        except TimeoutError:
            self._give_up(order.id, call)
            doing = "Importing the skill" if method == "load" else "The call"
            raise AgentError(f"{doing} took over {timeout:g} s, and was stopped.{self._last_output()}") from None
        except asyncio.CancelledError:
            self._give_up(order.id, call)
            raise
        finally:
            del self._orders[order.id]
            if not self.alive and not self._orders:
                self.kill()
        if response.error is not None:
            raise AgentError(response.error)
        return response.result

    def retire(self) -> None:
        """Take no new orders, and end once the open ones have."""
        self.alive = False
        if not self._orders:
            self.kill()

    def kill(self) -> None:
        """End the process now. The sessions are told if a timer is lost with it."""
        self.alive = False
        self._killed = self._killed or self._process.code is None
        self._process.kill()
        if self.timers:
            self.timers = 0
            self._report(
                "its process has ended, and with it a timer that had not fired. Set that again if it is needed."
            )

    def dismiss(self) -> None:
        """End the process now, though the skill has done nothing wrong."""
        self.was_dismissed = self.was_dismissed or self.alive
        self.kill()

    async def close(self) -> None:
        self.dismiss()
        await asyncio.wait([self._listening, self.ended])

    async def disconnect(self) -> None:
        """Stop listening to it, and leave its end to the closing of its sandbox."""
        self._killed = True
        self._process.abandon()
        await self.close()

    def data_received(self, data: bytes) -> None:
        self._output = (self._output + data)[-_LAST_OUTPUT_BYTES:]

    def _report(self, problem: str) -> None:
        for call in self._sessions.values():
            if call.is_open:
                call.report(problem)

    def _last_output(self) -> str:
        text = printable(self._output.decode(errors="replace")).strip()
        return f" Its last output:\n{text}" if text else ""

    def _remember_session(self, order: Order, call: Call) -> None:
        """Name the session in the order, and keep a context for it, which serves the skill's threads afterwards."""
        afterwards = call.afterwards()
        order.session = afterwards.session_id
        order.session_id = call.session_id
        if order.session not in self._sessions:
            self._sessions = {session: known for session, known in self._sessions.items() if known.is_open}
        self._sessions[order.session] = afterwards

    def _give_up(self, order: int, call: Call | None) -> None:
        """Stop an order. Ending the process is the surest way, and is used unless the skill has other work."""
        if call:
            call.abandon()
        if len(self._orders) == 1 and not self.threads:
            self.kill()
            return
        self._stopping.add(order)
        self._writer.write(encode(Stop(order)))
        asyncio.get_running_loop().call_later(STOP_SECONDS, self._retire_if_stuck, order)

    def _retire_if_stuck(self, order: int) -> None:
        if order in self._stopping:
            self.retire()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        """Handle the worker's messages until it ends. One that sends nonsense is killed."""
        decode = msgspec.json.Decoder(ContextRequest | Response | ThreadFailed).decode
        try:
            while line := await reader.readline():
                message = decode(line)
                if isinstance(message, Response):
                    self._receive(message)
                elif isinstance(message, ThreadFailed):
                    self._report(f"a timer or thread has ended with an error.\n{message.error}")
                else:
                    self._serve(message)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self.kill()
        except OSError:
            pass  # it has died, and `_watch_process` says how
        self.alive = False

    def _receive(self, response: Response) -> None:
        self.threads = response.threads
        self.timers = response.timers
        self._stopping.discard(response.id)
        waiting = self._orders.get(response.id)
        if waiting and not waiting.response.done():
            waiting.response.set_result(response)

    def _serve(self, request: ContextRequest) -> None:
        """Carry out a method of a skill's context. If it has to wait, the order's clock stops until it is done."""
        self.timers = request.timers
        waiting = self._orders.get(request.order)
        call = waiting.call if waiting else self._sessions.get(request.session)
        try:
            if not call or request.order in self._stopping or (waiting and waiting.clock.has_run_out):
                raise AgentError(CONTEXT_ENDED)
            result = call.serve(request.method, request.parameters)
        except Exception as error:
            self._writer.write(encode(Response(request.id, error=explain(error))))
            return
        if not isinstance(result, asyncio.Task):
            self._writer.write(encode(Response(request.id, result)))
            return
        if waiting:
            waiting.clock.pause()
        self._tasks.add(result)
        result.add_done_callback(lambda task: self._respond(request, task, waiting))

    def _respond(self, request: ContextRequest, task: asyncio.Task[Any], waiting: _OpenOrder | None) -> None:
        """Send the outcome of a request that had to wait."""
        self._tasks.discard(task)
        if task.cancelled():
            response = Response(request.id, error=CONTEXT_ENDED)
        elif error := task.exception():
            response = Response(request.id, error=explain(error), refused=isinstance(error, Refused))
        else:
            response = Response(request.id, task.result())
        if not self._writer.is_closing():
            self._writer.write(encode(response))
        if waiting:
            waiting.clock.resume()

    async def _watch_process(self) -> str:
        """Wait for the process to end, and fail its open orders. Returns the result of `ended`."""
        try:
            code = await self._process.wait()
            await asyncio.sleep(0)  # lets its last words arrive
        finally:
            self.kill()
            self._writer.close()
            self._printing.close()
            for task in self._tasks:
                task.cancel()
        cause = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        error = f"The skill's process {cause}. It restarts on the next call.{self._last_output()}"
        for order in self._orders:
            self._receive(Response(order, error=error))
        if self._killed:
            return ""
        return f"{cause}.{self._last_output()}"
