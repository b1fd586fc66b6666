"""Loads a session's skills, and tells its plugins when they go live and when it ends."""

from pi_agent.core.events import Notice, SkillChanged
from pi_agent.core.messages import ToolCall, User, text_of
from pi_agent.engine import unattended
from pi_agent.engine.scope import Scope
from pi_agent.extensions.records.entries import Origin


async def load_skills(scope: Scope, *, retry: bool = False) -> None:
    """Bring the session up to date with the skills on disk."""
    if scope.live.is_unattended:
        retry = retry or unattended.was_approved_in_a_shell(scope.live)
    await scope.live.checkout.load_skills(retry=retry, seen_by=scope.live.registry)
    await start_new_plugins(scope)


async def reload_after(scope: Scope, call: ToolCall, owner: str) -> list[SkillChanged]:
    """Load the skills that a call of one of `owner`'s tools has changed."""
    skills = scope.live.checkout.skills
    changes = await skills.refresh(call, owner, seen_by=scope.live.registry, origin=lambda: _origin(scope))
    if changes and scope.live.is_unattended:
        changes = await unattended.ask_owner_about(scope.live, changes)
    if changes:
        await scope.live.checkout.housekeeping.clean_if_due()
    await start_new_plugins(scope)
    return changes


def _origin(scope: Scope) -> Origin:
    """The session, and the user's latest prompt in it."""
    session = scope.live.session
    prompts = [entry for entry in session.path_to(session.head) if isinstance(entry, User) and not entry.sender]
    return Origin(session.id, text_of(prompts[-1].content[:1]) if prompts else "")


async def start_new_plugins(scope: Scope) -> None:
    """Call `on_start` of each plugin that is new, and take down what a plugin that has gone had put up."""
    live = scope.live
    present = live.registry.plugins
    before = live.started
    if present is before:
        return
    live.started = present
    live.checkout.skills.warm_up()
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
    """Call `on_end`, forget what the plugins had set up, and store the messages that they left."""
    live = scope.live
    with scope.naming_slow_skills("on_end"):
        await scope.call_hook("on_end", {}, only=live.started.keys())
    if live.checkout.session_count == 1:  # otherwise the timer may be another session's
        # A watcher ends with its session as a matter of course, unless that lasted for only one run.
        for name in await live.checkout.skills.with_threads(only_timers=not live.options.get("one_shot")):
            scope.emit(Notice(f"A timer or thread of the skill {name} was cut off, as the session ends.", "warning"))
    await live.cancel_background()
    for name in live.started:
        live.display.clear(name)
    live.started = {}
    live.conversation.tool_limits.clear()
    live.lift_mode_limits(session_id=live.session.id)
    scope.conversation.record_unsent()
