"""The place where the user types. It knows nothing of the agent: what the keys ask for goes into `actions`."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, FilterOrBool, vi_mode, vi_navigation_mode, vi_selection_mode
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import DynamicKeyBindings, KeyBindings
from prompt_toolkit.key_binding.vi_state import InputMode
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import AfterInput

from pi_agent.frontends.terminal.keymap import Keymap, toolkit_keys
from pi_agent.frontends.terminal.menu import Choice, draw_menu
from pi_agent.frontends.terminal.pastes import Pastes

Action = Literal["send", "follow_up", "shortcut", "interrupt", "take_back", "search_history", "paste_image", "quit"]

_TWICE_SECONDS = 1.0  # within which a second press of Esc or Ctrl-C counts as a double press

# Shift-Enter, in the two forms in which terminals can report it.
ANSI_SEQUENCES["\x1b[13;2u"] = Keys.ControlJ
ANSI_SEQUENCES["\x1b[27;2;13~"] = Keys.ControlJ

# Alt-KEY arrives as Esc and KEY together, so an Esc with nothing behind it need not wait for more.
lone_escape = Condition(lambda: not get_app().key_processor.input_queue)


def text_window(text: Callable[[], AnyFormattedText], *, wrap: bool = False) -> Window:
    return Window(FormattedTextControl(text), dont_extend_height=True, wrap_lines=wrap)


def input_window(control: BufferControl) -> Window:
    """A field behind the prompt sign, which grows with its text."""
    return Window(
        control,
        height=Dimension(min=1, max=12),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=_margin,
    )


def _margin(line: int, wraps: int) -> AnyFormattedText:
    if line or wraps:
        return "  "
    return [("bold ansicyan", "‹ " if vi_navigation_mode() or vi_selection_mode() else "› ")]


class Editor:
    """The text field, with its menu of suggestions or else the status line below it.

    Attributes:
        suggest: Takes the text before the cursor. The value of each choice is what that text would become.
        status: Takes the width, and gives the status line.
        is_connected: Whether anything reads `actions` yet.
    """

    def __init__(self, suspend: Callable[[], object]) -> None:
        self.actions: asyncio.Queue[tuple[Action, str]] = asyncio.Queue()
        self.buffer = Buffer(multiline=True, tempfile_suffix=".md", on_text_insert=self._open_menu)
        self.suggest: Callable[[str], list[Choice]] = lambda _: []
        self.status: Callable[[int], AnyFormattedText] = lambda _: ""
        self.is_connected = False
        self.is_busy: Callable[[], bool] = lambda: False
        self.last_typed = 0.0
        self._suspend = suspend
        self._selected: int | None = None  # in the menu, which is closed while this is None
        self._pastes = Pastes()
        self._first_press = ""  # the key that may be about to be pressed a second time
        self._first_pressed_at = 0.0
        self.use_keys(Keymap({}))
        keys_in_force = DynamicKeyBindings(lambda: self._bindings)
        control = BufferControl(self.buffer, [AfterInput(self._placeholder)], key_bindings=keys_in_force)
        self.container = HSplit([input_window(control), text_window(self._footer)])

    def put_back(self, *texts: str) -> None:
        """Return text to the editor, ahead of what it holds."""
        if not texts:
            return
        self.buffer.document = Document("\n\n".join(filter(None, [*texts, self.buffer.text])))
        self._close_menu()

    def paste(self, data: str) -> None:
        self.buffer.insert_text(self._pastes.shown_as(data))
        self._close_menu()

    def use_keys(self, keymap: Keymap) -> None:
        """Bind the user's keys, and those that cannot be changed."""
        self.keymap = keymap
        bindings = KeyBindings()

        def bind(key: str, handler: Callable[[], object], when: FilterOrBool = True) -> None:
            # Eager, so that a key such as Ctrl-X does not wait to see whether an Emacs key follows.
            bindings.add(*toolkit_keys(key), filter=when, eager=True)(lambda _: handler())

        handlers = self._handlers()
        is_empty = Condition(lambda: not self.buffer.text)
        for name, keys in keymap.bindings.items():
            handler = handlers.get(name) or partial(self._request, "send", name)  # a slash command
            for key in keys:
                if key != "esc":
                    bind(key, handler, is_empty if name == "quit" else True)
        bind("ctrl-c", self._control_c)
        bind("up", partial(self._move, -1))
        bind("down", partial(self._move, 1))
        bindings.add("escape", eager=lone_escape)(lambda _: self._escape())
        bindings.add(Keys.BracketedPaste)(lambda event: self.paste(event.data))
        self._bindings = bindings

    def _handlers(self) -> dict[str, Callable[[], object]]:
        """What each action of `[keys]` does."""
        return {
            "send": self._enter,
            "follow_up": partial(self._send, "follow_up"),
            "take_back": partial(self._request, "take_back"),
            "interrupt": partial(self._request, "interrupt"),
            "newline": self._newline,
            "complete": self._complete_or_suggest,
            "search_history": partial(self._request, "search_history"),
            "external_editor": self._edit_outside,
            "paste_image": partial(self._request, "paste_image"),
            "show_result": partial(self._request, "shortcut", "/show last"),
            "toggle_thinking": partial(self._request, "shortcut", "/thinking"),
            "next_effort": partial(self._request, "shortcut", "/effort next"),
            "choose_model": partial(self._request, "shortcut", "/model"),
            "suspend": self._suspend,
            "quit": self._quit,
        }

    def _request(self, action: Action, text: str = "") -> None:
        self.actions.put_nowait((action, text))

    # Sending

    def _enter(self) -> None:
        """Send, unless the line ends with a backslash or the menu has something to complete first."""
        before = self.buffer.document.text_before_cursor
        if before.endswith("\\"):
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
            return
        if self._menu():
            chosen = self._chosen().rstrip()
            if chosen != before:
                self._complete()
                if not re.fullmatch(r"/\S+", chosen):  # a command runs at once, but a mention is part of a sentence
                    return
        self._send("send")

    def _newline(self) -> None:
        if self.is_connected:
            self.buffer.insert_text("\n")
        else:  # the terminal has turned an Enter that was typed during the launch into Ctrl-J
            self._send("send")

    def _send(self, action: Action) -> None:
        text = self._pastes.filled_in(self.buffer.text).strip()
        if text:
            self.buffer.history.append_string(text)
            self._request(action, text)
        self._clear()

    def _clear(self) -> None:
        self.buffer.reset()
        get_app().vi_state.input_mode = InputMode.INSERT

    def _edit_outside(self) -> None:
        self.buffer.text = self._pastes.filled_in(self.buffer.text)
        self.buffer.open_in_editor()

    # Interrupting and leaving

    def _escape(self) -> None:
        """Do the first of these that applies: leave vi's insert mode, close the menu, interrupt, or open the tree."""
        interrupts = self.is_busy() and "esc" in self.keymap.bindings["interrupt"]
        if vi_mode() and not vi_navigation_mode() and (self.buffer.text or not interrupts):
            self._enter_normal_mode()
        elif self._menu():
            self._close_menu()
        elif interrupts:
            self._request("interrupt")
        elif not self.is_busy() and not self.buffer.text and self._is_second_press("escape"):
            self._request("send", "/tree")

    def _enter_normal_mode(self) -> None:
        state = get_app().vi_state
        if state.input_mode in (InputMode.INSERT, InputMode.REPLACE):
            self.buffer.cursor_position += self.buffer.document.get_cursor_left_position()
        state.input_mode = InputMode.NAVIGATION
        self.buffer.exit_selection()
        self._close_menu()

    def _control_c(self) -> None:
        """Interrupt, or else clear the editor into the history, or else leave at the second press."""
        if self.is_busy():
            self._request("interrupt")
        elif self.buffer.text:
            self.buffer.text = self._pastes.filled_in(self.buffer.text)
            self.buffer.append_to_history()
            self._clear()
        elif self._is_second_press("ctrl-c"):
            self._quit()
        else:
            asyncio.get_running_loop().call_later(_TWICE_SECONDS, get_app().invalidate)  # to take the hint down

    def _quit(self) -> None:
        if self.is_connected:
            self._request("quit")
        else:
            get_app().exit()

    def _was_just_pressed(self, key: str) -> bool:
        return self._first_press == key and time.monotonic() - self._first_pressed_at < _TWICE_SECONDS

    def _is_second_press(self, key: str) -> bool:
        """Record a press of this key, and say whether it completes a double press."""
        if self._was_just_pressed(key):
            self._first_press = ""
            return True
        self._first_press = key
        self._first_pressed_at = time.monotonic()
        asyncio.get_running_loop().call_later(_TWICE_SECONDS, get_app().invalidate)  # for the hint to go
        return False

    # The menu

    def _menu(self) -> list[Choice]:
        if self._selected is None:
            return []
        return self.suggest(self.buffer.document.text_before_cursor)

    def _position_in(self, menu: list[Choice]) -> int:
        return (self._selected or 0) % len(menu)

    def _chosen(self) -> str:
        menu = self._menu()
        return menu[self._position_in(menu)].value

    def _open_menu(self, _: object = None) -> None:
        self._selected = 0
        self.last_typed = time.monotonic()

    def _close_menu(self) -> None:
        self._selected = None

    def _move(self, step: int) -> None:
        """Up or down: in the menu if it is open, and otherwise in the text and then the history."""
        if self._menu():
            self._selected = (self._selected or 0) + step
            return
        self._close_menu()  # so that a recalled command does not capture the next arrow
        if step < 0:
            self.buffer.auto_up()
        else:
            self.buffer.auto_down()

    def _complete_or_suggest(self) -> None:
        if self._menu():
            self._complete()
        else:
            self._open_menu()

    def _complete(self) -> None:
        text = self._chosen()
        self.buffer.document = Document(text + self.buffer.document.text_after_cursor, len(text))
        self._selected = 0 if text.endswith("/") else None  # after a folder, the menu goes on into it

    # Drawing

    def _placeholder(self) -> AnyFormattedText:
        return "" if self.buffer.text else [("dim", "Ask anything, or /help")]

    def _footer(self) -> AnyFormattedText:
        rows, columns = get_app().output.get_size()
        menu = self._menu()
        if menu:
            return draw_menu(menu, self._position_in(menu), min(8, rows // 3), columns)
        if self._was_just_pressed("ctrl-c"):
            return [("dim", "  Press Ctrl-C again to leave")]
        return self.status(columns)
