"""Follows the sub-agents that are at work, and draws a row for each: its task, its last step, its time and its cost."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import wrap
from typing import NamedTuple

from msgspec.structs import replace
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from pi_agent.core import events
from pi_agent.core.dialects import in_our_shape
from pi_agent.core.events import Event
from pi_agent.core.messages import ToolCall, text_of
from pi_agent.core.text import one_line
from pi_agent.frontends.terminal.wording import for_the_user
from pi_agent.session.entries import Subagent
from pi_agent.session.subagents import TASK_CHARACTERS, facts_of, has_failed

_REASON_ROWS = 3
_WIDEST_STEP = 60
MARKS = {
    None: ("○", "dim"),
    "finished": ("●", "green"),
    "failed": ("✗", "red"),
    "limit": ("✗", "red"),
    "interrupted": ("■", "yellow"),
}


class SubagentRow(NamedTuple):
    """`level` is 1 for the sub-agent of a sub-agent. `step` is empty once it has ended."""

    record: Subagent
    level: int = 0
    step: str = ""


@dataclass
class _Followed:
    """A sub-agent as its events have shown it. `calls` are the ids of its own, which may start `children`."""

    record: Subagent
    step: str = "starting"
    started: float = field(default_factory=time.monotonic)
    calls: set[str] = field(default_factory=set)
    children: list["_Followed"] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """With its own sub-agents', as the total at its end is."""
        if self.record.outcome:
            return self.record.cost or 0
        return (self.record.cost or 0) + sum(child.cost for child in self.children)

    def rows(self, level: int = 0) -> Iterator[SubagentRow]:
        if self.record.outcome:
            yield SubagentRow(self.record, level)
        else:
            so_far = replace(self.record, seconds=time.monotonic() - self.started, cost=self.cost)
            yield SubagentRow(so_far, level, self.step)
        for child in self.children:
            yield from child.rows(level + 1)

    def follow(self, event: Event) -> None:
        """Take in one of its own events."""
        record = self.record
        match event:
            case events.UserMessage(message) if not record.task:
                record.task = one_line(text_of(message.content), TASK_CHARACTERS)
                self.step = "thinking"
            case events.Reply(message):
                record.cost = (record.cost or 0) + (message.usage.cost or 0)
            case events.ToolStarted(call):
                self.calls.add(call.id)
                self.step = _step_of(call)
            case events.Retry(reason):
                self.step = f"retrying: {reason}"
            case events.Done():
                record.outcome = event.outcome
                record.reason = event.reason.partition("\n\n")[0]
                record.seconds = time.monotonic() - self.started
                record.cost = event.usage.cost


class Subagents:
    """The sub-agents that have not got their lines in the scrollback yet."""

    def __init__(self) -> None:
        self._by_session: dict[str, _Followed] = {}
        self._by_call: dict[str, list[_Followed]] = {}  # those that no other sub-agent started

    def __len__(self) -> int:
        return len(self._by_session)

    def __contains__(self, session: str) -> bool:
        return session in self._by_session

    @property
    def calls(self) -> list[str]:
        """The ids of the calls under which they stand."""
        return list(self._by_call)

    def follow(self, event: Event, call_id: str) -> None:
        """Hear an event that has a parent call. A sub-agent that it announces will stand under the call `call_id`."""
        if event.session not in self and isinstance(event, events.Started | events.Done):
            self._add(event, call_id)
        if event.session in self:
            self._by_session[event.session].follow(event)

    def rows(self, call_id: str) -> list[SubagentRow]:
        return _rows_of(self._by_call.get(call_id, ()))

    def all_rows(self) -> list[SubagentRow]:
        return [row for call_id in self._by_call for row in self.rows(call_id)]

    def take_ended(self, call_id: str) -> list[SubagentRow]:
        """The rows of a call's sub-agents that have ended, which are then forgotten."""
        followed = self._by_call.pop(call_id, [])
        running = [item for item in followed if not item.record.outcome]
        if running:
            self._by_call[call_id] = running
        rows = _rows_of(item for item in followed if item.record.outcome)
        for row in rows:
            del self._by_session[row.record.session]
        return rows

    def _add(self, event: Event, call_id: str) -> None:
        new = _Followed(Subagent(event.session))
        parent = next((item for item in self._by_session.values() if event.parent_call in item.calls), None)
        siblings = parent.children if parent else self._by_call.setdefault(call_id, [])
        siblings.append(new)
        self._by_session[event.session] = new


def draw_subagents(rows: Sequence[SubagentRow], width: int) -> list[Text]:
    """A line for each, in columns, and below one that failed the reason."""
    facts = [facts_of(row.record) for row in rows]
    tasks = [f"{'  ' * row.level}{row.record.task or row.record.session}" for row in rows]
    room = max(8, width - max(map(len, facts)) - 7)
    task_width, step_width = _column_widths(room, max(map(cell_len, tasks)), has_steps=any(row.step for row in rows))
    drawn = []
    for row, task, fact in zip(rows, tasks, facts, strict=True):
        mark, style = MARKS[row.record.outcome]
        line = Text.assemble((f"  {mark} ", style), _fitted(task, task_width))
        if step_width:
            line.append(f"  {_fitted(row.step, step_width)}", "dim")
        line.append(f"  {fact}", "dim")
        drawn.append(line)
        if has_failed(row.record):
            reason = one_line(for_the_user(row.record.reason), _REASON_ROWS * width)
            lines = wrap(reason, max(8, width - 5), max_lines=_REASON_ROWS, placeholder="…")
            drawn += [Text(f"    {line}", "red") for line in lines]
    return drawn


def _column_widths(room: int, longest_task: int, *, has_steps: bool) -> tuple[int, int]:
    """For the tasks and for the steps. They do not depend on the steps' lengths, so that the rows stand still."""
    if not has_steps:
        return min(room, longest_task), 0
    task_width = min(room * 3 // 5, longest_task)
    return task_width, min(room - task_width - 2, _WIDEST_STEP)


def _rows_of(followed: Iterable[_Followed]) -> list[SubagentRow]:
    return [row for item in followed for row in item.rows()]


def _step_of(call: ToolCall) -> str:
    first_argument = next(iter(in_our_shape(call).arguments.values()), "")
    return one_line(f"{call.name} {first_argument}", TASK_CHARACTERS)


def _fitted(text: str, width: int) -> str:
    """Padded or cut to this many cells."""
    if cell_len(text) <= width:
        return set_cell_size(text, width)
    return set_cell_size(text, width - 1) + "…"
