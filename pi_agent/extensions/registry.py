"""Holds the plugins, and settles whose tool, command or hook comes first."""

import re
from collections.abc import Sequence
from types import SimpleNamespace

from msgspec import Struct

from pi_agent.api.decorators import hookimpl
from pi_agent.api.tools import Command, Hook, Tool
from pi_agent.core.events import Emit, Notice
from pi_agent.core.messages import ToolSpec
from pi_agent.core.provider import ProviderSource
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.extensions.inprocess import load_plugin
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.reading import HookManager

_MAX_SPEC_CHARACTERS = 100_000
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class _Settled(Struct):
    """The tools, commands and hooks of all plugins, with every clash of names settled.

    Attributes:
        replaced: The built-in tools whose names other tools have taken.
        set_aside: Why a tool or a `/command` is not offered, by its plugin and its name.
    """

    plugins: dict[str, Plugin] = {}
    tools: dict[str, Tool] = {}
    commands: dict[str, Command] = {}
    replaced: dict[str, Tool] = {}
    set_aside: dict[tuple[str, str], str] = {}
    hooks: dict[str, list[Hook]] = {}


class Registry:
    """The plugins of a host, a checkout or a session. A session's also shows its `parents`: the other two."""

    def __init__(self, emit: Emit, parents: Sequence["Registry"] = ()) -> None:
        self._emit = emit
        self._sources = [self, *parents]
        self._own: dict[str, Plugin] = {}
        self._changes = 0
        self._last = _Settled()
        self._changes_at_last = 0

    def add(self, name: str, source: object, rank: Rank) -> None:
        """Register an object or a module that runs in this process, in place of any plugin of that name."""
        self.put(load_plugin(name, source, rank))

    def put(self, plugin: Plugin) -> None:
        self._own[plugin.name] = plugin
        self._changes += 1

    def remove(self, name: str) -> None:
        if self._own.pop(name, None):
            self._changes += 1

    @property
    def plugins(self) -> dict[str, Plugin]:
        """In order of precedence. It is the same dict for as long as no plugin changes."""
        return self._settled().plugins

    @property
    def tools(self) -> dict[str, Tool]:
        return self._settled().tools

    @property
    def replaced(self) -> dict[str, Tool]:
        return self._settled().replaced

    @property
    def set_aside(self) -> dict[tuple[str, str], str]:
        return self._settled().set_aside

    @property
    def commands(self) -> dict[str, Command]:
        return self._settled().commands

    @property
    def providers(self) -> dict[str, ProviderSource]:
        """By name. A plugin's provider takes the place of a built-in one, since the user installed it for that."""
        return {source.name: source for plugin in self.plugins.values() for source in plugin.providers}

    def hooks(self, name: str) -> list[Hook]:
        """The implementations of a hook, in the order in which they are called."""
        return self._settled().hooks.get(name, [])

    def _settled(self) -> _Settled:
        """Settle the plugins again if any has changed, and warn of what is newly set aside."""
        changes = sum(source._changes for source in self._sources)
        if changes != self._changes_at_last:
            reported = self._last.set_aside
            plugins = [plugin for source in self._sources for plugin in source._own.values()]
            self._last = _settle(plugins, self._last.tools)
            self._changes_at_last = changes
            for (owner, name), problem in self._last.set_aside.items() - reported.items():
                kind = "command" if name.startswith("/") else "tool"
                self._emit(Notice(f"The {kind} {name!r} of {owner} is set aside: {problem}", "warning"))
        return self._last


def _settle(plugins: list[Plugin], checked: dict[str, Tool]) -> _Settled:
    """Give each name to the first plugin that claims it. `checked` are the tools whose specs are known to be sound."""
    plugins.sort(key=lambda plugin: (plugin.rank, plugin.name))
    settled = _Settled({plugin.name: plugin for plugin in plugins}, hooks=_order_hooks(plugins))
    for plugin in plugins:
        for tool in plugin.tools:
            name = tool.spec.name
            holder = settled.tools.get(name)
            if holder and plugin.rank is Rank.FALLBACK:
                continue
            problem = "" if checked.get(name) is tool else spec_problem(tool.spec)
            problem = problem or _conflict(tool, holder, settled.plugins)
            if problem:
                settled.set_aside[plugin.name, name] = problem
                continue
            if holder:
                settled.replaced[name] = holder
            settled.tools[name] = tool
        _settle_commands(plugin, settled)
    return settled


def _settle_commands(plugin: Plugin, settled: _Settled) -> None:
    """Add a plugin's commands. One whose name is taken is set aside, without a warning if it is the agent's own."""
    for command in plugin.commands:
        holder = settled.commands.setdefault(command.name, command)
        if holder is command or plugin.rank.is_ours or plugin.rank is Rank.PROGRAM:
            continue
        if settled.plugins[holder.owner].rank <= Rank.PROGRAM:
            problem = "it is built in. Give it another name."
        else:
            problem = f"{holder.owner} has a command of that name, and comes first."
        settled.set_aside[plugin.name, f"/{command.name}"] = problem


def _conflict(tool: Tool, holder: Tool | None, plugins: dict[str, Plugin]) -> str:
    """Why a tool cannot have its name, which `holder` has so far. Empty if it can."""
    if holder is None:
        return ""
    if plugins[holder.owner].rank is not Rank.BUILT_IN:
        return f"{holder.owner} has a tool of that name, and comes first."
    if not tool.replace:
        return "it is built in. Use @tool(replace=True) to replace it."
    return ""


def _order_hooks(plugins: list[Plugin]) -> dict[str, list[Hook]]:
    """Have pluggy put the implementations in order, with `tryfirst` and `trylast`.

    pluggy cannot await, so what it calls only hands over the implementation, which the dispatcher then awaits.
    """

    def handing_over(hook: Hook) -> object:
        return hookimpl(tryfirst=hook.options.tryfirst, trylast=hook.options.trylast)(lambda: hook)

    manager = HookManager()
    for plugin in reversed(plugins):  # pluggy calls the last one first
        if plugin.hooks:
            handlers = {name: handing_over(hook) for name, hook in plugin.hooks.items()}
            manager.register(SimpleNamespace(**handlers), plugin.name)
    return {name: caller() for name, caller in vars(manager.hook).items()}


def spec_problem(spec: ToolSpec) -> str:
    """Why the API would refuse every request that offers this tool, if it would."""
    if not _TOOL_NAME.fullmatch(spec.name) or spec.name == "reserved":
        return "a name has up to 64 ASCII letters, digits, _ and -, and is not 'reserved'."
    if spec.schema.get("type") != "object" or spec.schema.keys() & {"anyOf", "oneOf", "allOf"}:
        return "its schema must be a plain object at the top level."
    for name in spec.schema.get("properties", ()):
        if not _PARAMETER_NAME.fullmatch(name):
            return f"the parameter {name!r} needs a name of up to 64 ASCII letters, digits, _, . and -."
    if is_too_deep(spec.schema):
        return f"its schema is {TOO_DEEP}."
    if len(spec.description) + len(str(spec.schema)) > _MAX_SPEC_CHARACTERS:
        return f"its description and schema exceed {_MAX_SPEC_CHARACTERS:,} characters."
    return ""
