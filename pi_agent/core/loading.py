"""Imports heavy libraries off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# SDKs share libraries with import cycles. Two threads that enter one cycle can each find a half-built module.
_one_at_a_time = threading.Lock()


async def load_in_thread(load: Callable[[], T]) -> T:
    def alone() -> T:
        with _one_at_a_time:
            return load()

    return await asyncio.to_thread(alone)
