"""Runs functions that live in the agent's own process: built-ins, installed plugins and the Python API's."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from pi_agent.core.authoring import Context, Prompt
from pi_agent.core.functions import Function, to_output
from pi_agent.core.messages import Json
from pi_agent.core.tools import Call, Command, Output, Tool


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
        result = await _run(function, function.bind_text(text), call)
        return result if result is None or isinstance(result, Prompt) else str(result)

    return Command(function.name, function.summary, run)


async def _run(function: Function, arguments: Json, call: Call) -> Any:
    loop = asyncio.get_running_loop()

    def request(method: str, parameters: Json) -> Any:
        return asyncio.run_coroutine_threadsafe(call.serve(method, parameters), loop).result()

    for name, kind in function.injected.items():
        arguments[name] = Context(call.project, call.state, request) if kind is Context else call
    if not inspect.iscoroutinefunction(function.target):
        return await asyncio.to_thread(function.target, **arguments)
    if Context in function.injected.values():  # its methods block, so it cannot share the agent's loop
        return await asyncio.to_thread(asyncio.run, function.target(**arguments))
    return await function.target(**arguments)
