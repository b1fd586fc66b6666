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
_REFUSE_WITH_REASON = "Refuse, and say why"


class Dialogs:
    """Shows dialogs in turn. Each method returns None when the user dismisses the dialog."""

    def __init__(self, screen: Screen, transcript: Transcript) -> None:
        self._screen = screen
        self._transcript = transcript
        self._turn = asyncio.Lock()
        self._gives_way: Dialog | None = None

    async def ask(self, question: Question) -> str | None:
        """Put one of the agent's questions to the user. Its detail goes into the scrollback, however long it is."""
        if self._gives_way:
            self._gives_way.give_way()
        async with self._turn:
            while self._screen.cover or self._is_typing():
                await asyncio.sleep(0.05)
            lines = self._transcript.detail(question)
            title = question.title
            if lines > self._screen.size.rows // 2:
                title += f" ({lines:,} lines above)"
            dialog = self._dialog_for(question, title)
            dialog.deaf_until = time.monotonic() + GUARD_SECONDS
            answer = await dialog.run()
            if question.takes_reason and answer == _REFUSE_WITH_REASON:
                asking_why = _Reason(self._screen, "What should the model know, or do instead?", [])
                question.reason = await asking_why.run() or ""
                answer = next(option for option, effect in question.effects.items() if effect == "reject_once")
        self._note_answer(question, answer)
        return answer

    def _is_typing(self) -> bool:
        editor = self._screen.editor
        return bool(editor.buffer.text) and time.monotonic() - editor.last_typed < _PAUSE_SECONDS

    def _dialog_for(self, question: Question, title: str) -> "Dialog":
        if not question.options:
            return InputDialog(self._screen, title, [], draft=question.draft)
        options = []
        for option in question.options:
            options.append(option)
            if question.takes_reason and question.effects.get(option) == "reject_once":
                options.append(_REFUSE_WITH_REASON)
        return _Options(self._screen, title, [Choice(option, option) for option in options])

    def _note_answer(self, question: Question, answer: str | None) -> None:
        shown = "Dismissed." if answer is None else answer
        if question.reason:
            shown += f": {question.reason}"
        gap = "\n" if "\n" in shown else " → "
        self._transcript.note(f"{question.title}{gap}{shown}", "?")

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
        """Ask for text that is not shown as it is typed."""
        return await self.show(InputDialog(self._screen, title, [], hidden=True))

    async def pick(
        self,
        title: str,
        choices: Sequence[Choice],
        start: str | None = None,
        preview: Callable[[str], str] | None = None,
        full_text: Callable[[str], str] | None = None,
    ) -> str | None:
        """Let the user choose from a list, with the value `start` selected at first.

        `full_text` gives a choice's text in lower case, which is searched when no row holds what was typed.
        """
        return await self.show(Picker(self._screen, title, choices, start, preview, full_text))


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
        if not self._is_listening():
            return
        if self._selected is None:
            self._selected = 0
        else:
            self._selected = max(0, min(self._selected + step, len(self._choices) - 1))

    def _draw(self, choices: Sequence[Choice]) -> StyleAndTextTuples:
        rows, columns = self._screen.size
        return draw_menu(choices, self._selected, max(3, min(14, rows - 12)), columns)


class _Options(Dialog):
    """Numbered answers. Other typing goes on into the editor and selects none, so that it answers nothing."""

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


class _Reason(InputDialog):
    """Asks why the user refuses. Their answer may be empty."""

    hint = "Enter sends · Esc refuses without a reason"

    def _accept(self) -> None:
        self._finish(self._buffer.text.strip())


class Picker(InputDialog):
    """A list to choose from, which typing narrows down."""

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
        self._all = choices
        self._fuzzy = Fuzzy(f"{choice.label} {choice.note}" for choice in choices)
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

        def has_every_word(text: str) -> bool:
            return all(word in text for word in words)

        if self._full_text and not any(has_every_word(f"{item.label} {item.note}".lower()) for item in found):
            holding = [item for item in self._all if has_every_word(self._full_text(item.value))]
            found = list(dict.fromkeys([*holding, *found]))
        self._choices = found if buffer.text else self._all
        self._selected = 0

    def _draw_preview(self, preview: Callable[[str], str]) -> StyleAndTextTuples:
        text = preview(self._choices[self._selected or 0].value) if self._choices else ""
        lines = [one_line(line, self._screen.size.columns - 5) for line in text.split("\n", 50)[:50] if line.strip()]
        return [("dim", "".join(f"\n  │ {line}" for line in lines[:_PREVIEW_LINES]) + "\n")]
