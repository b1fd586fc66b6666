"""The program of a worker process. It takes orders from the agent, or runs a skill's tests."""

import _thread
import faulthandler
import gc
import itertools
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

import pi_agent
from pi_agent.api.context import Context, end_call
from pi_agent.api.functions import Function, describe_exception
from pi_agent.api.tools import CONTEXT_ENDED
from pi_agent.core.errors import AgentError, Refused
from pi_agent.core.messages import Json
from pi_agent.extensions.reading import read_plugin
from pi_agent.extensions.workers.importing import import_skill
from pi_agent.extensions.workers.loaded_skill import LoadedSkill
from pi_agent.extensions.workers.protocol import (
    MAX_MESSAGE_BYTES,
    ONLY_WARM_UP,
    WITH_PYDANTIC,
    ContextRequest,
    Order,
    Response,
    Stop,
    ThreadFailed,
    encode,
)
from pi_agent.sandbox.forking import WarmParent

_decode = msgspec.json.Decoder(Order | Stop | Response).decode
_STOP_SIGNAL = signal.SIGUSR2
# How the names begin of the threads that are not the skill's own.
_NOT_THE_SKILLS = ("MainThread", "Dummy-", "pi-agent", "ThreadPoolExecutor", "asyncio_", "asyncio-waitpid")


class Stopped(BaseException):
    """Raised inside a call that the agent has given up. A skill's `except Exception` does not catch it."""


class OrderDesk:
    """Runs each order on the main thread, which signals and sqlite need, unless another order is using it."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._skill = LoadedSkill()
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writing = threading.Lock()
        self._main_is_busy = threading.Lock()
        self._for_main: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._running: dict[int, threading.Thread] = {}  # by order
        self._stopped: set[int] = set()
        self._awaiting: dict[int, queue.SimpleQueue[Response]] = {}  # by request
        self._request_ids = itertools.count(1)
        signal.signal(_STOP_SIGNAL, self._stop_main)
        threading.excepthook = self._report_thread

    def serve(self) -> None:
        # Standard input is the socket. It moves, so that neither input() nor a child process can touch it.
        self._channel = os.dup(0)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        _thread.start_new_thread(self._listen, ())  # a `Thread` would cost each worker 0.3 MB more
        # A running call leaves its writing to this thread, so that stopping it cannot tear a message.
        _thread.start_new_thread(self._write, ())
        while True:
            response = self._carry_out(self._for_main.get())
            self._main_is_busy.release()
            self._send(response)

    def _listen(self) -> None:
        with suppress(OSError), open(self._channel, "rb", closefd=False) as lines:
            for message in map(_decode, lines):
                if isinstance(message, Response):
                    self._awaiting.pop(message.id).put(message)
                elif isinstance(message, Stop):
                    self._stop(message.order)
                elif self._main_is_busy.acquire(blocking=False):
                    self._for_main.put(message)
                else:
                    threading.Thread(None, self._carry_out_beside, "pi-agent call", [message], daemon=False).start()
        os._exit(0)

    def _write(self) -> None:
        while True:
            self._send(self._outgoing.get())

    def _send(self, data: bytes) -> None:
        try:
            with self._writing:
                while data:
                    data = data[os.write(self._channel, data) :]
        except OSError:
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
            return _within_limit(Response(order.id, result, threads=_skills_threads(), timers=_pending_timers()))
        except BaseException as error:
            return encode(
                Response(order.id, error=describe_exception(error), threads=_skills_threads(), timers=_pending_timers())
            )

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

    def _report_thread(self, failure: threading.ExceptHookArgs) -> None:
        """A watcher that has died must not look alive. One that ends with its session has done no wrong."""
        error = failure.exc_value
        if isinstance(error, Exception) and str(error) != CONTEXT_ENDED:
            self._outgoing.put(encode(ThreadFailed(describe_exception(error)[-2_000:])))

    def _ask_agent(self, order: Order, method: str, parameters: Json) -> Any:
        if order.id in self._stopped:
            raise AgentError(CONTEXT_ENDED)
        request = ContextRequest(
            next(self._request_ids), method, parameters, order.id, order.session, _pending_timers()
        )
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


def _pending_timers() -> int:
    """How many timers are waiting to fire. One that is calling this has fired."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return sum(isinstance(thread, threading.Timer) and _is_pending(thread) for thread in others)


def _is_pending(timer: threading.Timer) -> bool:
    return not timer.finished.is_set() and not timer.name.startswith(_NOT_THE_SKILLS)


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


def _load_public_names() -> None:
    """What nearly every skill imports. Each copy would otherwise look it up through `pi_agent.__getattr__`."""
    for name in ("AgentError", "Context", "Draft", "Image", "Prompt", "command", "hookimpl", "tool"):
        setattr(pi_agent, name, getattr(pi_agent, name))


@cache
def _load_pydantic() -> None:
    read_plugin(object())
    Function(lambda warm_up=0: None).spec  # noqa: B018 - pydantic imports its parts on first use


def _prepare(arguments: list[str]) -> None:
    if WITH_PYDANTIC in arguments:
        _load_pydantic()


def main() -> None:
    """The arguments are `test ENTRY TEST...`, `serve PROJECT`, or `parent PROJECT` to serve in each fork."""
    faulthandler.enable()
    sys.dont_write_bytecode = True
    job, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if job == "test":
        gc.enable()
        sys.exit(run_tests(*arguments))
    desk = OrderDesk(Path(arguments[0]))
    if job == "parent":
        _load_public_names()
        if ONLY_WARM_UP in WarmParent(_prepare).fork_on_request():
            os._exit(0)
    gc.freeze()
    gc.enable()
    desk.serve()
