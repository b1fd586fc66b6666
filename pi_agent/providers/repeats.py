"""Notices a reply that makes the same call again and again, as small models do until the window is full."""

from collections import Counter

from pi_agent.core.events import Emit, Notice
from pi_agent.core.messages import Assistant, ToolCall
from pi_agent.core.provider import REPEATED

MOST_REPEATS = 32


class Repeats:
    """Counts the calls of one reply. `endless` is set once one has come too often, and the stream is then cut off."""

    def __init__(self, emit: Emit) -> None:
        self.endless = False
        self._emit = emit
        self._seen: Counter[tuple[str, str]] = Counter()

    def add(self, name: str, arguments: str) -> None:
        """Count a call that has arrived whole."""
        self._seen[name, arguments] += 1
        if self._seen[name, arguments] == MOST_REPEATS:
            self.endless = True
            problem = f"The model repeated one call of {name} {MOST_REPEATS} times, so its reply was stopped."
            self._emit(Notice(f"{problem} Each of its calls runs once.", "warning"))

    def prune(self, reply: Assistant) -> None:
        """Keep the first of each whole call in a reply that was stopped."""
        kept: list[tuple[str, object]] = []

        def is_new(call: ToolCall) -> bool:
            if (call.name, call.arguments) in kept or (call.problem and kept):
                return False
            kept.append((call.name, call.arguments))
            return True

        reply.content = [block for block in reply.content if not isinstance(block, ToolCall) or is_new(block)]
        reply.stop_detail = REPEATED
