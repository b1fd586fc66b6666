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
# A thread whose name begins with one of these is not the skill's own.
_NOT_THE_SKILLS = ("MainThread", "Dummy-", "pi-agent", "ThreadPoolExecutor", "asyncio_", "asyncio-waitpid")


class Stopped(BaseException):
    """Raised inside a call that the agent has given up. A skill's `except Exception` does not catch it."""


class OrderLoop:
    """Carries out the agent's orders.

    An order runs on the main thread, which signals and sqlite need. If that is busy, it gets a thread of its own.
    """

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
        """Run until the agent closes the socket."""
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
        """Hand each of the agent's messages to the thread that is to deal with it."""
        with suppress(OSError), open(self._channel, "rb", closefd=False) as lines:
            for message in map(_decode, lines):
                if isinstance(message, Response):
                    self._awaiting.pop(message.id).put(message)
                elif isinstance(message, Stop):
                    self._stop(message.order)
                elif self._main_is_busy.acquire(blocking=False):
                    self._for_main.put(message)
                else:
                    threading.Thread(None, self._carry_out_in_thread, "pi-agent call", [message], daemon=False).start()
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

    def _carry_out_in_thread(self, order: Order) -> None:
        self._outgoing.put(self._carry_out(order))

    def _carry_out(self, order: Order) -> bytes:
        """Run an order. Returns the encoded response, whatever the skill does."""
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
            return _within_limit(Response(order.id, result, threads=_count_threads(), timers=_count_timers()))
        except BaseException as error:
            return encode(
                Response(order.id, error=describe_exception(error), threads=_count_threads(), timers=_count_timers())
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
        """Tell the agent that one of the skill's threads has died, unless it only ended with its session."""
        error = failure.exc_value
        if isinstance(error, Exception) and str(error) != CONTEXT_ENDED:
            self._outgoing.put(encode(ThreadFailed(describe_exception(error)[-2_000:])))

    def _ask_agent(self, order: Order, method: str, parameters: Json) -> Any:
        """Send a context's request to the agent, and wait for its result."""
        if order.id in self._stopped:
            raise AgentError(CONTEXT_ENDED)
        request = ContextRequest(next(self._request_ids), method, parameters, order.id, order.session, _count_timers())
        data = _within_limit(request)
        answers: queue.SimpleQueue[Response] = queue.SimpleQueue()
        self._awaiting[request.id] = answers
        self._outgoing.put(data)
        response = answers.get()
        if response.refused:
            raise Refused(response.error)
        if response.error is not None:
            raise AgentError(response.error)
        return response.result


def _count_threads() -> int:
    """How many timers and threads the skill has running."""
    return sum(not thread.name.startswith(_NOT_THE_SKILLS) for thread in threading.enumerate())


def _count_timers() -> int:
    """How many timers are waiting to fire. If a timer is calling this, it has fired, and does not count."""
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
        """A pytest plugin that imports the skill as a worker would, before its tests do."""

        def pytest_sessionstart(self) -> None:
            import_skill(os.path.abspath(entry), os.getcwd())

    isolated = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "--import-mode=importlib", "-p", "no:cacheprovider"]
    if "PYTHONPATH" not in os.environ:  # only a skill with dependencies can have asked for a plugin
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return pytest.main([*isolated, "-q", "--no-header", "--tb=short", "--color=no", *tests], [Preload()])


def _load_public_names() -> None:
    """Load the names that nearly every skill imports, so that each fork need not look them up."""
    for name in ("AgentError", "Context", "Draft", "Image", "Prompt", "command", "hookimpl", "tool"):
        setattr(pi_agent, name, getattr(pi_agent, name))


@cache
def _load_pydantic() -> None:
    read_plugin(object())
    Function(lambda warm_up=0: None).spec  # noqa: B018 - pydantic imports its parts on first use


def _prepare(arguments: list[str]) -> None:
    """Load in the parent what a fork with these arguments will need."""
    if WITH_PYDANTIC in arguments:
        _load_pydantic()


def main() -> None:
    """Do the job that the command line names.

    - `test ENTRY TEST...` runs a skill's tests.
    - `serve PROJECT` takes orders.
    - `parent PROJECT` becomes a warm parent, each of whose forks takes orders.
    """
    faulthandler.enable()
    sys.dont_write_bytecode = True
    job, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if job == "test":
        gc.enable()
        sys.exit(run_tests(*arguments))
    orders = OrderLoop(Path(arguments[0]))
    if job == "parent":
        _load_public_names()
        if ONLY_WARM_UP in WarmParent(_prepare).fork_on_request():
            os._exit(0)
    gc.freeze()
    gc.enable()
    orders.serve()
