"""Takes checkpoints in the background, while the model thinks, and restores them."""

import asyncio
from contextlib import suppress

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice, Status
from pi_agent.session.checkpoints.restore import Change, apply, plan
from pi_agent.session.checkpoints.scan import Unsuitable
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.entries import Checkpoint
from pi_agent.session.session import Session

_QUIET_SECONDS = 0.5
_CLOSING_SECONDS = 1.0


class Checkpoints:
    def __init__(self, paths: Paths, emit: Emit, enabled: bool = True) -> None:
        self.enabled, self.project = enabled, paths.project
        self._wanted = enabled
        self._emit = emit
        self._store = Store(paths)
        self._task: asyncio.Task[None] | None = None
        self._complaint = ""
        self._changed = False  # whether anything may have changed the project since the last `begin`

    def begin(self, session: Session, entry_id: str, *, or_reuse: str | None = None) -> None:
        """Start a checkpoint for this entry. It gets that of `or_reuse`, with no scan, if no change has come since."""
        if self.enabled and session.stored:
            self._task = asyncio.create_task(
                self._record(session, entry_id, None if self._changed else or_reuse, self._task)
            )
        self._changed = False

    async def before_change(self) -> None:
        await self.settle()
        self._changed = True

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
        """Abandon the checkpoint in progress, unless it is nearly done."""
        if task := self._task:
            try:
                await asyncio.wait([task], timeout=_CLOSING_SECONDS)
            finally:
                self._store.git.stop()
                task.cancel()
            await asyncio.wait([task])

    async def take(self, session: Session) -> str | None:
        """The tree of the project as it is now, or None after a notice that says why not."""
        if not (self.enabled and session.stored):
            return None
        try:
            return await asyncio.to_thread(self._store.save, session.id, session.restored_from)
        except Unsuitable as error:
            self.enabled = False
            self._complain(f"Checkpoints are off in {self.project}: {error}.")
        except (AgentError, OSError) as error:
            self.enabled = getattr(error, "filename", None) != "git"
            reason = f"No checkpoint was taken: {explain(error)}"
            self._complain(reason if self.enabled else "Checkpoints are off: git is not installed.")
        return None

    def has(self, session: Session, tree: str | None) -> bool:
        """False for a checkpoint that was freed, and for one of another folder, which must not replace this one."""
        return self._wanted and self._store.has(session.id, tree or "")

    async def compare(self, session: Session, tree: str) -> tuple[str, list[Change]]:
        """A checkpoint of the present, and the changes that would turn it into `tree`."""
        self.enabled = self._wanted  # a folder that had grown too large may have been cleared up since
        if not (present := await self.take(session)):
            raise AgentError("Nothing was changed: with no checkpoint of the present, a restore could not be undone.")
        return present, await asyncio.to_thread(lambda: plan(self._store.listing(present), self._store.listing(tree)))

    async def changed_between(self, session: Session, pairs: list[tuple[str, str]]) -> set[bytes]:
        pairs = [pair for pair in pairs if all(self.has(session, tree) for tree in pair)]
        return await asyncio.to_thread(lambda: {path for pair in pairs for path in self._store.differences(*pair)})

    async def restore(self, changes: list[Change]) -> None:
        """Always runs to its end. A cancellation meanwhile reaches the caller at its next await."""
        task = asyncio.current_task()
        assert task
        self._emit(Status("Restoring the files"))
        work = asyncio.get_running_loop().run_in_executor(None, apply, changes, self._store, self.project)
        while not work.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        self._emit(Status(""))
        if task.cancelling():
            task.uncancel()
            task.cancel()
        work.result()

    async def _record(
        self, session: Session, entry_id: str, same_as: str | None, previous: asyncio.Task[None] | None
    ) -> None:
        if previous and not previous.done():
            await previous
        if tree := session.checkpoints.get(same_as) if same_as else await self.take(session):
            try:
                session.append(Checkpoint(entry_id, tree))
            except AgentError as error:
                self._complain(str(error))

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._emit(Notice(text, "warning"))
        self._complaint = text
