"""Shows what has changed in the project's files, and brings files from other points of the session."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import ChangedFile, Done, Notice
from pi_agent.core.text import words_of
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills

if TYPE_CHECKING:
    from pi_agent.session.diffs import Diff
    from pi_agent.session.taking import Took

_SECONDS_AFTER_INTERRUPT = 1


class FileCommands:
    """The commands `/diff` and `/take`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._live = scope.live

    @command
    async def diff(self, what: str) -> str:
        """Show what the last run changed. Or give `session`, or FROM [TO]; and --stat for only the counts."""
        from pi_agent.session.blanking import blanked_text, learn_from_diff

        title, diff, is_stat = await requested_diff(self._scope, what)
        if not diff.files:
            return f"{title}: no file changed."
        if is_stat:
            return diff.stat()
        secrets = self._live.checkout.secrets
        learn_from_diff(secrets, self._live.checkpoints.store, diff)
        return f"{title}: {ChangedFile.total(diff.changes)}\n\n{blanked_text(diff, secrets)}"

    @command
    async def take(self, what: str) -> str:
        """Bring files from another point of the session: ENTRY PATH..."""
        entry, *paths = words_of(what) or [""]
        if not entry or not (paths or self._live.consent.ask):
            raise AgentError("Give an entry or a label, and the files: /take ENTRY PATH...")
        took = await self._live.queue.run(lambda: take(self._scope, entry, paths))
        return took.report


async def requested_diff(scope: Scope, what: str) -> tuple[str, Diff, bool]:
    """For the text after `/diff`: a title, the diff with its secrets, and whether only its counts are wanted."""
    from pi_agent.session.comparing import LAST, comparison

    live = scope.live
    words = [what] if what in live.session.labels.values() else words_of(what)
    is_stat = "--stat" in words
    await live.checkpoints.settle(and_tidying=False)
    chosen = comparison(live.session, live.checkpoints, [word for word in words if word != "--stat"] or [LAST])
    diff = await asyncio.to_thread(chosen.diff, live.session, live.checkpoints, counts_only=is_stat)
    return chosen.title, diff, is_stat


async def take(scope: Scope, entry: str, paths: Sequence[str], *, keep_edits: bool = False) -> Took:
    """Bring files from an entry. It must be the queue's turn.

    No `paths` means the whole project, but for other people's edits.
    """
    from pi_agent.session import taking

    live = scope.live
    chosen = taking.in_project(paths, live.paths.cwd, live.paths.project) or [b"."]
    session = live.session
    try:
        took = await taking.take(
            session,
            session.find(entry),
            chosen,
            live.checkpoints,
            confirm=live.consent.ask,
            keep_edits=keep_edits or not paths,
        )
    finally:
        scope.conversation.follow_head()
    await load_skills(scope)
    return took


async def add_changes(scope: Scope, done: Done) -> None:
    """Put into `done` what its run changed. A run in which no tool could change anything costs nothing here."""
    ends = scope.conversation.ends_of_changing_run
    scope.conversation.ends_of_changing_run = None
    if not ends:
        return
    try:
        async with asyncio.timeout(_SECONDS_AFTER_INTERRUPT if done.outcome == "interrupted" else None):
            done.changes = await _changes_between(scope, *ends)
    except TimeoutError:
        scope.emit(Notice("The run may have changed files. /diff shows them."))
    except asyncio.CancelledError:
        done.outcome = "interrupted"
        done.reason = "Interrupted."
    except (AgentError, OSError) as error:
        scope.emit(Notice(f"The run's changes cannot be listed: {explain(error)}", "warning"))


async def _changes_between(scope: Scope, opening: str, end: str) -> list[ChangedFile]:
    """The files that differ between two entries, with any secret in a name blanked."""
    live = scope.live
    await live.checkpoints.settle(and_tidying=False)
    old = live.session.checkpoints.get(opening)
    new = live.session.checkpoints.get(end)
    if not old or not new or old == new:
        return []
    from pi_agent.session.diffs import diff_between

    diff = await asyncio.to_thread(diff_between, live.checkpoints.store, old, new, live.session.id, counts_only=True)
    changes = diff.changes
    for change in changes:
        change.path = live.checkout.secrets.blank_known(change.path)
        change.renamed_from = live.checkout.secrets.blank_known(change.renamed_from)
    return changes
