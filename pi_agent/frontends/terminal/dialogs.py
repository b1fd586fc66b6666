"""Questions and pickers. They take the editor's place, one at a time."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import cache

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import PasswordProcessor

from pi_agent.core.events import Question
from pi_agent.core.text import one_line, printable, spelled_out
from pi_agent.frontends.terminal.editor import input_window, lone_escape, text_window
from pi_agent.frontends.terminal.menu import Choice, Fuzzy, draw_menu
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.transcript import Transcript

GUARD_SECONDS = 0.4  # a key that comes sooner after a question was pressed before the question could be read
_PAUSE_SECONDS = 1.0  # a question waits for a pause this long in the typing
_PREVIEW_LINES = 6


class Dialogs:
    """Each method returns None when the user dismisses the dialog."""

    def __init__(self, screen: Screen, transcript: Transcript) -> None:
        self._screen = screen
        self._transcript = transcript
        self._turn = asyncio.Lock()
        self._gives_way: Dialog | None = None

    async def ask(self, question: Question) -> str | None:
        """The detail goes into the scrollback, whole, however long it is."""
        editor = self._screen.editor
        if self._gives_way:
            self._gives_way.give_way()
        async with self._turn:
            while self._screen.cover or (editor.buffer.text and time.monotonic() - editor.last_typed < _PAUSE_SECONDS):
                await asyncio.sleep(0.05)
            lines = self._transcript.detail(question)
            title = question.title + (f" ({lines:,} lines above)" if lines > self._screen.size.rows // 2 else "")
            dialog: Dialog
            if question.options:
                dialog = _Options(self._screen, title, [Choice(option, option) for option in question.options])
            else:
                dialog = InputDialog(self._screen, title, [], draft=question.draft)
            dialog.deaf_until = time.monotonic() + GUARD_SECONDS
            answer = await dialog.run()
        shown = "Dismissed." if answer is None else answer
        gap = "\n" if "\n" in shown else " → "
        self._transcript.note(f"{question.title}{gap}{shown}", "?")
        return answer

    async def show(self, dialog: "Dialog") -> str | None:
        async with self._turn:
            return await dialog.run()

    async def show_between_questions(self, dialog: "Dialog") -> str | None:
        """For a dialog that stays open for long. A question closes it, and its answer is then empty."""
        self._gives_way = dialog
        try:
            return await self.show(dialog)
        finally:
            self._gives_way = None

    async def secret(self, title: str) -> str | None:
        async with self._turn:
            return await InputDialog(self._screen, title, [], hidden=True).run()

    async def pick(
        self,
        title: str,
        choices: Sequence[Choice],
        start: str | None = None,
        preview: Callable[[str], str] | None = None,
        full_text: Callable[[str], str] | None = None,
    ) -> str | None:
        """`full_text` gives a choice's text in lower case, which is searched when no row holds what was typed."""
        async with self._turn:
            return await Picker(self._screen, title, choices, start, preview, full_text).run()


class Dialog:
    hint = "Enter answers · Esc dismisses"

    def __init__(self, screen: Screen, title: str, choices: Sequence[Choice]) -> None:
        self.deaf_until = 0.0
        self._screen = screen
        self._title = title
        self._choices = choices
        self._selected: int | None = 0
        self._answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._windows: list[Window] = []
        self._keys = keys = KeyBindings()
        keys.add("enter")(lambda _: self._accept() if self._is_listening() else None)
        keys.add("escape", eager=lone_escape)(lambda _: self._finish(None))
        keys.add("c-c")(self._interrupt)
        steps = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "tab": 1, "s-tab": -1, "pageup": -10, "pagedown": 10}
        for key, step in steps.items():
            keys.add(key)(lambda _, step=step: self._move(step))

    async def run(self) -> str | None:
        title = text_window(lambda: [("bold", spelled_out(self._title))], wrap=True)
        hint = text_window(lambda: [("dim", f"  {self.hint}")])
        self._screen.show_dialog(HSplit([title, *self._windows, hint]))
        try:
            return await self._answer
        finally:
            self._screen.show_dialog(None)

    def give_way(self) -> None:
        if not self._answer.done():
            self._answer.set_result("")

    def _is_listening(self) -> bool:
        return time.monotonic() >= self.deaf_until

    def _accept(self) -> None:
        if self._choices and self._selected is not None:
            self._finish(self._choices[self._selected].value)

    def _finish(self, answer: str | None) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)
            self._screen.show_dialog(None)  # at once, for the keys that are already on their way

    def _interrupt(self, _: KeyPressEvent) -> None:
        self._screen.editor.actions.put_nowait(("interrupt", ""))
        self._finish(None)

    def _move(self, step: int) -> None:
        if self._is_listening():
            self._selected = 0 if self._selected is None else max(0, min(self._selected + step, len(self._choices) - 1))

    def _draw(self, choices: Sequence[Choice]) -> StyleAndTextTuples:
        rows, columns = self._screen.size
        return draw_menu(choices, self._selected, max(3, min(14, rows - 12)), columns)


