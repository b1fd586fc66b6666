"""Where a piece of work stands: in which conversation, under which call, and inside whose hooks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from pi_agent.api.tools import Call, Hook
from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.messages import Json
from pi_agent.engine.checkout import Checkout
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.live_session import MAX_HOOK_WARNINGS, LiveSession
from pi_agent.engine.options import Options
from pi_agent.extensions.dispatch import Dispatch, Outcome
from pi_agent.extensions.plugin import short_name

_QUIET_SECONDS = 0.5

# Too many to be worth a message to each worker, or the skills' own doing.
_NOT_FOR_HOOKS = (
    events.TextDelta,
    events.ThinkingDelta,
    events.ToolProgress,
    events.Status,
    events.Shown,
    events.SkillStatus,
)


@dataclass(frozen=True)
class Scope:
    """The engine's functions take one of these. A nested call, a sub-agent and a hook each get a changed copy.

    Attributes:
        new_call: Makes the agent's side of a plugin's context, from a scope, the plugin's name and a call's id.
        open_session: Opens a further session, as work in a copy of the project needs. These two are passed in, and
            not imported, because their modules import nearly all of the engine.
        parent_call: The id of the call that caused this work, if one did.
        nesting: How many tool calls deep this is.
        agent_depth: How many sub-agents deep this is.
        inside: The hooks, as plugin and name, that caused this work. They do not hear of it, or they would loop.
    """

    live: LiveSession
    conversation: Conversation
    new_call: Callable[[Scope, str, str], Call]
    open_session: Callable[[Checkout, Options, Conversation], AbstractAsyncContextManager[Scope]]
    parent_call: str | None = None
    nesting: int = 0
    agent_depth: int = 0
    inside: frozenset[tuple[str, str]] = frozenset()

    @property
    def top(self) -> Scope:
        """The scope of the session itself."""
        return Scope(self.live, self.live.conversation, self.new_call, self.open_session)

    def emit(self, event: Event) -> None:
        """Send an event of this conversation to the listeners now, and to the `on_event` hooks soon."""
        event.session = self.conversation.session.id
        event.parent_call = self.parent_call
        self.live.listeners.emit(event)
        self.observe(event)

    def observe(self, event: Event) -> None:
        """Queue an event for the `on_event` hooks."""
        if isinstance(event, _NOT_FOR_HOOKS):
            return
        hooks = self._hooks("on_event")
        if not hooks:
            return
        starts_or_ends_subagent = self.agent_depth > 0 and isinstance(event, events.Started | events.Done)
        data = msgspec.to_builtins(event, enc_hook=lambda output: output.model_dump(mode="json"))  # of a `Done`
        arguments = {"event": data, "subagent": starts_or_ends_subagent}
        for hook in hooks:
            self.live.observers.of(hook.owner).submit(partial(self._tell_observer, hook, arguments))

    @contextmanager
    def naming_slow_skills(self, hook: str) -> Iterator[None]:
        """Around a call of a hook: if it takes a while, say which skills the user is waiting for."""
        plugins = self.live.registry.plugins
        skills = [short_name(item.owner) for item in self._hooks(hook) if not plugins[item.owner].rank.is_ours]
        loop = asyncio.get_running_loop()
        status = events.Status(f"Waiting for {', '.join(skills)}" if skills else "")
        timer = loop.call_later(_QUIET_SECONDS, self.emit, status)
        try:
            yield
        finally:
            timer.cancel()
            if loop.time() >= timer.when():
                self.emit(events.Status(""))

    def has_hook(self, name: str) -> bool:
        return bool(self._hooks(name))

    async def call_hook(
        self,
        name: str,
        arguments: Json,
        *,
        only: Collection[str] | None = None,
        call_id: str = "",
        own_arguments: Callable[[str], Json] | None = None,
        check: Callable[[Any], Awaitable[Any]] | None = None,
        may_fail: Callable[[str], bool] | None = None,
    ) -> Outcome:
        """Call a hook of every plugin, or `only` of these. `call_id` names the tool call that it is about."""

        def call_for(owner: str) -> Call:
            return self.new_call(replace(self, inside=self.inside | {(owner, name)}), owner, call_id)

        hooks = [hook for hook in self._hooks(name) if only is None or hook.owner in only]
        return await Dispatch(name, arguments, call_for, self.live.warn_of, own_arguments, check, may_fail).run(hooks)

    def _hooks(self, name: str) -> list[Hook]:
        return [hook for hook in self.live.registry.hooks(name) if (hook.owner, name) not in self.inside]

    async def _tell_observer(self, hook: Hook, arguments: Json) -> None:
        # A hook that keeps failing is left alone until it changes, or each report of it would fail in turn.
        if self.live.hook_failures[hook] < MAX_HOOK_WARNINGS:
            await self.call_hook("on_event", arguments, only=[hook.owner])
