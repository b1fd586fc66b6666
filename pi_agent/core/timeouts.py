"""A timeout that does not count the time in which this process was stopped, as by Ctrl-Z."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_TICK = 1.0
_LATE = 0.25  # a tick that is later than this was held up by a stop
_LAST_LOOK = 0.02  # in which an answer that has already arrived is read


class Countdown:
    """Counts a timeout down in ticks, and leaves out those that came late, and the time for which it is paused."""

    def __init__(self, seconds: float, timer: asyncio.Timeout) -> None:
        self._left = seconds
        self._timer = timer
        self._loop = asyncio.get_running_loop()
        self._pauses = 0
        self._start_tick()

    @property
    def has_run_out(self) -> bool:
        return self._timer.when() is not None

    def pause(self) -> None:
        """Each pause needs its own `resume`."""
        if not self._pauses:
            self._ticking.cancel()
            self._count_tick()
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._start_tick()

    def _start_tick(self) -> None:
        self._since = self._loop.time()
        self._ticking = self._loop.call_later(min(self._left, _TICK), self._end_tick)

    def _count_tick(self) -> None:
        if self._loop.time() - self._ticking.when() < _LATE:
            self._left -= self._loop.time() - self._since

    def _end_tick(self) -> None:
        self._count_tick()
        if self._left > 0:
            self._start_tick()
        else:
            self._timer.reschedule(self._loop.time() + _LAST_LOOK)


@asynccontextmanager
async def waking_timeout(seconds: float) -> AsyncIterator[Countdown]:
    """Like `asyncio.timeout`. Work that ended during a stop, or waited for us to read its output, is not cut off."""
    async with asyncio.timeout(None) as timer:
        clock = Countdown(seconds, timer)
        try:
            yield clock
        finally:
            clock.pause()  # for good