class _Options(Dialog):
    """Typing goes on into the editor and leaves no option selected, so that finishing a sentence answers nothing."""

    hint = "↑↓ · Enter answers · Esc dismisses"

    def __init__(self, screen: Screen, title: str, choices: Sequence[Choice]) -> None:
        super().__init__(screen, title, choices)
        self._selected = None if screen.editor.buffer.text else 0
        self._keys.add(Keys.Any)(self._type)
        self._keys.add(Keys.BracketedPaste)(self._type)
        numbered = [Choice("", f"{number}. {choice.label}") for number, choice in enumerate(choices, 1)]
        menu = FormattedTextControl(lambda: self._draw(numbered), focusable=True, key_bindings=self._keys)
        self._windows = [Window(menu, dont_extend_height=True, always_hide_cursor=True)]

    def _type(self, event: KeyPressEvent) -> None:
        numbered = {str(number): choice.value for number, choice in enumerate(self._choices, 1)}
        if event.data in numbered and self._selected is not None and self._is_listening():
            self._finish(numbered[event.data])
        elif printable(event.data):
            self._selected = None
            self._screen.editor.paste(event.data)


class InputDialog(Dialog):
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
        if text := self._buffer.text.strip():
            self._finish(text)

    def _edit_outside(self, _: KeyPressEvent) -> None:
        self._buffer.open_in_editor()


class Picker(InputDialog):
    hint = "Type to search · Enter · Esc"

    def __init__(
        self,
        screen: Screen,
        title: str,
        choices: Sequence[Choice],
        start: str | None,
        preview: Callable[[str], str] | None,
        full_text: Callable[[str], str] | None,
    ) -> None:
        super().__init__(screen, title, choices)
        self._all, self._fuzzy = choices, Fuzzy(f"{choice.label} {choice.note}" for choice in choices)
        self._selected = next((index for index, choice in enumerate(choices) if choice.value == start), 0)
        self._full_text = cache(full_text) if full_text else None
        self._buffer.on_text_changed += self._search
        self._windows.append(text_window(lambda: self._draw(self._choices) or [("dim", "  Nothing matches.")]))
        if preview:
            remembered = cache(preview)
            self._windows.append(text_window(lambda: self._draw_preview(remembered)))

    def _accept(self) -> None:
        Dialog._accept(self)

    def _search(self, buffer: Buffer) -> None:
        found = [self._all[index] for index in self._fuzzy.find(buffer.text)]
        words = buffer.text.lower().split()
        if self._full_text and not any(
            all(word in f"{item.label} {item.note}".lower() for word in words) for item in found
        ):
            holding = [item for item in self._all if all(word in self._full_text(item.value) for word in words)]
            found = list(dict.fromkeys([*holding, *found]))
        self._choices = found if buffer.text else self._all
        self._selected = 0

    def _draw_preview(self, preview: Callable[[str], str]) -> StyleAndTextTuples:
        text = preview(self._choices[self._selected or 0].value) if self._choices else ""
        lines = [one_line(line, self._screen.size.columns - 5) for line in text.split("\n", 50)[:50] if line.strip()]
        return [("dim", "".join(f"\n  │ {line}" for line in lines[:_PREVIEW_LINES]) + "\n")]
