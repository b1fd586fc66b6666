"""Runs plugins that live in the agent's own process: built-ins, installed packages and the Python API's.

Where a function runs:
- A hook that is not declared `slow`, and any `async def`, runs on the agent's loop. Everything else gets a thread.
- A context's methods block, so a function that takes one gets a thread in any case. Built-ins are spared that, for
  speed: on the loop they use only the methods that answer at once.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import lru_cache
from types import MethodType
from typing import Any

from pi_agent.api.context import Context, end_call
from pi_agent.api.functions import Function, resolved, to_command_result, to_output
from pi_agent.api.hooks import SPECS
from pi_agent.api.tools import CONTEXT_ENDED, Call, Command, CommandResult, Hook, HookOptions, Output, Tool
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.reading import read_plugin


def load_plugin(name: str, source: object, rank: Rank) -> Plugin:
    """Make a plugin of an object or a module."""
    declared = read_plugin(source)
    return Plugin(
        name,
        rank,
        [as_tool(target, rank) for target in declared.tools],
        [_as_command(target, rank) for target in declared.commands],
        {hook: _as_hook(hook, target, options, rank) for hook, (target, options) in declared.hooks.items()},
        declared.providers,
    )


def as_tool(target: Tool | Callable[..., Any], rank: Rank) -> Tool:
    """Make a tool of a function. A `Tool` is returned as it is."""
    if isinstance(target, Tool):
        return target
    function = _as_function(target)

    async def run(arguments: Json, call: Call) -> Output:
        return to_output(await _run_function(target, function, function.bind(arguments), call, rank))

    async def validate(arguments: Json) -> Json:
        return function.validate(arguments)

    options = function.options
    return Tool(
        function.spec,
        run,
        read_only=options.read_only,
        replace=options.replace,
        final=options.final,
        hidden=options.hidden,
        limited_by="itself" if rank.is_ours else "nothing",
        validate=validate,
    )


def _as_function(target: Callable[..., Any]) -> Function:
    """Describe a function. That is slow, so a method is described once for all sessions' objects of its class."""
    if not inspect.ismethod(target):
        return Function(target)
    owner: type = type(target.__self__)
    return _described(target.__func__, owner)


@lru_cache(maxsize=256)
def _described(method: Callable[..., Any], owner: type) -> Function:
    return Function(MethodType(method, owner))  # bound to no session's object, which it would keep alive


def _as_command(target: Command | Callable[..., Any], rank: Rank) -> Command:
    if isinstance(target, Command):
        return target
    function = Function(target)

    async def run(text: str, call: Call) -> CommandResult:
        return to_command_result(await _run_function(target, function, function.bind_text(text), call, rank))

    return Command(function.command_name, function.summary, run)


def _as_hook(name: str, target: Callable[..., Any], options: HookOptions, rank: Rank) -> Hook:
    """Make a hook of a function, which runs on the loop or in a thread as the top of this file says."""
    contexts = options.contexts
    is_slow = SPECS[name].slow and not inspect.iscoroutinefunction(target)
    in_thread = is_slow or (bool(contexts) and not rank.is_ours)

    async def run(arguments: Json, call: Call) -> Any:
        return await _run(target, arguments, contexts, call, in_thread=in_thread)

    return Hook(options, run)


async def _run_function(target: Callable[..., Any], function: Function, arguments: Json, call: Call, rank: Rank) -> Any:
    arguments |= {name: call for name, kind in function.injected.items() if kind is Call}
    contexts = [name for name, kind in function.injected.items() if kind is not Call]
    on_loop = inspect.iscoroutinefunction(target) and (rank.is_ours or not contexts)
    return await _run(target, arguments, contexts, call, in_thread=not on_loop)


async def _run(target: Callable[..., Any], arguments: Json, contexts: list[str], call: Call, *, in_thread: bool) -> Any:
    """Call a function. `contexts` names its parameters that take a context."""
    if not contexts:
        if in_thread:
            return await resolved(await _in_thread(target, arguments))
        return await resolved(target(**arguments))
    requests = _Requests(call)
    context = Context(call.project, request=requests.send, session_id=call.session_id)
    arguments = arguments | dict.fromkeys(contexts, context)
    try:
        if in_thread:
            result = await _in_thread(target, arguments, then=lambda: end_call(context))
        else:
            result = await resolved(target(**arguments))
            end_call(context)
    except asyncio.CancelledError:
        call.abandon()  # a thread cannot be stopped, but it can be cut off
        raise
    except Exception:
        requests.call = call.afterwards()
        raise
    requests.call = call.afterwards()
    return result


async def _in_thread(target: Callable[..., Any], arguments: Json, then: Callable[[], None] | None = None) -> Any:
    """Call a function in a new thread. With `then`, whatever it awaits runs in that thread too, followed by `then`."""

    def work() -> Any:
        try:
            result = target(**arguments)
            if then:
                if inspect.isawaitable(result) or inspect.isasyncgen(result):
                    result = asyncio.run(resolved(result))
                then()
        except SystemExit as error:
            raise AgentError(f"{target.__name__} called sys.exit({error.code!r}).") from None
        return result

    # In a shared pool, callers could hold every thread while their nested calls wait for one.
    own_thread = concurrent.futures.ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(own_thread, contextvars.copy_context().run, work)
    finally:
        own_thread.shutdown(wait=False)


class _Requests:
    """Carries a context's requests from any thread to the agent's loop."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()

    def send(self, method: str, parameters: Json) -> Any:
        """Carry out a method of the context, and wait for its result."""
        if self._loop.is_closed():
            raise AgentError(CONTEXT_ENDED)
        if threading.get_ident() == self._loop_thread:
            return self._at_once(method, parameters)
        try:
            return asyncio.run_coroutine_threadsafe(self._awaited(method, parameters), self._loop).result()
        except concurrent.futures.CancelledError:
            raise AgentError(CONTEXT_ENDED) from None

    async def _awaited(self, method: str, parameters: Json) -> Any:
        return await resolved(self.call.serve(method, parameters))

    def _at_once(self, method: str, parameters: Json) -> Any:
        result = self.call.serve(method, parameters)
        if isinstance(result, asyncio.Task):
            result.cancel()
            raise AgentError(f"context.{method} waits, so call it in a thread: `await asyncio.to_thread(...)`.")
        return result
