"""The place where the user types. It knows nothing of the agent: what the keys ask for goes into `actions`."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Literal

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import AfterInput

from pi_agent.core.text import printable, well_formed
from pi_agent.frontends.terminal.menu import Choice, draw_menu

Action = Literal["send", "follow_up", "shortcut", "interrupt", "dequeue", "search_history", "paste_image", "quit"]

_SHORTCUTS: dict[tuple[str, ...], tuple[Action, str]] = {
    ("c-o",): ("shortcut", "/show last"),
    ("c-t",): ("shortcut", "/thinking"),
    ("s-tab",): ("shortcut", "/effort next"),
    ("escape", "p"): ("shortcut", "/model"),
    ("escape", "up"): ("dequeue", ""),
    ("c-r",): ("search_history", ""),
    ("c-v",): ("paste_image", ""),
}
_TWICE_SECONDS = 1.0
_LONG_PASTE_LINES = 10
_LONG_PASTE_CHARACTERS = 1_000
_PASTE_MARK = re.compile(r"\[paste #\d+: [\d,]+ \w+\]")

# Shift-Enter, in the two forms in which terminals can report it.
ANSI_SEQUENCES["\x1b[13;2u"] = ANSI_SEQUENCES["\x1b[27;2;13~"] = Keys.ControlJ

# Alt-KEY arrives as Esc and KEY together, so an Esc with nothing behind it need not wait for more.
lone_escape = Condition(lambda: not get_app().key_processor.input_queue)


def text_window(text: Callable[[], AnyFormattedText], *, wrap: bool = False) -> Window:
    return Window(FormattedTextControl(text), dont_extend_height=True, wrap_lines=wrap)


def input_window(control: BufferControl) -> Window:
    return Window(
        control,
        height=Dimension(min=1, max=12),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=lambda line, wraps: "  " if line or wraps else [("bold ansicyan", "› ")],
    )


class Editor:
    """`suggest` takes the text before the cursor. The value of each choice is what that text would become."""

    def __init__(self) -> None:
        self.actions: asyncio.Queue[tuple[Action, str]] = asyncio.Queue()
        self.buffer = Buffer(multiline=True, tempfile_suffix=".md", on_text_insert=self._open_menu)
        self.suggest: Callable[[str], list[Choice]] = lambda _: []
        self.status: Callable[[int], AnyFormattedText] = lambda _: ""
        self.heard = False  # whether anything reads `actions` yet
        self.is_busy: Callable[[], bool] = lambda: False
        self.last_typed = 0.0
        self._selected: int | None = None  # in the menu, which is closed while this is None
        self._pastes: dict[str, str] = {}
        self._pressed = ("", 0.0)
        hint = AfterInput(lambda: "" if self.buffer.text else [("dim", "Ask anything, or /help")])
        control = BufferControl(self.buffer, [hint], key_bindings=self._bind_keys())
        self.container = HSplit([input_window(control), text_window(self._footer)])

    def put_back(self, *texts: str) -> None:
        """Return text to the editor, ahead of what it holds."""
        self.buffer.document = Document("\n\n".join(filter(None, [*texts, self.buffer.text])))
        self._selected = None

    def paste(self, data: str) -> None:
        """A long paste shows as a mark, and is filled in when it is sent."""
        text = well_formed(printable(re.sub(r"\r\n?", "\n", data)))
        lines = text.count("\n") + 1
        if lines > _LONG_PASTE_LINES or len(text) > _LONG_PASTE_CHARACTERS:
            size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
            self._pastes[mark := f"[paste #{len(self._pastes) + 1}: {size}]"] = text
            text = mark
        self.buffer.insert_text(text)
        self._selected = None

    def _bind_keys(self) -> KeyBindings:
        keys = KeyBindings()
        menu_is_open = Condition(lambda: bool(self._menu()))
        for sequence, action in _SHORTCUTS.items():
            keys.add(*sequence)(lambda _, action=action: self.actions.put_nowait(action))
        keys.add("enter")(self._enter)
        keys.add("escape", "enter")(lambda _: self._send("follow_up"))
        # An Enter that was typed during the launch has been turned into Ctrl-J by the terminal.
        keys.add("c-j")(lambda _: self.buffer.insert_text("\n") if self.heard else self._send("send"))
        keys.add("escape", eager=lone_escape)(self._escape)
        keys.add("c-c")(self._control_c)
        keys.add("c-d", filter=Condition(lambda: not self.buffer.text))(lambda _: self._quit())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        keys.add("c-g")(self._edit_outside)
        keys.add("c-x", "c-e")(self._edit_outside)
        keys.add(Keys.BracketedPaste)(lambda event: self.paste(event.data))
        keys.add("tab")(lambda _: self._complete() if self._menu() else self._open_menu())
        keys.add("up")(lambda _: self._move(-1))
        keys.add("down")(lambda _: self._move(1))
        keys.add("escape", filter=menu_is_open, eager=lone_escape)(self._close_menu)
        return keys

    def _enter(self, _: KeyPressEvent) -> None:
        before = self.buffer.document.text_before_cursor
        if before.endswith("\\"):
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
            return
        if menu := self._menu():
            chosen = menu[(self._selected or 0) % len(menu)].value.rstrip()
            if chosen != before:
                self._complete()
                if not re.fullmatch(r"/\S+", chosen):  # a command runs at once, but a mention is part of a sentence
                    return
        self._send("send")

    def _send(self, action: Action) -> None:
        if text := self._whole_text().strip():
            self.buffer.history.append_string(text)
            self.actions.put_nowait((action, text))
        self.buffer.reset()

    def _whole_text(self) -> str:
        return _PASTE_MARK.sub(lambda mark: self._pastes.get(mark[0], mark[0]), self.buffer.text)

    def _edit_outside(self, _: KeyPressEvent) -> None:
        self.buffer.text = self._whole_text()
        self.buffer.open_in_editor()

    def _escape(self, _: KeyPressEvent) -> None:
        if self.is_busy():
            self.actions.put_nowait(("interrupt", ""))
        elif not self.buffer.text and self._is_second("escape"):
            self.actions.put_nowait(("send", "/tree"))

    def _control_c(self, event: KeyPressEvent) -> None:
        if self.is_busy():
            self.actions.put_nowait(("interrupt", ""))
        elif self.buffer.text:
            self.buffer.text = self._whole_text()
            self.buffer.reset(append_to_history=True)
        elif self._is_second("c-c"):
            self._quit()
        else:
            asyncio.get_running_loop().call_later(_TWICE_SECONDS, event.app.invalidate)

    def _quit(self) -> None:
        if self.heard:
            self.actions.put_nowait(("quit", ""))
        else:
            get_app().exit()

    def _just_pressed(self, key: str) -> bool:
        return self._pressed[0] == key and time.monotonic() - self._pressed[1] < _TWICE_SECONDS

    def _is_second(self, key: str) -> bool:
        second = self._just_pressed(key)
        self._pressed = ("" if second else key, time.monotonic())
        return second

    def _menu(self) -> list[Choice]:
        return [] if self._selected is None else self.suggest(self.buffer.document.text_before_cursor)

    def _open_menu(self, _: object = None) -> None:
        self._selected, self.last_typed = 0, time.monotonic()

    def _close_menu(self, _: object = None) -> None:
        self._selected = None

    def _move(self, step: int) -> None:
        if self._menu():
            self._selected = (self._selected or 0) + step
        else:
            self._close_menu()  # so that a recalled command does not capture the next arrow
            (self.buffer.auto_up if step < 0 else self.buffer.auto_down)()

    def _complete(self) -> None:
        menu = self._menu()
        text = menu[(self._selected or 0) % len(menu)].value
        self.buffer.document = Document(text + self.buffer.document.text_after_cursor, len(text))
        self._selected = 0 if text.endswith("/") else None

    def _footer(self) -> AnyFormattedText:
        rows, columns = get_app().output.get_size()
        if menu := self._menu():
            return draw_menu(menu, (self._selected or 0) % len(menu), min(8, rows // 3), columns)
        return [("dim", "  Press Ctrl-C again to leave")] if self._just_pressed("c-c") else self.status(columns)
