"""What every dialog has: a title, a hint and the keys that move and answer. Also the one that asks for text."""

import asyncio
import time
from collections.abc import Sequence

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, HSplit, Window
from prompt_toolkit.layout.processors import PasswordProcessor

from pi_agent.core.text import printable, spelled_out
from pi_agent.frontends.terminal.editor import input_window, lone_escape, text_window
from pi_agent.frontends.terminal.menu import Choice, draw_menu
from pi_agent.frontends.terminal.screen import Screen

GUARD_SECONDS = 0.4  # a key that comes sooner after a question was pressed before the question could be read


class Dialog:
    """A title, a body that a subclass adds, and a hint. Until `deaf_until`, no key can answer it."""

    hint = "Enter answers · Esc dismisses"

    def __init__(self, screen: Screen, title: str, choices: Sequence[Choice]) -> None:
        self.deaf_until = 0.0
        self._screen = screen
        self._title = title
        self._choices = choices
        self._selected: int | None = 0
        self._answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._windows: list[Window] = []
        self._keys = KeyBindings()
        self._keys.add("enter")(self._enter)
        self._keys.add("escape", eager=lone_escape)(lambda _: self._finish(None))
        self._keys.add("c-c")(self._interrupt)
        steps = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "tab": 1, "s-tab": -1, "pageup": -10, "pagedown": 10}
        for key, step in steps.items():
            self._keys.add(key)(lambda _, step=step: self._move(step))

    async def run(self) -> str | None:
        title = text_window(lambda: [("bold", spelled_out(self._title))], wrap=True)
        hint = text_window(lambda: [("dim", f"  {self.hint}")])
        self._screen.show_dialog(HSplit([title, *self._windows, hint]))
        try:
            return await self._answer
        finally:
            self._screen.show_dialog(None)

    def give_way(self) -> None:
        """Close with an empty answer, to make room for a question."""
        if not self._answer.done():
            self._answer.set_result("")

    def _enter(self, _: KeyPressEvent) -> None:
        if self._is_listening():
            self._accept()

    def _is_listening(self) -> bool:
        return time.monotonic() >= self.deaf_until

    def _selected_value(self) -> str | None:
        if not self._choices or self._selected is None:
            return None
        return self._choices[self._selected].value

    def _accept(self) -> None:
        value = self._selected_value()
        if value is not None:
            self._finish(value)

    def _finish(self, answer: str | None) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)
            self._screen.show_dialog(None)  # at once, for the keys that are already on their way

    def _interrupt(self, _: KeyPressEvent) -> None:
        self._screen.editor.actions.put_nowait(("interrupt", ""))
        self._finish(None)

    def _move(self, step: int) -> None:
        if not self._is_listening():
            return
        if self._selected is None:
            self._selected = 0
        else:
            self._selected = max(0, min(self._selected + step, len(self._choices) - 1))

    def _draw(self, choices: Sequence[Choice]) -> StyleAndTextTuples:
        rows, columns = self._screen.size
        return draw_menu(choices, self._selected, max(3, min(14, rows - 12)), columns)


class InputDialog(Dialog):
    """Asks for text. With a `draft` to edit, the text may have several lines."""

    def __init__(
        self, screen: Screen, title: str, choices: Sequence[Choice], *, hidden: bool = False, draft: str = ""
    ) -> None:
        super().__init__(screen, title, choices)
        is_deaf = Condition(lambda: not self._is_listening())
        self._buffer = Buffer(document=Document(printable(draft)), multiline=bool(draft), read_only=is_deaf)
        if draft:
            self.hint = "Enter answers · Ctrl-J new line · Ctrl-G editor · Esc dismisses"
            self._keys.add("c-j")(lambda _: self._buffer.insert_text("\n"))
            self._keys.add("c-g")(self._edit_outside)
            self._keys.add("up")(lambda _: self._buffer.cursor_up())
            self._keys.add("down")(lambda _: self._buffer.cursor_down())
        control = BufferControl(self._buffer, [PasswordProcessor("•")] if hidden else [], key_bindings=self._keys)
        self._windows = [input_window(control)]

    def _accept(self) -> None:
        text = self._buffer.text.strip()
        if text:
            self._finish(text)

    def _edit_outside(self, _: KeyPressEvent) -> None:
        self._buffer.open_in_editor()
