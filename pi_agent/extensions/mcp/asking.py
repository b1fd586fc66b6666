"""Finds the person behind a request, and puts questions to them."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from pi_agent.api.tools import Call
from pi_agent.core.text import printable, spelled_out
from pi_agent.core.timeouts import Countdown

DECLINE = "Decline"

_sender: ContextVar["Caller | None"] = ContextVar("sender", default=None)


class AskUser(Protocol):
    """Asks the user a question. The answer is None if they dismiss it, or if nobody is there."""

    async def __call__(
        self, question: str, options: Sequence[str] = (), *, detail: str = "", draft: str = ""
    ) -> str | None: ...


class Caller:
    """A running tool or command, through which the user can be asked. Its timeout stands still meanwhile."""

    def __init__(self, call: Call, clock: Countdown | None = None) -> None:
        self.call = call
        self._clock = clock
        self._questions: set[asyncio.Task[str | None]] = set()
        self._has_ended = False

    async def ask(self, question: str, options: Sequence[str] = (), *, detail: str = "", draft: str = "") -> str | None:
        """An `AskUser`. Once the call has ended, every answer is None."""
        if self._has_ended:
            return None
        parameters = {
            "question": spelled_out(question),
            "options": list(options),
            "timeout": None,
            "detail": spelled_out(detail),
            "draft": printable(draft),
            "refusal": DECLINE if DECLINE in options else "",
        }
        asking: asyncio.Task[str | None] = self.call.serve("ask", parameters)
        self._questions.add(asking)
        if self._clock:
            self._clock.pause()
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
            if self._clock:
                self._clock.resume()
        return None if asking.cancelled() else asking.result()

    def end(self) -> None:
        """Withdraw its open questions. They may run in the connection's task, so ending the call does not end them."""
        self._has_ended = True
        for asking in self._questions:
            asking.cancel()


class Callers:
    """The calls that are waiting for one server."""

    def __init__(self) -> None:
        self._waiting: list[Caller] = []

    @contextmanager
    def waiting(self, caller: Caller) -> Iterator[Caller]:
        """Count this caller as waiting, and as the sender of any request made inside the block."""
        self._waiting.append(caller)
        token = _sender.set(caller)
        try:
            yield caller
        finally:
            _sender.reset(token)
            self._waiting.remove(caller)
            caller.end()

    def current(self) -> Caller | None:
        """The caller that a server's question is for.

        An older server does not say which. Then it is the newest, or None if several sessions are waiting.
        """
        sender = _sender.get()
        if sender in self._waiting:
            return sender
        sessions = {caller.call.session_id for caller in self._waiting}
        return self._waiting[-1] if len(sessions) == 1 else None
