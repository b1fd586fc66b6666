"""Reads what a plugin object or a skill's module declares. It runs in the agent and in workers alike."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import pluggy
from msgspec import Struct

from pi_agent.api.hooks import SPECS, Hooks
from pi_agent.api.tools import HookOptions
from pi_agent.core.errors import AgentError, suggest


class Declared(Struct):
    """A plugin's functions. `hooks` leaves out those that only register things."""

    tools: list[Any]
    commands: list[Any]
    providers: list[Any]
    hooks: dict[str, tuple[Callable[..., Any], HookOptions]]


class HookManager(pluggy.PluginManager):
    """pluggy's manager, made quicker: it does not inspect names such as `__init__`, which is most of its work."""

    def __init__(self) -> None:
        super().__init__("pi_agent")

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        return None if name.startswith("__") else super().parse_hookimpl_opts(plugin, name)


def read_plugin(plugin: object) -> Declared:
    """Find a plugin's tools, commands and hooks. Raises AgentError, with the right form, for a hook that is wrong."""
    found = _implementations(plugin)
    members = [getattr(plugin, name, None) for name in _names_in(plugin)]

    def registered(kind: str) -> list[Any]:
        """Those that a decorator has marked, then those that the `register_` hook returns."""
        marked = [member for member in members if f"pi_agent_{kind}" in getattr(member, "__dict__", ())]
        hook = found.pop(f"register_{kind}s", None)
        returned: Any = hook.function() if hook else None
        return [*marked, *(item for item in returned or () if item not in marked)]

    declared = Declared(registered("tool"), registered("command"), registered("provider"), {})
    for name, hook in found.items():
        known = inspect.signature(SPECS[name].function).parameters
        taken = [parameter for parameter in inspect.signature(hook.function).parameters if parameter in known]
        declared.hooks[name] = hook.function, HookOptions(taken, hook.tryfirst, hook.trylast)
    return declared


def unmarked_hooks(module: ModuleType) -> list[str]:
    """A complaint about each function that has a hook's name but no decorator, and so would never be called."""
    complaints = []
    for name, spec in SPECS.items():
        function = vars(module).get(name)
        if inspect.isfunction(function) and not any(mark.startswith("pi_agent_") for mark in vars(function)):
            complaints.append(f"{name} is never called, because it lacks @hookimpl. Write it as:\n{spec.form}")
    return complaints


@cache
def _inspector() -> pluggy.PluginManager:
    """A manager that knows the specifications, and holds each plugin only for as long as it takes to check it."""
    manager = HookManager()
    manager.add_hookspecs(Hooks)
    return manager


def _implementations(plugin: object) -> dict[str, pluggy.HookImpl]:
    """A plugin's hooks by name, as pluggy finds and checks them."""
    manager = _inspector()
    try:
        manager.register(plugin)
    except pluggy.PluginValidationError as error:
        raise AgentError(_explain_signature(str(error))) from None
    found = {
        name: implementation
        for name, caller in vars(manager.hook).items()
        for implementation in caller.get_hookimpls()
        if implementation.plugin is plugin
    }
    manager.unregister(plugin)
    for name, implementation in found.items():
        if name not in SPECS:  # pluggy would pass over it in silence
            raise AgentError(f"{name!r} is not a hook. {suggest(name, list(SPECS))} The hooks are {', '.join(SPECS)}.")
        if implementation.wrapper or implementation.hookwrapper:
            raise AgentError(f"{name!r} cannot be a wrapper. Write it as:\n{SPECS[name].form}")
    return found


def _explain_signature(complaint: str) -> str:
    """Turn pluggy's complaint about a hook's parameters into advice."""
    found = re.search(r"for hook '(\w+)'.*Argument\(s\) \{(.*?)\}", complaint, re.DOTALL)
    if not found:
        return complaint
    name, unknown = found.groups()
    return f"The hook {name} has no parameter {unknown}. Take any of these, by these names:\n{SPECS[name].form}"


def _names_in(plugin: object) -> list[str]:
    """A plugin's attributes, in the order in which they were written."""
    if isinstance(plugin, ModuleType):
        return list(vars(plugin))
    names = dict.fromkeys([*vars(type(plugin)), *dir(plugin)])
    return [name for name in names if not name.startswith("__")]
