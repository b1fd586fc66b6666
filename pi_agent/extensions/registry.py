"""The one plugin manager: every tool, command, provider and hook reaches the agent through it."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import pluggy

from pi_agent.api.functions import resolved
from pi_agent.api.tools import Command, Tool
from pi_agent.core.events import Emit, Notice
from pi_agent.core.messages import ToolSpec
from pi_agent.core.provider import ProviderSource
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.extensions import hooks
from pi_agent.extensions.inprocess import as_command, as_tool
from pi_agent.extensions.rank import Rank

_MAX_SPEC_CHARACTERS = 100_000


@dataclass
class _Plugin:
    rank: Rank
    name: str
    hooks: dict[str, pluggy.HookImpl]
    tools: list[Tool] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)


class Registry:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._manager = hooks.new_manager()
        self._plugins: dict[str, _Plugin] = {}
        self._resolved: tuple[dict[str, Tool], list[_Plugin]] | None = None
        self.set_aside: dict[tuple[str, str], str] = {}  # why a plugin's tool is not offered, by plugin and tool

    def add(self, name: str, plugin: object, rank: Rank) -> None:
        """Register a plugin, in place of any other of this name. Add it again when its tools change."""
        self.remove(name)
        found = hooks.register(self._manager, plugin, name)
        entry = self._plugins[name] = _Plugin(rank, name, found)
        limits = {"limited_by": "itself"} if rank is Rank.BUILT_IN else {}
        entry.tools = [replace(as_tool(item), owner=name, **limits) for item in hooks.declared(plugin, found, "tool")]  # type: ignore[arg-type]
        entry.commands = [replace(as_command(item), owner=name) for item in hooks.declared(plugin, found, "command")]

    def remove(self, name: str) -> None:
        if self._plugins.pop(name, None):
            self._manager.unregister(name=name)
        self._resolved = None

    @property
    def tools(self) -> dict[str, Tool]:
        return self._resolve()[0]

    @property
    def commands(self) -> dict[str, Command]:
        return {command.name: command for plugin in self._resolve()[1][::-1] for command in plugin.commands}

    @property
    def providers(self) -> dict[str, ProviderSource]:
        """Unlike a tool, a provider may take a built-in one's name: the user installed it to that end."""
        sources = [hooks.invoke(hook, {}) or () for _, hook in self.implementations("register_providers")]
        return {source.name: source for group in sources for source in group}

    def rank_of(self, name: str) -> Rank:
        return self._plugins[name].rank

    def implementations(self, hook: str) -> list[tuple[str, pluggy.HookImpl]]:
        """In a fixed order, where pluggy's own would change with every reload."""
        return [(plugin.name, plugin.hooks[hook]) for plugin in self._resolve()[1] if hook in plugin.hooks]

    def _resolve(self) -> tuple[dict[str, Tool], list[_Plugin]]:
        if self._resolved is None:
            plugins = sorted(self._plugins.values(), key=lambda plugin: (plugin.rank, plugin.name))
            tools: dict[str, Tool] = {}
            reported, self.set_aside = self.set_aside, {}
            for tool in (tool for plugin in plugins for tool in plugin.tools):
                if problem := spec_problem(tool.spec) or self._conflict(tool, tools.get(tool.spec.name)):
                    self.set_aside[tool.owner, tool.spec.name] = problem
                else:
                    tools[tool.spec.name] = tool
            self._resolved = tools, [plugin for plugin in plugins if plugin.hooks or plugin.commands]
            for (owner, name), problem in self.set_aside.items() - reported.items():
                self._emit(Notice(f"The tool {name!r} of {owner} is set aside: {problem}", "warning"))
        return self._resolved

    def _conflict(self, tool: Tool, holder: Tool | None) -> str:
        if holder is None:
            return ""
        if self.rank_of(holder.owner) is not Rank.BUILT_IN:
            return f"{holder.owner} has a tool of that name, and comes first."
        return "" if tool.replace else "it is built in. Use @tool(replace=True) to replace it."


async def call_hook(hook: pluggy.HookImpl, **arguments: Any) -> Any:
    """pluggy cannot await, so hooks are called one by one, through this."""
    return await resolved(hooks.invoke(hook, arguments))


def spec_problem(spec: ToolSpec) -> str:
    """Why the API would refuse every request that offers this tool, if it would."""
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", spec.name) or spec.name == "reserved":
        return "a name has up to 64 ASCII letters, digits, _ and -, and is not 'reserved'."
    if spec.schema.get("type") != "object" or spec.schema.keys() & {"anyOf", "oneOf", "allOf"}:
        return "its schema must be a plain object at the top level."
    if bad := [key for key in spec.schema.get("properties", ()) if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key)]:
        return f"the parameter {bad[0]!r} needs a name of up to 64 ASCII letters, digits, _, . and -."
    if is_too_deep(spec.schema):
        return f"its schema is {TOO_DEEP}."
    if len(spec.description) + len(str(spec.schema)) > _MAX_SPEC_CHARACTERS:
        return f"its description and schema exceed {_MAX_SPEC_CHARACTERS:,} characters."
    return ""
