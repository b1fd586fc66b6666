"""Delivers events: to the caller's listeners at once, and to plugins in the background."""

import asyncio
from collections import Counter
from contextlib import suppress

import msgspec

from pi_agent.core.events import Emit, Event, Notice, Status, TextDelta, ThinkingDelta, ToolProgress
from pi_agent.extensions.registry import Registry, call_hook

_DRAIN_SECONDS = _FAILURES = 3


class Bus:
    def __init__(self) -> None:
        self.listeners: list[Emit] = []
        self._queue: asyncio.Queue[Event] = asyncio.Queue()
        self._forwarding: asyncio.Task[None] | None = None

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
        if not isinstance(event, TextDelta | ThinkingDelta | ToolProgress | Status):
            self._queue.put_nowait(event)

    def forward_to(self, registry: Registry) -> None:
        self._forwarding = asyncio.create_task(self._forward(registry))

    async def _forward(self, registry: Registry) -> None:
        failures: Counter[object] = Counter()  # a broken hook is left alone, or each report of it would fail in turn
        while True:
            event = await self._queue.get()
            for owner, hook in registry.implementations("on_event"):
                try:
                    if failures[hook] < _FAILURES:
                        await call_hook(hook, event=msgspec.to_builtins(event))
                except Exception as error:
                    failures[hook] += 1
                    ending = " It is off until it changes." * (failures[hook] == _FAILURES)
                    self.emit(Notice(f"on_event of {owner} failed: {error}{ending}", "warning"))
            self._queue.task_done()

    async def close(self) -> None:
        if self._forwarding:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._queue.join(), _DRAIN_SECONDS)
            self._forwarding.cancel()
