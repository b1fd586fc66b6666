"""Runs functions that live in the agent's own process: built-ins, installed plugins and the Python API's."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from pi_agent.api.decorators import Context, Prompt
from pi_agent.api.functions import Function, resolved, to_output, to_reply
from pi_agent.api.tools import Call, Command, Output, Tool
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json


def as_tool(target: Tool | Callable[..., Any]) -> Tool:
    if isinstance(target, Tool):
        return target
    function = Function(target)

    async def run(arguments: Json, call: Call) -> Output:
        return to_output(await _run(function, function.bind(arguments), call))

    return Tool(function.spec, run, function.options.read_only, function.options.replace)


def as_command(target: Command | Callable[..., Any]) -> Command:
    if isinstance(target, Command):
        return target
    function = Function(target)

    async def run(text: str, call: Call) -> str | Prompt | None:
        return to_reply(await _run(function, function.bind_text(text), call))

    return Command(function.name, function.summary, run)


async def _run(function: Function, arguments: Json, call: Call) -> Any:
    loop = asyncio.get_running_loop()

    def request(method: str, parameters: Json) -> Any:
        return asyncio.run_coroutine_threadsafe(call.serve(method, parameters), loop).result()

    def in_thread() -> object:
        try:
            result = function.target(**arguments)
            # A context's methods block, so a function that has one cannot share the agent's loop.
            return asyncio.run(resolved(result)) if has_context else result
        except SystemExit as error:
            raise AgentError(f"{function.name} called sys.exit({error.code!r}).") from None

    for name, kind in function.injected.items():
        arguments[name] = call if kind is Call else Context(call.project, call.state, request)
    has_context = any(kind is not Call for kind in function.injected.values())
    if inspect.iscoroutinefunction(function.target) and not has_context:
        return await function.target(**arguments)
    return await resolved(await asyncio.to_thread(in_thread))
