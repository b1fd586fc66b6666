"""Puts questions and pickers in the editor's place, one at a time."""

import asyncio
import time
from collections.abc import Callable, Sequence

from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, Window

from pi_agent.core.events import Question
from pi_agent.core.text import printable
from pi_agent.frontends.terminal.dialog import GUARD_SECONDS, Dialog, InputDialog
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.picker import Picker
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.transcript import Transcript

_PAUSE_SECONDS = 1.0  # a question waits for a pause this long in the typing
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

    def _dialog_for(self, question: Question, title: str) -> Dialog:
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

    async def show(self, dialog: Dialog) -> str | None:
        async with self._turn:
            return await dialog.run()

    async def show_between_questions(self, dialog: Dialog) -> str | None:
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


class _Reason(InputDialog):
    """Asks why the user refuses. Their answer may be empty."""

    hint = "Enter sends · Esc refuses without a reason"

    def _accept(self) -> None:
        self._finish(self._buffer.text.strip())
