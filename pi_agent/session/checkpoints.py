"""Takes checkpoints in the background, while the model thinks, and restores them."""

import asyncio

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice, Status
from pi_agent.session.entries import Checkpoint
from pi_agent.session.restore import Change, apply, plan
from pi_agent.session.scan import TooLarge
from pi_agent.session.session import Session
from pi_agent.session.store import Store

_QUIET_SECONDS = 0.5


class Checkpoints:
    def __init__(self, paths: Paths, emit: Emit, enabled: bool = True) -> None:
        self.enabled = enabled
        self._paths, self._emit = paths, emit
        self._store = Store(paths)
        self._task: asyncio.Task[None] | None = None
        self._complaint = ""

    def begin(self, session: Session, entry_id: str) -> None:
        """Start a checkpoint for this entry. Nothing may change the project before `settle` returns."""
        if self.enabled and session.stored:
            self._task = asyncio.create_task(self._record(session, entry_id, self._task))

    async def settle(self) -> None:
        """Wait for the checkpoint in progress. Cancelling the wait leaves it running."""
        if not self._task or self._task.done():
            return
        _, pending = await asyncio.wait([self._task], timeout=_QUIET_SECONDS)
        if pending:
            self._emit(Status("Taking a checkpoint of the project"))
            try:
                await asyncio.wait(pending)
            finally:
                self._emit(Status(""))

    async def close(self) -> None:
        """Abandon the checkpoint in progress. A later `begin` works as before."""
        store, task = self._store, self._task
        self._store, self._task = Store(self._paths), None
        store.git.stop()
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def take(self, session: Session) -> str | None:
        """The tree of the project as it is now, or None after a notice that says why not."""
        if not (self.enabled and session.stored):
            return None
        try:
            return await asyncio.to_thread(self._store.save, session.id)
        except TooLarge as error:
            self.enabled = False
            self._complain(f"Checkpoints are off in {self._paths.project}: {error}.")
        except (AgentError, OSError) as error:
            self.enabled = getattr(error, "filename", None) != "git"
            reason = f"No checkpoint was taken: {explain(error)}"
            self._complain(reason if self.enabled else "Checkpoints are off: git is not installed.")
        return None

    def has(self, tree: str) -> bool:
        """False for a checkpoint that was freed, and for one of another project, which must not replace this one."""
        return self.enabled and Store.holding(self._paths, tree) is not None

    async def compare(self, session: Session, tree: str) -> tuple[str, list[Change]]:
        """A checkpoint of the present, and the changes that would turn it into `tree`."""
        if not (present := await self.take(session)):
            raise AgentError("Nothing was changed: with no checkpoint of the present, a restore could not be undone.")
        source = Store.holding(self._paths, tree) or self._store
        return present, await asyncio.to_thread(lambda: plan(self._store.listing(present), source.listing(tree)))

    async def restore(self, changes: list[Change], tree: str) -> None:
        source = Store.holding(self._paths, tree) or self._store
        work = asyncio.get_running_loop().run_in_executor(None, apply, changes, source, self._paths.project)
        try:
            await asyncio.shield(work)
        finally:
            await asyncio.wait([work])  # a thread cannot be cancelled, and no tool may start on half a restore

    async def _record(self, session: Session, entry_id: str, previous: asyncio.Task[None] | None) -> None:
        if previous and not previous.done():
            await previous
        if tree := await self.take(session):
            try:
                session.append(Checkpoint(entry_id, tree))
            except AgentError as error:
                self._complain(str(error))

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._emit(Notice(text, "warning"))
        self._complaint = text
