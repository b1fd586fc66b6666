"""A copy of the project with a live session in it, which has the permissions and the budget of the one that made it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Emit
from pi_agent.engine.attempts.copying import copy_project, paths_of_copy
from pi_agent.engine.attempts.folders import folder_for_copy
from pi_agent.engine.attempts.repointing import repoint
from pi_agent.engine.checkout import Checkout
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.listeners import Listeners
from pi_agent.engine.live_session import LiveSession
from pi_agent.engine.options import Options
from pi_agent.engine.scope import Scope
from pi_agent.extensions.rank import Rank
from pi_agent.sandbox.channel import GRACE
from pi_agent.session.checkpoints.copies import CopyWatch
from pi_agent.session.checkpoints.journal import Derived
from pi_agent.session.diffs import Diff, diff_between

# The other options are about the stored session, or have become settings.
_INHERITED = ("model", "tools", "plugins", "skills", "system_prompt", "append_system_prompt", "one_shot", "unattended")


@dataclass
class Workplace:
    """A copy with its session. `base` is the checkpoint that the copy began as."""

    scope: Scope
    base: str
    _parent: LiveSession
    _watch: CopyWatch

    async def look(self) -> tuple[str, Diff]:
        """The files as they are now, and how many lines differ."""
        tree = await asyncio.to_thread(self._watch.save, None)
        store = self._parent.checkpoints.store
        return tree, await asyncio.to_thread(diff_between, store, self.base, tree, counts_only=True)

    async def keep(self) -> tuple[str, Diff]:
        """Store the files as a checkpoint of the parent's session. Returns it, and the diff that leads to it."""
        checkpoints = self._parent.checkpoints
        tree = await asyncio.to_thread(self._watch.save, self._parent.session.id)
        if checkpoints.journal and tree != self.base:
            checkpoints.journal.add(Derived(tree, self.base))
        return tree, await asyncio.to_thread(diff_between, checkpoints.store, self.base, tree)


def require_copyable(live: LiveSession) -> None:
    """Raise AgentError if work in a copy could do nothing, or could not be kept."""
    if live.paths.copy_of:
        raise AgentError("This work is in a copy of the project already, and cannot start another.")
    if live.policy.mode == "read-only":
        raise AgentError("Nothing can be changed in read-only mode, not even in a copy. Choose other permissions.")
    if not (live.folder and live.checkout.project.settings.checkpoints):
        raise AgentError(
            "Work in a copy is kept as a checkpoint, so it cannot go with --no-session or checkpoints off."
        )


def require_base(live: LiveSession, tree: str | None) -> str:
    """Return the checkpoint to start from, or raise AgentError that says why there is none."""
    if not tree:
        cause = live.checkpoints.explain_failure() if live.checkpoints.failure else "This session is not stored yet."
        raise AgentError(f"Work in a copy needs a checkpoint to start from. {cause}")
    return tree


@asynccontextmanager
async def copy_of_project(parent: LiveSession) -> AsyncIterator[tuple[Paths, asyncio.Task[None]]]:
    """Start a copy of the project, and remove it at the end. Yields its paths and the task that fills it."""
    async with folder_for_copy(parent.paths) as folder:
        paths = paths_of_copy(parent.paths, folder)
        copying = asyncio.create_task(copy_project(paths, parent.launcher))
        try:
            yield paths, copying
        finally:
            if copying.cancel() or copying.cancelled():
                await asyncio.sleep(GRACE)  # or `cp` could still be writing while the folder is removed
            await asyncio.gather(copying, return_exceptions=True)


@asynccontextmanager
async def open_workplace(
    origin: Scope, paths: Paths, base: str, conversation: Conversation, hear: Emit, ask: Ask | None
) -> AsyncIterator[Workplace]:
    """Open a session in a complete copy. Every process that it starts has ended when this does."""
    parent = origin.live
    options: Options = {name: parent.options[name] for name in _INHERITED if name in parent.options}  # type: ignore[assignment, literal-required]
    options |= {"store": False, "on_event": hear, "ask": ask}
    checkout = Checkout(parent.host, parent.checkout.project, Listeners(), options, paths)
    checkout.listeners.append(hear)
    try:
        checkout.policy.mode = parent.policy.mode
        for plugin in parent.checkout.registry.plugins.values():
            if plugin.rank is Rank.SERVER:
                checkout.registry.put(plugin)
        if not await checkout.launcher.shows_copy_in_place():
            await asyncio.to_thread(repoint, paths)
        checkpoints = parent.checkpoints
        pinned = checkpoints.journal.pinned if checkpoints.journal else set()
        watch = await asyncio.to_thread(CopyWatch, checkpoints.store, paths, base, pinned)
        async with origin.open_session(checkout, options, conversation) as scope:
            scope.live.budget = parent.budget
            scope.live.consent.grants = parent.consent.grants
            yield Workplace(scope, base, parent, watch)
    finally:
        await checkout.close()
