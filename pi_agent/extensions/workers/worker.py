"""The process in which one skill runs, or in which its tests do."""

import faulthandler
import gc
import inspect
import itertools
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pi_agent.api.decorators import Context
from pi_agent.api.functions import Function, describe_exception, resolved, to_output, to_reply
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.core.text import TOO_DEEP, is_too_deep, well_formed_json
from pi_agent.extensions import hooks
from pi_agent.extensions.workers.importing import import_skill
from pi_agent.extensions.workers.protocol import MAX_MESSAGE_BYTES, Manifest, Request, Response, ToolEntry

_IMPORT_ADVICE = """
A helper module needs a folder, skills/NAME/, with the skill in skill.py. A package needs this header:
# /// script
# dependencies = ["PACKAGE"]
# ///"""


class Skill:
    """Each public method serves the request of that name."""

    def __init__(self) -> None:
        self._functions: dict[tuple[str, str], Function] = {}
        self._runners = threading.local()

    def load(self, _: Context, entry: str, origin: str, variables: dict[str, str]) -> Manifest:
        os.environ.update(variables)
        module = import_skill(entry, origin)
        self._hooks = hooks.register(hooks.new_manager(), module, "skill")
        if "register_providers" in self._hooks:
            raise AgentError("Only an installed plugin can register providers.")
        manifest = Manifest([], {}, [name for name in self._hooks if not name.startswith("register_")], [])
        for target in hooks.declared(module, self._hooks, "tool"):
            try:
                function = Function(target)
                options = function.options
                manifest.tools.append(
                    ToolEntry(function.spec, bool(options.read_only), bool(options.replace), options.timeout)
                )
                self._functions["tool", function.name] = function
            except Exception as error:
                manifest.problems.append(f"The tool {target.__name__!r} is set aside: {type(error).__name__}: {error}")
        for function in map(Function, hooks.declared(module, self._hooks, "command")):
            manifest.commands[function.name] = function.summary
            self._functions["command", function.name] = function
        if manifest.problems and not manifest.tools:
            raise AgentError("\n".join(manifest.problems))
        if not (manifest.tools or manifest.commands or manifest.hooks):
            manifest.problems.append("It registers nothing. Put @tool on a function at the top level of the module.")
        return manifest

    def tool(self, context: Context, name: str, arguments: Json) -> object:
        function = self._functions["tool", name]
        return to_output(self._call(function, function.bind(arguments), context))

    def command(self, context: Context, name: str, text: str) -> object:
        function = self._functions["command", name]
        return to_reply(self._call(function, function.bind_text(text), context))

    def hook(self, _: Context, name: str, arguments: Json) -> object:
        return self._awaited(hooks.invoke(self._hooks[name], arguments))

    def _call(self, function: Function, arguments: Json, context: Context) -> object:
        return self._awaited(function.target(**arguments, **dict.fromkeys(function.injected, context)))

    def _awaited(self, result: Any) -> object:
        if not (inspect.isawaitable(result) or inspect.isasyncgen(result)):
            return result
        import asyncio

        # One loop for each thread, so that a client made in one call still works in the next.
        return vars(self._runners).setdefault("runner", asyncio.Runner()).run(resolved(result))


class Server:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._skill = Skill()
        self._sending = threading.Lock()
        self._main_is_busy = threading.Lock()
        self._for_main: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._awaiting: dict[int, queue.SimpleQueue[Response]] = {}
        self._ids = itertools.count(1)

    def serve(self) -> None:
        """Calls run on the main thread, which signals and sqlite need, unless another call is using it."""
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            response = self._respond(self._for_main.get())
            self._main_is_busy.release()
            self._send(response)

    def _listen(self) -> None:
        decode = msgspec.json.Decoder(Request | Response).decode
        for message in map(decode, self._channel.makefile("rb")):
            if isinstance(message, Response):
                self._awaiting.pop(message.id).put(message)
            elif self._main_is_busy.acquire(blocking=False):
                self._for_main.put(message)
            else:
                threading.Thread(target=lambda request: self._send(self._respond(request)), args=[message]).start()
        os._exit(0)

    def _respond(self, request: Request) -> bytes:
        parameters = request.parameters
        context = Context(Path(parameters.pop("project")), parameters.pop("state"), partial(self._ask, request.id))
        method: Callable[..., object] = getattr(self._skill, request.method)
        try:
            return _encode(Response(request.id, [method(context, **parameters), context.state]))
        except BaseException as error:
            advice = _IMPORT_ADVICE if isinstance(error, ModuleNotFoundError) else ""
            return _encode(Response(request.id, error=describe_exception(error) + advice))

    def _ask(self, within: int, method: str, parameters: Json) -> Any:
        request = Request(next(self._ids), method, parameters, within)
        answers = self._awaiting[request.id] = queue.SimpleQueue()
        self._send(_encode(request))
        if (response := answers.get()).error is not None:
            raise AgentError(response.error)
        return response.result

    def _send(self, data: bytes) -> None:
        with self._sending:
            self._channel.sendall(data + b"\n")


def _encode(message: Request | Response) -> bytes:
    values = [*message.parameters.values()] if isinstance(message, Request) else message.result
    if isinstance(values, list) and any(map(is_too_deep, values)):
        raise AgentError(f"The skill's state, or what it passed to its context, is {TOO_DEEP}.")
    data = msgspec.json.encode(well_formed_json(msgspec.to_builtins(message)))
    if len(data) >= MAX_MESSAGE_BYTES:
        raise AgentError(f"The result is over {MAX_MESSAGE_BYTES >> 20} MB. Write it to a file, and return the path.")
    return data


def run_tests(entry: str, *tests: str) -> int:
    """The working directory is a copy of the skill."""
    import pytest

    class Preload:
        def pytest_sessionstart(self) -> None:
            import_skill(os.path.abspath(entry), os.getcwd())

    isolated = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "--import-mode=importlib", "-p", "no:cacheprovider"]
    if "PYTHONPATH" not in os.environ:  # only a skill with dependencies can have asked for a plugin
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return pytest.main([*isolated, "-q", "--no-header", "--tb=short", "--color=no", *tests], [Preload()])


def main() -> None:
    faulthandler.enable()
    sys.dont_write_bytecode = True
    if sys.argv[1:]:
        gc.enable()
        sys.exit(run_tests(*sys.argv[1:]))
    # Standard input is the socket. It moves, so that neither input() nor a child process can touch it.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    Function(lambda warm_up=0: None).spec  # noqa: B018 - a spare worker loads all of pydantic while it waits
    gc.freeze()
    gc.enable()
    Server(channel).serve()
