"""Takes checkpoints in the background, while the model thinks."""

import asyncio
from contextlib import suppress

from pi_agent.config.identity import follow
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice, Status
from pi_agent.core.messages import User
from pi_agent.session.checkpoints.authorship import Judge, fill_journal
from pi_agent.session.checkpoints.cleaning import tidy
from pi_agent.session.checkpoints.hooks import warning_about
from pi_agent.session.checkpoints.journal import Journal, Taken
from pi_agent.session.checkpoints.scan import HoldsHome, TooLarge
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.entries import Checkpoint
from pi_agent.session.session import Session

_QUIET_SECONDS = 0.5
_CLOSING_SECONDS = 1.0


class Checkpoints:
    """The checkpoints of one folder, for one session at a time.

    Attributes:
        journal: That of the session that last took a checkpoint.
        failure: Why the last checkpoint was not taken, if it was wanted.
    """

    def __init__(self, paths: Paths, emit: Emit, enabled: bool = True) -> None:
        self.paths = paths
        self.project = paths.project
        self.store = Store(paths)
        self.emit = emit
        self.journal: Journal | None = None
        self.session_id = ""
        self.failure: AgentError | OSError | None = None
        self._wanted = enabled
        self._task: asyncio.Task[None] | None = None
        self._recording: asyncio.Task[None] | None = None  # the part of `_task` that takes the checkpoint
        self._complaint = ""
        self._changed = False  # whether anything may have changed the project since the last `begin`

    @property
    def may_have_changed(self) -> bool:
        return self._changed

    def begin(self, session: Session, entry_id: str, *, or_reuse: str | None = None) -> None:
        """Start a checkpoint for this entry. If nothing can have changed, it shares that of the entry `or_reuse`."""
        same_as = None if self._changed else or_reuse
        self._changed = False
        if not (self._wanted and session.stored) or isinstance(self.failure, TooLarge | HoldsHome):
            return
        self._recording = asyncio.create_task(self._record(session, entry_id, same_as, self._task))
        self._task = self._recording
        if not same_as and not isinstance(session.entries[entry_id], User):  # after a prompt, a tool may be waiting
            self._task = asyncio.create_task(self._tidy_after(self._recording))

    async def before_change(self) -> None:
        """Wait for the checkpoint in progress, and note that files may change from now on."""
        await self.settle()
        self._changed = True

    async def settle(self, *, and_tidying: bool = True) -> None:
        """Wait for the checkpoint in progress, and for the store's upkeep. Cancelling the wait leaves them running."""
        task = self._task if and_tidying else self._recording
        if not task or task.done():
            return
        _, pending = await asyncio.wait([task], timeout=_QUIET_SECONDS)
        if pending:
            self.emit(Status("Taking a checkpoint of the project"))
            try:
                await asyncio.wait(pending)
            finally:
                self.emit(Status(""))

    async def close(self) -> None:
        """Abandon the checkpoint in progress, unless it is nearly done."""
        task = self._task
        if task:
            try:
                await asyncio.wait([task], timeout=_CLOSING_SECONDS)
            finally:
                self.store.git.stop()
                task.cancel()
            await asyncio.wait([task])
        self._close_journal()

    async def take(self, session: Session, *, warn_of_hooks: bool = True) -> str | None:
        """Take a checkpoint now, and return its tree. If that fails, tell the user why and return None."""
        if not (self._wanted and session.stored):
            return None
        try:
            tree, warning = await asyncio.to_thread(self._save, session)
        except (AgentError, OSError) as error:
            self.failure = error
            self._complain(self.explain_failure())
            return None
        self.failure = None
        if warning and warn_of_hooks:
            self.emit(Notice(warning, "warning"))
        return tree

    def has(self, session: Session, tree: str | None) -> bool:
        """Whether a checkpoint can be read. One that was freed cannot, nor one of another project."""
        return self.took_here(session, tree) or bool(self._wanted and self.store.borrow(session.id, tree or ""))

    def took_here(self, session: Session, tree: str | None) -> bool:
        """Whether a checkpoint is of this very folder, and not of another worktree."""
        return self._wanted and self.store.has(session.id, tree or "")

    def explain_failure(self) -> str:
        assert self.failure
        if isinstance(self.failure, TooLarge | HoldsHome):
            return f"Checkpoints are off in {self.project}: {self.failure}."
        if getattr(self.failure, "filename", None) == "git":
            return "Checkpoints are off: git is not installed."
        return f"No checkpoint was taken: {explain(self.failure).rstrip('.')}."

    def _save(self, session: Session) -> tuple[str, str]:
        """Store the project and note who changed what. Returns the tree, and any warning about git's hooks."""
        journal = self._open_journal(session)
        started = journal.now()
        tree = self.store.save(session.id, journal.pinned)
        follow(self.paths.home, self.paths.identity)
        taken = Taken(tree, started)
        warning = ""
        previous = journal.last
        if previous and previous.tree != tree and self.store.has(session.id, previous.tree):
            with suppress(AgentError):  # a damaged checkpoint must not stop the next from being taken
                changed = self.store.differences(previous.tree, tree)
                judge = Judge(self.project, journal, previous.time)
                verdicts = {path: judge.verdict(path) for path in changed}
                taken.verdicts = [(path, verdict) for path, verdict in verdicts.items() if verdict]
                taken.blobs = [changed[path] for path, _ in taken.verdicts]
                ours = {path for path in changed if verdicts[path] != "other"}
                warning = warning_about(self.store, previous.tree, tree, ours)
        journal.add(taken)
        return tree, warning

    def _open_journal(self, session: Session) -> Journal:
        """The session's journal. That of another session is closed first."""
        if self.journal and self.session_id == session.id and self.journal.path.exists():
            return self.journal
        self._close_journal()
        self.store.create()
        journal = Journal(self.store.journal_of(session.id))
        journal.forget_moved_pins(self.project)
        self.journal = journal
        self.session_id = session.id
        if session.checkpoints and not journal.last:
            fill_journal(journal, session, self.store)
        return journal

    def _close_journal(self) -> None:
        if self.journal:
            self.journal.close()
        self.journal = None

    async def _record(
        self, session: Session, entry_id: str, same_as: str | None, previous: asyncio.Task[None] | None
    ) -> None:
        """After the `previous` work, take or reuse a checkpoint, and store it in the session."""
        if previous and not previous.done():
            await previous
        tree = session.checkpoints.get(same_as) if same_as else await self.take(session)
        if not tree:
            return
        try:
            session.append(Checkpoint(entry_id, tree))
        except (AgentError, OSError) as error:
            self._complain(explain(error))

    async def _tidy_after(self, recording: asyncio.Task[None]) -> None:
        await recording
        try:
            if not self.failure:
                await asyncio.to_thread(tidy, self.store)
        except (AgentError, OSError) as error:
            self._complain(explain(error))

    def _complain(self, text: str) -> None:
        """Warn the user, but not twice in a row with the same words."""
        if text != self._complaint:
            self.emit(Notice(text, "warning"))
        self._complaint = text
