"""Tells plugins when they go live in a session, and when it ends."""

import asyncio
from typing import Any

from pi_agent.core.events import Notice, SkillChanged, Status
from pi_agent.core.messages import ToolCall
from pi_agent.engine.scope import Scope

_QUIET_SECONDS = 0.5


async def load_skills(scope: Scope, *, retry: bool = False) -> None:
    """Bring the session up to date with the skills on disk."""
    await scope.live.checkout.load_skills(retry=retry, seen_by=scope.live.registry)
    await start_new_plugins(scope)


async def reload_after(scope: Scope, call: ToolCall, owner: str) -> list[SkillChanged]:
    """Load the skills that a call of one of `owner`'s tools has changed."""
    changes = await scope.live.checkout.skills.refresh(call, owner, seen_by=scope.live.registry)
    if changes:
        await scope.live.checkout.housekeeping.clean_if_due()
    await start_new_plugins(scope)
    return changes


async def start_new_plugins(scope: Scope) -> None:
    """Call `on_start` of each plugin that is new, and take down what a plugin that has gone had put up."""
    live = scope.live
    present = live.registry.plugins
    before = live.started
    if present is before:
        return
    live.started = present
    for name, plugin in before.items():
        if present.get(name) is not plugin:
            live.display.clear(name)
        if name not in present:  # a new version keeps the limits, so that a reload opens nothing up
            live.conversation.tool_limits.pop(name, None)
            live.lift_mode_limits(owner=name)
    new = {name for name, plugin in present.items() if before.get(name) is not plugin}
    scope.conversation.stale_instructions |= {name for name in new if "system_prompt" in present[name].hooks}
    await scope.top.call_hook("on_start", {}, only=new)


async def end_plugins(scope: Scope) -> None:
    """Call `on_end`, and forget all that the plugins had set up for this session."""
    live = scope.live
    ending = asyncio.ensure_future(scope.call_hook("on_end", {}, only=live.started.keys()))
    await _wait_visibly(scope, ending, "Waiting for skills to finish")
    if live.options.get("one_shot"):
        for name in await live.checkout.skills.with_threads():
            scope.emit(Notice(f"A timer or thread of the skill {name} was cut off, as the run has ended.", "warning"))
    await live.cancel_background()
    for name in live.started:
        live.display.clear(name)
    live.started = {}
    live.conversation.tool_limits.clear()
    live.lift_mode_limits(session_id=live.session.id)


async def _wait_visibly(scope: Scope, work: "asyncio.Future[Any]", title: str) -> None:
    """Say what takes so long, if it does."""
    try:
        await asyncio.wait([work], timeout=_QUIET_SECONDS)
        if not work.done():
            scope.emit(Status(title))
            await asyncio.wait([work])
            scope.emit(Status(""))
    finally:
        work.cancel()
