"""A timeout that does not count the time in which this process was stopped, as by Ctrl-Z."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_TICK = 1.0
_LATE = 0.25  # a tick that is later than this was held up by a stop
_LAST_LOOK = 0.02  # in which an answer that has already arrived is read


@asynccontextmanager
async def waking_timeout(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`. Work that ended during a stop, or waited for us to read its output, is not cut off."""
    loop = asyncio.get_running_loop()

    ticking: asyncio.TimerHandle

    def schedule(left: float) -> asyncio.TimerHandle:
        return loop.call_later(min(left, _TICK), tick, left)

    def tick(left: float) -> None:
        nonlocal ticking
        if loop.time() - ticking.when() < _LATE:
            left -= _TICK
        if left > 0:
            ticking = schedule(left)
        else:
            timer.reschedule(loop.time() + _LAST_LOOK)

    async with asyncio.timeout(None) as timer:
        ticking = schedule(seconds)
        try:
            yield
        finally:
            ticking.cancel()
