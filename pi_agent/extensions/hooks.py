"""The hooks: all that a skill, a built-in or an installed plugin can do. Any of them may be `async def`,
except the three that register things. An implementation may leave out parameters that it does not need."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import pluggy

from pi_agent.core.errors import AgentError, suggest

hookspec = pluggy.HookspecMarker("pi_agent")


class Hooks:
    @hookspec
    def register_tools(self) -> Sequence[Callable[..., Any]] | None:
        """Return functions to offer as tools. `@tool` is shorthand for this."""

    @hookspec
    def register_commands(self) -> Sequence[Callable[..., Any]] | None:
        """Return functions to offer as slash commands. `@command` is shorthand for this."""

    @hookspec
    def register_providers(self) -> Sequence[Any] | None:
        """Return `ProviderSource` objects. Only installed plugins can, because skills never see a key."""

    @hookspec
    def system_prompt(self, project: str, current: str) -> str | None:
        """Return text for the system prompt. It is asked for at each prompt, and a change is appended.

        `project` is the project's root, and `current` is this plugin's text in the session so far, if it has any.
        """

    @hookspec
    def transform_input(self, text: str) -> str | None:
        """Return text to send in place of what the user typed."""

    @hookspec
    def before_tool_call(self, name: str, arguments: dict[str, Any]) -> str | None:
        """Return a reason to block the call. An exception blocks it too."""

    @hookspec
    def after_tool_call(self, name: str, arguments: dict[str, Any], result: str, is_error: bool) -> str | None:
        """Return text to replace the result's. An exception withholds the result."""

    @hookspec
    def on_event(self, event: dict[str, Any]) -> None:
        """Observe an event, in the form that `--mode json` prints. Deltas and progress are left out."""


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("pi_agent")
    manager.add_hookspecs(Hooks)
    return manager


def register(manager: pluggy.PluginManager, plugin: object, name: str) -> dict[str, pluggy.HookImpl]:
    """Register a plugin and return its hooks by name. A misspelled hook is an error, which pluggy would ignore."""
    try:
        manager.register(plugin, name)
    except pluggy.PluginValidationError as error:
        raise AgentError(str(error)) from None
    found = {
        hook: implementation
        for hook, caller in vars(manager.hook).items()
        for implementation in caller.get_hookimpls()
        if implementation.plugin is plugin
    }
    known = [hook for hook in vars(Hooks) if not hook.startswith("_")]
    for hook, implementation in found.items():
        if hook not in known or implementation.wrapper or implementation.hookwrapper:
            manager.unregister(plugin)
            problem = "cannot be a wrapper." if hook in known else f"is not a hook. {suggest(hook, known)}"
            raise AgentError(f"{hook!r} {problem}")
    return found


def declared(plugin: object, hooks: dict[str, pluggy.HookImpl], kind: str) -> list[Any]:
    """A plugin's tools or commands: those that it marked, and those that its hook returns."""
    members = (getattr(plugin, name, None) for name in _names_in(plugin))
    marked = [member for member in members if f"pi_agent_{kind}" in getattr(member, "__dict__", ())]
    hook = hooks.get(f"register_{kind}s")
    returned: Any = hook.function() if hook else None
    return [*marked, *(item for item in returned or () if item not in marked)]


def _names_in(plugin: object) -> list[str]:
    """In the order in which they were written."""
    if isinstance(plugin, ModuleType):
        return list(vars(plugin))
    return list(dict.fromkeys([*vars(type(plugin)), *dir(plugin)]))


def invoke(hook: pluggy.HookImpl, arguments: dict[str, Any]) -> Any:
    return hook.function(**{name: arguments[name] for name in (*hook.argnames, *hook.kwargnames) if name in arguments})
