"""The live table of `/try`, and what its keys do."""

import asyncio
import time
from collections.abc import Sequence

from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import FormattedTextControl, Window
from rich.text import Text

from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.attempts import remark_on, table_lines, what_is_missing
from pi_agent.frontends.terminal.dialog import GUARD_SECONDS, Dialog
from pi_agent.frontends.terminal.diff_viewer import view_diff
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.view import View
from pi_agent.frontends.terminal.wording import with_slash_commands
from pi_agent.session.attempts import Attempt
from pi_agent.session.diffs import Diff, diff_between

_REMARK_LINES = 3
_COLOURS = {True: "ansigreen", False: "ansired", None: ""}
_KEYS = {"d": "diff", "t": "take", "x": "stop"}


class AttemptsTable:
    """What the user does with one set of attempts."""

    def __init__(self, agent: InterfaceAgent, view: View) -> None:
        self._agent = agent
        self._view = view
        self._attempts: list[Attempt] = []
        self._picked: Attempt | None = None

    async def watch(self, attempts: list[Attempt]) -> None:
        """Show the table until the user picks an attempt or leaves."""
        self._attempts = attempts
        self._view.attention.follow_attempts(self._is_running)
        position = 0
        problem = ""
        action: str | None = ""
        while not self._picked:
            table = _TableDialog(self._view.screen, attempts, position, problem)
            if action == "":  # keys that were meant for the editor, or for a question
                table.deaf_until = time.monotonic() + GUARD_SECONDS
            action = await self._view.dialogs.show_between_questions(table)
            position = table.position
            problem = ""
            if action is None and not self._is_running():
                return
            try:
                await self._act(action, attempts[position])
            except AgentError as error:
                problem = str(error)

    def write_table(self) -> None:
        """Leave the last state in the scrollback."""
        if self._attempts:
            lines = table_lines(self._attempts, self._view.screen.size.columns - 3)
            self._view.transcript.write([Text(f"  {line}") for line in lines])

    async def finish(self) -> None:
        """Continue from the attempt that was picked, with its files, or say how to pick one later."""
        transcript = self._view.transcript
        label = self._attempts[0].label
        if not (self._picked and self._picked.entry):
            transcript.note(f"None was picked. They stay in the tree: /tree {label} picks one, /take {label} FILE.")
            return
        moved = await self._agent.branch(self._picked.entry, restore_files=True)
        if not moved.moved:
            transcript.note(f"Nothing was changed. /tree {self._picked.label} picks it later.")
            return
        report = with_slash_commands(moved.report)
        transcript.write(transcript.markdown(self._picked.text))
        transcript.note(f"Picked attempt {self._picked.number}. The others stay in /tree.\n{report}")
        missing = what_is_missing(self._picked, moved, "/diff")
        if missing:
            transcript.warn(missing)

    def _is_running(self) -> bool:
        return not all(attempt.ended for attempt in self._attempts)

    async def _act(self, action: str | None, attempt: Attempt) -> None:
        """Do what a key in the table asks for. None is Esc."""
        match action:
            case None:
                for other in self._attempts:
                    other.stop()
            case "stop":
                attempt.stop()
            case "diff":
                await view_diff(self._view.screen, await self._diff(attempt), f"Attempt {attempt.number}")
            case "take" | "pick" if not attempt.entry:
                raise AgentError(f"Attempt {attempt.number} is still running. x stops it.")
            case "take":
                await self._take(attempt)
            case "pick":
                self._picked = attempt

    async def _take(self, attempt: Attempt) -> None:
        agent = self._agent
        files = (await self._diff(attempt)).files
        paths = [str(agent.checkpoints.store.locate(file.path)) for file in files]
        took = await agent.take(attempt.label, *paths, keep_edits=True)
        self._view.transcript.note(with_slash_commands(took.report))

    async def _diff(self, attempt: Attempt) -> Diff:
        if not attempt.changes:
            raise AgentError(f"Attempt {attempt.number} has changed no file.")
        return await asyncio.to_thread(diff_between, self._agent.checkpoints.store, attempt.base, attempt.tree)


class _TableDialog(Dialog):
    """Its answer is the action for the attempt at `position`."""

    def __init__(self, screen: Screen, attempts: Sequence[Attempt], position: int, problem: str) -> None:
        super().__init__(screen, "Attempts", [Choice("pick", attempt.label) for attempt in attempts])
        self._attempts = attempts
        self._problem = problem
        self._selected = position
        self._tick: asyncio.TimerHandle | None = None
        for key, action in _KEYS.items():
            self._keys.add(key)(lambda _, action=action: self._press(action))
        control = FormattedTextControl(self._rows, focusable=True, key_bindings=self._keys)
        self._windows = [Window(control, dont_extend_height=True, always_hide_cursor=True)]

    @property
    def position(self) -> int:
        return self._selected or 0

    def _press(self, action: str) -> None:
        if self._is_listening():
            self._finish(action)

    def _move(self, step: int) -> None:
        self._problem = ""
        super()._move(step)

    def _rows(self) -> StyleAndTextTuples:
        """Draw the table. While attempts run, it asks for its next frame."""
        is_running = not all(attempt.ended for attempt in self._attempts)
        self.hint = "↑↓ · Enter picks · d diff · t takes files · "
        self.hint += "x stops one · Esc stops all" if is_running else "Esc leaves"
        if self._tick:
            self._tick.cancel()
        if is_running:
            self._tick = asyncio.get_running_loop().call_later(0.2, self._screen.app.invalidate)
        width = self._screen.size.columns
        headings, *lines = table_lines(self._attempts, width - 3)
        rows: StyleAndTextTuples = [("dim", f"  {headings}\n")]
        for index, (attempt, line) in enumerate(zip(self._attempts, lines, strict=True)):
            colour = _COLOURS[attempt.passed]
            if index == self.position:
                rows.append((f"bold {colour}", f"❯ {line}\n"))
            else:
                rows.append((colour, f"  {line}\n"))
        for line in self._remark():
            rows.append(("ansiyellow" if self._problem else "dim", f"\n  │ {one_line(line, width - 5)}"))
        return [*rows, ("", "\n")]

    def _remark(self) -> list[str]:
        """The lines below the table. There are always as many, so that the table does not jump."""
        attempt = self._attempts[self.position]
        lines = [line for line in (self._problem or remark_on(attempt)).splitlines() if line.strip()]
        if attempt.passed is False:  # a check says at its end what went wrong
            lines = lines[-_REMARK_LINES:]
        lines = lines[:_REMARK_LINES]
        return lines + [""] * (_REMARK_LINES - len(lines))
