"""A skill inside its worker: imports it, and calls its functions."""

import base64
import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import Draft, Prompt
from pi_agent.api.functions import Function, resolved, to_command_result, to_output
from pi_agent.api.hooks import SPECS
from pi_agent.api.tools import Output
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.extensions.reading import Declared, read_plugin, unmarked_hooks
from pi_agent.extensions.workers.importing import import_skill
from pi_agent.extensions.workers.protocol import Manifest, ToolEntry
from pi_agent.extensions.workers.shortcuts import attribute_of, find_shortcut

_REGISTERS_NOTHING = "It registers nothing. Put @tool, @command or @hookimpl on a function at the top of the module."


class LoadedSkill:
    """Each public method carries out the order of that name. The module is inspected only when an order needs that."""

    def __init__(self) -> None:
        self._per_thread = threading.local()

    def load(self, _: Context, entry: str, origin: str, variables: dict[str, str], describe: bool) -> Manifest | None:
        """Import the skill. Returns its manifest if the agent asks it to `describe` itself."""
        os.environ.update(variables)
        self._module = import_skill(entry, origin)
        self._members = dict(vars(self._module))
        if "register_tools" in self._members or "register_commands" in self._members:
            self._declared  # noqa: B018 - these hooks are asked as the skill loads
        return self._describe() if describe else None

    def validate(self, _: Context, name: str, arguments: Json) -> Json:
        """A tool's arguments, checked and with their defaults."""
        return self._tools[name].validate(arguments)

    def tool(self, context: Context, name: str, arguments: Json) -> Output:
        function = self._tools[name]
        return to_output(self._call(function.target, function.bind(arguments), list(function.injected), context))

    def tool_by_shortcut(self, context: Context, attribute: str, arguments: Json, contexts: list[str]) -> Output:
        return to_output(self._call(self._members[attribute], arguments, contexts, context))

    def command(self, context: Context, name: str, text: str) -> Json | str | None:
        function = self._commands[name]
        returned = self._call(function.target, function.bind_text(text), list(function.injected), context)
        result = to_command_result(returned)
        if isinstance(result, Prompt | Draft):
            return {"kind": type(result).__name__, "text": result.text}
        return result

    def hook(self, context: Context, name: str, attribute: str, arguments: Json, contexts: list[str]) -> object:
        """Run a hook. `attribute` is its function's name in the module, if it has one."""
        function = self._members[attribute] if attribute else self._declared.hooks[name][0]
        for parameter in SPECS[name].binary.intersection(arguments):
            arguments[parameter] = base64.b64decode(arguments[parameter])
        if arguments.get("tokens") and sys.platform == "linux":  # a command in this sandbox must not read them
            from pi_agent.sandbox.linux import hide_memory

            hide_memory()
        return SPECS[name].usable(self._call(function, arguments, contexts, context))

    def nothing(self, _: Context) -> None:
        """Do nothing. Like every response, this one says how many threads are running."""

    @cached_property
    def _declared(self) -> Declared:
        return read_plugin(self._module)

    @cached_property
    def _tools(self) -> dict[str, Function]:
        tools: dict[str, Function] = {}
        for target in self._declared.tools:
            with suppress(Exception):  # the manifest has set it aside, and says why
                function = Function(target)
                tools.setdefault(function.name, function)
        return tools

    @cached_property
    def _commands(self) -> dict[str, Function]:
        return {function.command_name: function for function in map(Function, self._declared.commands)}

    def _describe(self) -> Manifest:
        """The skill's manifest. A tool that cannot be offered is set aside, and the skill fails if that leaves none."""
        declared = self._declared
        if declared.providers:
            raise AgentError("Only an installed plugin can register providers.")
        manifest = Manifest(commands={name: function.summary for name, function in self._commands.items()})
        for name, (function, options) in declared.hooks.items():
            manifest.hooks[name] = options
            manifest.hook_attributes[name] = attribute_of(function, self._module)
        for target in declared.tools:
            try:
                manifest.tools.append(self._describe_tool(Function(target)))
            except Exception as error:
                manifest.problems.append(f"The tool {target.__name__!r} is set aside: {type(error).__name__}: {error}")
        if manifest.problems and not manifest.tools:
            raise AgentError("\n".join(manifest.problems))
        manifest.problems += unmarked_hooks(self._module)
        if not (manifest.tools or manifest.commands or manifest.hooks):
            manifest.problems.append(_REGISTERS_NOTHING)
        return manifest

    def _describe_tool(self, function: Function) -> ToolEntry:
        """A tool's entry in the manifest."""
        options = function.options
        return ToolEntry(
            function.spec,
            read_only=bool(options.read_only),
            replace=bool(options.replace),
            final=bool(options.final),
            hidden=bool(options.hidden),
            timeout=options.timeout,
            shortcut=find_shortcut(function, self._module),
        )

    def _call(self, target: Callable[..., Any], arguments: Json, contexts: list[str], context: Context) -> object:
        """Call one of the skill's functions, and if it is `async`, run it to its end."""
        result = target(**arguments, **dict.fromkeys(contexts, context))
        if result is None or isinstance(result, str):  # the usual results, for which `inspect` need not be touched
            return result
        if not (inspect.isawaitable(result) or inspect.isasyncgen(result)):
            return result
        import asyncio

        # One loop for each thread, so that a client made in one call still works in the next.
        if not hasattr(self._per_thread, "runner"):
            self._per_thread.runner = asyncio.Runner()
        return self._per_thread.runner.run(resolved(result))
