"""The agent's side of a plugin's context: checks each request, and hands it to its function in `context_methods`."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from pi_agent.api.tools import CONTEXT_ENDED
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Notice, ToolProgress
from pi_agent.core.messages import Json
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.scope import Scope
from pi_agent.extensions.plugin import short_name
from pi_agent.session.entries import Note

F = TypeVar("F", bound=Callable[..., Any])

_MAX_HELD_NOTES = 10

METHODS: dict[str, Callable[..., Any]] = {}


def served(function: F) -> F:
    """Make a function the work of the `Context` method of the same name."""
    METHODS[function.__name__] = function
    return function


class PluginCall:
    """One running tool, command or hook of the plugin `owner`. `id` is the tool call's, if there is one."""

    def __init__(self, scope: Scope, owner: str, id: str) -> None:
        self.live = scope.live
        self.owner = owner
        self.id = id
        self.project = scope.live.paths.project
        self.session_id = scope.conversation.session.id
        self.kept_output = ""
        self._scope = scope
        self._top_session = scope.live.session
        self._tasks: set[asyncio.Task[Any]] = set()
        self._abandoned = False

    @property
    def skill(self) -> str:
        return short_name(self.owner)

    @property
    def scope(self) -> Scope:
        """Where the plugin works. A sub-agent's hook can outlast the sub-agent, and then belongs to the session."""
        conversation = self._scope.conversation
        if conversation.parent and not conversation.running:
            return replace(self._scope.top, inside=self._scope.inside)
        return self._scope

    @property
    def conversation(self) -> Conversation:
        return self.scope.conversation

    @property
    def is_open(self) -> bool:
        """Whether the plugin is still live in the session in which this call began."""
        live = self.live
        return live.is_open and live.session is self._top_session and self.owner in live.registry.plugins

    def scope_below(self) -> Scope:
        """The scope of a call or a sub-agent that this one starts."""
        return replace(self.scope, parent_call=self.id or f"{self.skill}-{os.urandom(4).hex()}")

    def clean(self, text: str) -> str:
        return self.live.checkout.clean(text)

    def clean_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.clean_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean_json(item) for item in value]
        return self.clean(value) if isinstance(value, str) else value

    def progress(self, text: str) -> None:
        self.scope.emit(ToolProgress(self.id, self.clean(text)))

    def keep_output(self, text: str) -> None:
        self.kept_output = text

    def report(self, problem: str) -> None:
        """Tell the user and the model of a problem that stops nothing."""
        text = self.clean(f"The skill {self.skill}: {problem}")
        self.scope.emit(Notice(text, "warning", self.skill))
        notes = self.live.conversation.held_notes
        if len(notes) < _MAX_HELD_NOTES:
            notes.append(Note(text))

    def serve(self, method: str, parameters: Json) -> Any:
        """Carry out a method of the context. One that has to wait comes back as a task."""
        if self._abandoned or not self.is_open:
            raise AgentError(CONTEXT_ENDED)
        function = METHODS[method]
        result = function(self, **_checked(function, parameters))
        if not inspect.iscoroutine(result):
            return result
        task = self.live.in_background(result)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def abandon(self) -> None:
        """Cut off a call that was cancelled: its work is stopped, and its context refuses any more."""
        self._abandoned = True
        for task in self._tasks:
            task.cancel()

    async def wait_for_abandoned(self, seconds: float) -> None:
        if self._abandoned and self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def afterwards(self) -> PluginCall:
        """The call that the context belongs to once this one has returned, as for a timer."""
        later = PluginCall(self._scope.top, self.owner, "")
        later._top_session = self._top_session
        later.session_id = self._top_session.id
        return later


def _checked(function: Callable[..., Any], parameters: Json) -> Json:
    """The parameters as plain JSON data of the right types, whether they come from a worker or from this process."""
    checked = {}
    for name, value in parameters.items():
        try:
            checked[name] = msgspec.convert(msgspec.to_builtins(value), function.__annotations__[name])
        except (msgspec.ValidationError, TypeError) as error:
            raise AgentError(f"context.{function.__name__} cannot use that `{name}`: {error}.") from None
    return checked
