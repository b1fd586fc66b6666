"""What the agent is doing now, and the status line."""

import time
from collections.abc import Iterable

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.messages import Usage
from pi_agent.core.text import one_line
from pi_agent.engine.agent import Agent

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Activity:
    def __init__(self) -> None:
        self.long_work = ""  # such as an install, which can also happen between prompts
        self.start()

    def start(self) -> None:
        self._since = time.monotonic()
        self._doing = "Working"

    def follow(self, event: Event) -> None:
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
            case events.Retry():
                self._doing = "Waiting to retry"
            case events.ToolFinished():
                self._doing = "Working"
            case events.Status(text):
                self.long_work = text

    def line(self, width: int, *, can_interrupt: bool) -> Text:
        seconds = time.monotonic() - self._since
        minutes, rest = divmod(int(seconds), 60)
        tail = f" {minutes}m {rest}s" if minutes else f" {rest}s"
        if can_interrupt and width >= 50:
            tail += " · Esc interrupts"
        doing = one_line(self.long_work or self._doing, max(8, width - len(tail) - 3))
        return Text.assemble((_SPINNER[int(seconds * 10) % len(_SPINNER)], "cyan"), f" {doing}", (tail, "dim"))


def status_line(agent: Agent, context_tokens: int, from_skills: Iterable[str], width: int) -> StyleAndTextTuples:
    """On a narrow terminal it takes a second row, rather than leave anything out."""
    usage = agent.session.usage
    mode = agent.permissions
    filled = context_tokens / agent.model.context
    effort = f" ({agent.effort or 'auto'})" if agent.model.efforts else ""
    parts = [
        ("dim", agent.model.name.removeprefix("anthropic/") + effort),
        ("ansired", "full access") if mode == "full" else ("dim", mode),
        ("ansired" if filled > 0.8 else "dim", f"{filled:.0%} context"),
        ("dim", f"{usage.cache_read / usage.prompt:.0%} cached" if usage.prompt else ""),
        ("dim", dollars(usage) if usage.cost else ""),
        ("dim", agent.session.name),
        *(("ansicyan", text) for text in from_skills),
    ]
    line: StyleAndTextTuples = []
    used = 0
    for style, text in ((style, one_line(text, width - 3)) for style, text in parts if text):
        if used and used + len(text) + 3 >= width:
            line = [*line, ("", "\n")]
            used = 0
        line += [("dim", " · " if used else "  "), (style, text)]
        used += len(text) + 3
    return line


def dollars(usage: Usage) -> str:
    return "unknown" if usage.cost is None else f"${usage.cost:,.{2 if usage.cost >= 0.1 else 4}f}"
