"""A session's one queue. Prompts, commands, compactions, branches and wake-ups all take their turn in it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pi_agent.core.errors import AgentError

T = TypeVar("T")


class Interrupted(AgentError):
    """The work was cancelled, or taken out of the queue, by someone other than its caller."""


class WorkQueue:
    """Runs one piece of work at a time, in the order of arrival."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()  # its waiters are woken in order
        self._waiting: dict[asyncio.Task[Any], str] = {}  # with the text that the user typed, if they did
        self._current: asyncio.Task[Any] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._current or self._waiting)

    @property
    def is_my_turn(self) -> bool:
        """Whether the caller is the work that is running."""
        return self._current is asyncio.current_task()

    @property
    def waiting_texts(self) -> list[str]:
        return [text for text in self._waiting.values() if text]

    def submit(self, work: Callable[[], Awaitable[T]], text: str = "") -> asyncio.Task[T]:
        """Add work to the end. `text` is what the user typed for it, which they get back if it never starts."""

        async def in_turn() -> T:
            async with self._turn:
                self._waiting.pop(task, None)
                self._current = task
                try:
                    return await work()
                finally:
                    self._current = None

        task = asyncio.create_task(in_turn())
        self._waiting[task] = text
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def run(self, work: Callable[[], Awaitable[T]], text: str = "") -> T:
        """Do work in its turn, and return its result. Work that is running may call this, and need not wait."""
        if self.is_my_turn:
            return await work()
        task = self.submit(work, text)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        if task.cancelled():
            raise Interrupted("Interrupted.")
        return task.result()

    def interrupt(self) -> None:
        """Cancel the work that is running."""
        if self._current and not self._current.cancelling():
            self._current.cancel()

    def take_waiting_texts(self) -> list[str]:
        """Take out what the user typed and has not started, and return it."""
        typed = {task: text for task, text in self._waiting.items() if text}
        for task in typed:
            task.cancel()
            del self._waiting[task]
        return list(typed.values())

    async def join(self) -> None:
        """Wait until there is no work, including any that is added meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._waiting.pop(task, None)
        self._tasks.discard(task)


class QueuesByOwner:
    """A queue for each plugin, so that a slow one holds up no other."""

    def __init__(self) -> None:
        self._queues: defaultdict[str, WorkQueue] = defaultdict(WorkQueue)

    def of(self, owner: str) -> WorkQueue:
        return self._queues[owner]

    @property
    def busy(self) -> bool:
        return any(queue.busy for queue in self._queues.values())

    async def join(self) -> None:
        while self.busy:
            await asyncio.gather(*(queue.join() for queue in self._queues.values()))

    async def close(self) -> None:
        await asyncio.gather(*(queue.close() for queue in self._queues.values()))
