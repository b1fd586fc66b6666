"""A skill inside its worker: imports it, and calls its functions."""

import inspect
import os
import threading
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import Draft, Prompt
from pi_agent.api.functions import Function, resolved, to_command_result, to_output
from pi_agent.api.hooks import SPECS
from pi_agent.api.tools import Output
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.extensions.reading import read_plugin, unmarked_hooks
from pi_agent.extensions.workers.importing import import_skill
from pi_agent.extensions.workers.protocol import Manifest, ToolEntry

_REGISTERS_NOTHING = "It registers nothing. Put @tool, @command or @hookimpl on a function at the top of the module."


class LoadedSkill:
    """Each public method carries out the order of that name."""

    def __init__(self) -> None:
        self._tools: dict[str, Function] = {}
        self._commands: dict[str, Function] = {}
        self._per_thread = threading.local()

    def load(self, _: Context, entry: str, origin: str, variables: dict[str, str]) -> Manifest:
        os.environ.update(variables)
        module = import_skill(entry, origin)
        declared = read_plugin(module)
        if declared.providers:
            raise AgentError("Only an installed plugin can register providers.")
        self._hooks = declared.hooks
        manifest = Manifest(hooks={name: options for name, (_, options) in declared.hooks.items()})
        for target in declared.tools:
            try:
                manifest.tools.append(self._add_tool(Function(target)))
            except Exception as error:
                manifest.problems.append(f"The tool {target.__name__!r} is set aside: {type(error).__name__}: {error}")
        if manifest.problems and not manifest.tools:
            raise AgentError("\n".join(manifest.problems))
        for function in map(Function, declared.commands):
            manifest.commands[function.command_name] = function.summary
            self._commands[function.command_name] = function
        manifest.problems += unmarked_hooks(module)
        if not (manifest.tools or manifest.commands or manifest.hooks):
            manifest.problems.append(_REGISTERS_NOTHING)
        return manifest

    def validate(self, _: Context, name: str, arguments: Json) -> Json:
        return self._tools[name].validate(arguments)

    def tool(self, context: Context, name: str, arguments: Json) -> Output:
        function = self._tools[name]
        return to_output(self._call(function, function.bind(arguments), context))

    def command(self, context: Context, name: str, text: str) -> Json | str | None:
        function = self._commands[name]
        result = to_command_result(self._call(function, function.bind_text(text), context))
        if isinstance(result, Prompt | Draft):
            return {"kind": type(result).__name__, "text": result.text}
        return result

    def hook(self, context: Context, name: str, arguments: Json) -> object:
        function, options = self._hooks[name]
        if "context" in options.parameters:
            arguments["context"] = context
        return SPECS[name].usable(self._awaited(function(**arguments)))

    def nothing(self, _: Context) -> None:
        """Its response says how many threads are running."""

    def _add_tool(self, function: Function) -> ToolEntry:
        options = function.options
        entry = ToolEntry(
            function.spec,
            read_only=bool(options.read_only),
            replace=bool(options.replace),
            final=bool(options.final),
            hidden=bool(options.hidden),
            timeout=options.timeout,
        )
        self._tools[function.name] = function
        return entry

    def _call(self, function: Function, arguments: Json, context: Context) -> object:
        return self._awaited(function.target(**arguments, **dict.fromkeys(function.injected, context)))

    def _awaited(self, result: Any) -> object:
        if not (inspect.isawaitable(result) or inspect.isasyncgen(result)):
            return result
        import asyncio

        # One loop for each thread, so that a client made in one call still works in the next.
        if not hasattr(self._per_thread, "runner"):
            self._per_thread.runner = asyncio.Runner()
        return self._per_thread.runner.run(resolved(result))
