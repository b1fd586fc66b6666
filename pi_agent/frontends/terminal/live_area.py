"""Draws what stands between the scrollback and the editor: unfinished output, panels, the spinner and the queue."""

import asyncio

from rich.text import Text

from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.activity import Activity
from pi_agent.frontends.terminal.panels import Panels
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.transcript import Transcript

_QUEUED_ROWS = 3
_BLANK_ROW = " "
_TICK_SECONDS = 0.1


class LiveArea:
    """It is drawn afresh for each frame. `agent` is None until the agent is open."""

    def __init__(self, screen: Screen, transcript: Transcript, panels: Panels, activity: Activity) -> None:
        self.agent: InterfaceAgent | None = None
        self._screen = screen
        self._transcript = transcript
        self._panels = panels
        self._activity = activity
        self._tick: asyncio.TimerHandle | None = None

    def draw(self) -> str:
        """The area's text, with its colour codes."""
        console = self._transcript.console
        console.width = self._screen.size.columns
        if self._screen.dialog:
            return _BLANK_ROW  # so that nothing stands between a question and its detail
        with console.capture() as capture:
            console.print(Text("\n").join(self._rows()), soft_wrap=True, end="")
        return capture.get() or _BLANK_ROW

    def _rows(self) -> list[Text]:
        """From top to bottom. Unfinished output and panels each get a third of the screen at most."""
        height, width = self._screen.size
        room = max(2, height // 3)
        subagents = min(len(self._transcript.running.subagents), room)  # each keeps its row, as far as they fit
        rows = [*self._transcript.unfinished()[-(room + subagents) :], Text(), *self._panels.rows(room)]
        if self.agent and self.agent.busy:
            rows.append(self._spinner(can_interrupt=True))
            rows += [Text(f"  {one_line(line, width - 3)}", "dim") for line in _queued_lines(self.agent)]
        elif self._activity.long_work:
            rows.append(self._spinner(can_interrupt=not self.agent))
        return rows

    def _spinner(self, *, can_interrupt: bool) -> Text:
        """The line that says what is going on. It asks for the next frame, so that it keeps turning."""
        if self._tick:
            self._tick.cancel()
        self._tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._screen.app.invalidate)
        key = self._screen.editor.keymap.label("interrupt") or "Ctrl-C"
        return self._activity.line(self._screen.size.columns, interrupt_key=key if can_interrupt else "")


def _queued_lines(agent: InterfaceAgent) -> list[str]:
    lines = [f"steer: {text}" for text in agent.steering]
    lines += [f"next: {text}" for text in agent.waiting]
    hidden = len(lines) - _QUEUED_ROWS
    if hidden > 1:
        return [*lines[:_QUEUED_ROWS], f"and {hidden} more"]
    return lines
