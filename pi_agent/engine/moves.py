"""Moves a live session: to another entry of its tree, or to another stored session. It must be the queue's turn."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.config.settings import EFFORTS, MODES, Mode
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Moved, Notice
from pi_agent.engine import replies
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import end_plugins, load_skills, start_new_plugins
from pi_agent.session.entries import Note, Permissions
from pi_agent.session.session import Session

if TYPE_CHECKING:
    from pi_agent.session.branching import Branched


async def branch(
    scope: Scope, entry: str, *, restore_files: bool, summarise: bool, on_moved: Callable[[Branched], None]
) -> Branched:
    """Go on from another entry, with its files and a summary of the branch that is left, if those are wanted."""
    from pi_agent.session import branching

    live = scope.live
    session = live.session
    try:
        moved = await branching.branch(
            session,
            session.find(entry),
            live.checkpoints,
            restore_files=restore_files,
            confirm=live.consent.ask,
            on_moved=on_moved,
        )
    finally:
        scope.conversation.follow_head()
    if moved.moved:
        scope.emit(Moved(session.head))
        await scope.call_hook("on_move", {})
    if summarise and moved.moved and moved.left:
        live.budget.start_prompt()
        summary = await replies.summarise(scope, moved.left, "Summarising the branch")
        text = f"The user went back to here. On the branch that they left:\n{summary}"
        scope.conversation.append(Note(text, title="A summary of the branch that you left"))
    await load_skills(scope)
    return moved


async def resume(scope: Scope, reference: str | Path, *, fork: bool) -> None:
    """Switch to a stored session, with its model, effort and narrowed permissions, unless the caller chose those."""
    from pi_agent.session.catalog import find_session, fork_session

    live = scope.live
    path = find_session(live.paths, str(reference))
    if fork or not live.folder:
        session = fork_session(live.paths, Session.read(path), live.folder)
    elif path != live.session.path:
        session = Session.open(path)
    else:
        return
    await switch(scope, session, prepare=lambda: _take_over_choices(scope))
    if not live.paths.is_or_was(session.header.project):
        scope.emit(Notice(f"This session began in {session.header.project}, and continues in {live.paths.cwd}."))


async def fork(scope: Scope) -> None:
    """Go on in a copy of the session."""
    from pi_agent.session.catalog import fork_session

    live = scope.live
    await live.checkpoints.settle()
    await switch(scope, fork_session(live.paths, live.session, live.folder))


async def switch(scope: Scope, session: Session, prepare: Callable[[], None] = lambda: None) -> None:
    """Close the stored session, and go on in another. `prepare` runs before the plugins hear of it."""
    live = scope.live
    was_started = bool(live.started)
    try:
        await end_plugins(scope)
        await live.checkpoints.settle()
    except BaseException:
        session.close()
        raise
    live.session.close()
    live.consent.forget()
    live.checkout.launcher.consent.forget()
    scope.conversation.session = session
    scope.conversation.follow_head()
    prepare()
    await _keep_narrowed_mode(scope)
    if was_started:
        scope.emit(Moved(session.head))
        await start_new_plugins(scope)


async def set_mode(scope: Scope, mode: Mode) -> None:
    """Apply the user's choice of permissions. One below their settings is stored, so that it outlasts a restart."""
    live = scope.live
    is_narrowed = MODES.index(mode) < MODES.index(live.checkout.project.settings.permissions)
    to_store = mode if is_narrowed else None
    if to_store != live.session.narrowed_mode:
        live.session.append(Permissions(to_store))
    await live.checkout.set_mode(mode)


async def _keep_narrowed_mode(scope: Scope) -> None:
    """Take the narrower of the present mode and the session's own, unless an option has just set the mode."""
    live = scope.live
    mode = live.checkout.policy.mode
    stored = live.session.narrowed_mode
    if live.is_unattended:  # the checkout's mode is every other session's too
        live.limit_mode("/permissions", live.session.id, stored)
        return
    if stored and MODES.index(stored) < MODES.index(mode) and not live.options.get("permissions"):
        mode = stored
        scope.emit(Notice(f"This session was left in {mode} mode, and stays in it. --permissions changes that."))
    await set_mode(scope, mode)


def _take_over_choices(scope: Scope) -> None:
    """Use the stored session's model and effort, unless an option or a variable has chosen them."""
    conversation = scope.conversation
    options = scope.live.options
    stored = conversation.history.model
    if not stored:
        return
    if not (options.get("model") or os.environ.get("PI_AGENT_MODEL")):
        with suppress(AgentError):  # its provider may be gone
            conversation.model = scope.live.host.models.resolve(stored.model)
    if not (options.get("effort") or os.environ.get("PI_AGENT_EFFORT")) and stored.effort in EFFORTS:
        conversation.effort = stored.effort
