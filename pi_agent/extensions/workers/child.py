"""The program of a worker process. It takes orders from the agent, or runs a skill's tests."""

import faulthandler
import gc
import itertools
import os
import queue
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pi_agent.api.context import Context, end_call
from pi_agent.api.functions import Function, describe_exception
from pi_agent.core.errors import AgentError, Refused
from pi_agent.core.messages import Json
from pi_agent.extensions.workers.importing import import_skill
from pi_agent.extensions.workers.loaded_skill import LoadedSkill
from pi_agent.extensions.workers.protocol import MAX_MESSAGE_BYTES, ContextRequest, Order, Response, Stop, encode

_STOP_SIGNAL = signal.SIGUSR2
_NOT_THE_SKILLS = ("MainThread", "pi-agent", "ThreadPoolExecutor", "asyncio_")  # how these threads' names begin
_IMPORT_ADVICE = """
A helper module needs a folder, skills/NAME/, with the skill in skill.py. A package needs this header:
# /// script
# dependencies = ["PACKAGE"]
# ///"""


class Stopped(BaseException):
    """Raised inside a call that the agent has given up. A skill's `except Exception` does not catch it."""


class OrderDesk:
    """Runs each order on the main thread, which signals and sqlite need, unless another order is using it."""

    def __init__(self, channel: socket.socket, project: Path) -> None:
        self._channel = channel
        self._project = project
        self._skill = LoadedSkill()
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._main_is_busy = threading.Lock()
        self._for_main: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._running: dict[int, threading.Thread] = {}  # by order
        self._stopped: set[int] = set()
        self._awaiting: dict[int, queue.SimpleQueue[Response]] = {}  # by request
        self._request_ids = itertools.count(1)

    def serve(self) -> None:
        signal.signal(_STOP_SIGNAL, self._stop_main)
        threading.Thread(target=self._listen, name="pi-agent listener", daemon=True).start()
        # One thread writes, so that stopping a call cannot tear a message.
        threading.Thread(target=self._write, name="pi-agent writer", daemon=True).start()
        while True:
            response = self._carry_out(self._for_main.get())
            self._main_is_busy.release()
            self._outgoing.put(response)

    def _listen(self) -> None:
        decode = msgspec.json.Decoder(Order | Stop | Response).decode
        with suppress(OSError):
            for message in map(decode, self._channel.makefile("rb")):
                if isinstance(message, Response):
                    self._awaiting.pop(message.id).put(message)
                elif isinstance(message, Stop):
                    self._stop(message.order)
                elif self._main_is_busy.acquire(blocking=False):
                    self._for_main.put(message)
                else:
                    threading.Thread(target=self._carry_out_beside, args=[message], name="pi-agent call").start()
        os._exit(0)

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._channel.sendall(self._outgoing.get())
        os._exit(1)

    def _carry_out_beside(self, order: Order) -> None:
        self._outgoing.put(self._carry_out(order))

    def _carry_out(self, order: Order) -> bytes:
        """The encoded response, whatever the skill does."""
        context = Context(self._project, request=partial(self._ask_agent, order), session_id=order.session_id)
        try:
            try:
                self._running[order.id] = threading.current_thread()
                if order.id in self._stopped:
                    raise Stopped
                result = getattr(self._skill, order.method)(context, **order.parameters)
                end_call(context)
            finally:
                self._running.pop(order.id, None)
            return _within_limit(Response(order.id, result, threads=_skills_threads()))
        except BaseException as error:
            advice = _IMPORT_ADVICE if isinstance(error, ModuleNotFoundError) else ""
            return encode(Response(order.id, error=describe_exception(error) + advice, threads=_skills_threads()))

    def _stop(self, order: int) -> None:
        """Raise `Stopped` in a call. Only on the main thread does that also break a sleep or a read."""
        import ctypes

        self._stopped.add(order)
        thread = self._running.get(order)
        if thread is threading.main_thread():
            signal.pthread_kill(thread.ident or 0, _STOP_SIGNAL)
        elif thread:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Stopped))

    def _stop_main(self, *_: object) -> None:
        if any(self._running.get(order) is threading.main_thread() for order in list(self._stopped)):
            raise Stopped

    def _ask_agent(self, order: Order, method: str, parameters: Json) -> Any:
        if order.id in self._stopped:
            raise AgentError("The call that this context belongs to was stopped.")
        request = ContextRequest(next(self._request_ids), method, parameters, order.id, order.session)
        data = _within_limit(request)
        answers = self._awaiting[request.id] = queue.SimpleQueue()
        self._outgoing.put(data)
        response = answers.get()
        if response.refused:
            raise Refused(response.error)
        if response.error is not None:
            raise AgentError(response.error)
        return response.result


def _skills_threads() -> int:
    """How many timers and threads the skill has running."""
    return sum(not thread.name.startswith(_NOT_THE_SKILLS) for thread in threading.enumerate())


def _within_limit(message: ContextRequest | Response) -> bytes:
    data = encode(message)
    if len(data) >= MAX_MESSAGE_BYTES:
        raise AgentError(f"The result is over {MAX_MESSAGE_BYTES >> 20} MB. Write it to a file, and return the path.")
    return data


def run_tests(entry: str, *tests: str) -> int:
    """Run a skill's tests. The working directory is a copy of the skill."""
    import pytest

    class Preload:
        def pytest_sessionstart(self) -> None:
            import_skill(os.path.abspath(entry), os.getcwd())

    isolated = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "--import-mode=importlib", "-p", "no:cacheprovider"]
    if "PYTHONPATH" not in os.environ:  # only a skill with dependencies can have asked for a plugin
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return pytest.main([*isolated, "-q", "--no-header", "--tb=short", "--color=no", *tests], [Preload()])


def main() -> None:
    """The arguments are `serve PROJECT`, or `test ENTRY TEST...`."""
    faulthandler.enable()
    sys.dont_write_bytecode = True
    job, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if job == "test":
        gc.enable()
        sys.exit(run_tests(*arguments))
    # Standard input is the socket. It moves, so that neither input() nor a child process can touch it.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    Function(lambda warm_up=0: None).spec  # noqa: B018 - a spare worker loads all of pydantic while it waits
    gc.freeze()
    gc.enable()
    OrderDesk(channel, Path(arguments[0])).serve()
