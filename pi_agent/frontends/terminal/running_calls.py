"""Follows the calls that have begun and not ended, with whatever they do through other calls and sub-agents."""

from dataclasses import dataclass

from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.messages import ToolCall, ToolResult
from pi_agent.frontends.terminal.call_rows import CallRows
from pi_agent.frontends.terminal.subagent_rows import SubagentRow, Subagents

_KEPT_CHARACTERS = 2_000


@dataclass
class RunningCall:
    """`skill` made the call, if no model did. `output` is the end of its output so far."""

    call: ToolCall
    skill: str = ""
    output: str = ""


class RunningCalls:
    """What a running call does through others stays in its rows. A timer's or a command's calls get their own."""

    def __init__(self) -> None:
        self.subagents = Subagents()
        self._calls: dict[str, RunningCall] = {}
        self._announced: dict[str, ToolCall] = {}  # the last reply's, which an interrupt may end before they begin
        self._shown_as: dict[str, str] = {}  # for each call that another made, the call whose rows hold it

    def __bool__(self) -> bool:
        return bool(self._calls)

    def absorb(self, event: Event) -> bool:
        """Take in an event that has a parent call. Returns whether that is all there is to do with it."""
        parent = event.parent_call or ""
        shown = self._shown_as.get(parent, parent)
        self.subagents.follow(event, shown)
        is_subagents = event.session in self.subagents
        match event:
            case events.ToolStarted(call) if is_subagents or shown in self._calls:
                self._shown_as[call.id] = shown
                return True
            case events.ToolFinished(result) if is_subagents or result.call_id in self._shown_as:
                self._shown_as.pop(result.call_id, None)
                return True
            case events.ToolProgress(call_id, text) if is_subagents or call_id in self._shown_as:
                if not is_subagents:
                    self.add_output(shown, text)
                return True
        return events.is_inside_subagent(event)

    def announce(self, calls: list[ToolCall]) -> None:
        self._announced = {call.id: call for call in calls}

    def start(self, call: ToolCall, skill: str) -> None:
        self._calls[call.id] = RunningCall(call, skill)

    def add_output(self, call_id: str, text: str) -> None:
        running = self._calls.get(call_id)
        if running:
            running.output = (running.output + text)[-_KEPT_CHARACTERS:]

    def finish(self, result: ToolResult) -> RunningCall:
        """Forget the call that this result answers, and return it."""
        running = self._calls.pop(result.call_id, None)
        return running or RunningCall(self._announced.get(result.call_id) or ToolCall("", result.name, {}))

    def clear(self) -> None:
        self._calls.clear()

    def take_lone_subagents(self) -> list[SubagentRow]:
        """Those that have ended under no running call, such as a command's."""
        return [row for call_id in self._calls_without_rows() for row in self.subagents.take_ended(call_id)]

    def draw(self, call_rows: CallRows) -> list[Text]:
        rows = []
        for call_id, running in self._calls.items():
            rows += call_rows.running(running.call, running.output, self.subagents.rows(call_id))
        for call_id in self._calls_without_rows():
            rows += call_rows.subagents(self.subagents.rows(call_id))
        return rows

    def _calls_without_rows(self) -> list[str]:
        return [call_id for call_id in self.subagents.calls if call_id not in self._calls]
