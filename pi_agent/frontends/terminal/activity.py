"""The line above the editor that says what the agent is doing now."""

import math
import time

from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.text import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Activity:
    """Follows the events of a run, and keeps the time."""

    def __init__(self) -> None:
        self.long_work = ""  # such as an install, which can also happen between prompts
        self.start()

    def start(self) -> None:
        self._since = time.monotonic()
        self._doing = "Working"
        self._retry_at = 0.0

    def follow(self, event: Event) -> None:
        """Take from an event what the agent does now. A sub-agent's events change nothing."""
        if event.parent_call:
            return
        match event:
            case events.Started():
                self.start()
            case events.ThinkingDelta():
                self._doing = "Thinking"
            case events.TextDelta():
                self._doing = "Writing"
            case events.ToolCallBegun(name):
                self._doing = f"Preparing {name}"
            case events.ToolStarted(call):
                self._doing = f"Running {call.name}"
            case events.ToolProgress("", text):  # from a command, which has no line of its own
                self._doing = text
            case events.Retry(delay=delay):
                self._doing = "Retrying"
                self._retry_at = time.monotonic() + delay
            case events.ToolFinished():
                self._doing = "Working"
            case events.Done():
                self._retry_at = 0.0
            case events.Status(text):
                self.long_work = text

    def line(self, width: int, *, interrupt_key: str) -> Text:
        """The spinner, what is going on and for how long. `interrupt_key` is empty if nothing can be interrupted."""
        now = time.monotonic()
        seconds = now - self._since
        tail = f" {_clock(int(seconds))}"
        if now < self._retry_at:
            tail = f" in {_clock(math.ceil(self._retry_at - now))}"
        if interrupt_key and width >= 50:
            tail += f" · {interrupt_key} interrupts"
        doing = one_line(self.long_work or self._doing, max(8, width - len(tail) - 3))
        spinner = _SPINNER[int(seconds * 10) % len(_SPINNER)]
        return Text.assemble((spinner, "cyan"), f" {doing}", (tail, "dim"))


def _clock(seconds: int) -> str:
    minutes, rest = divmod(seconds, 60)
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"
