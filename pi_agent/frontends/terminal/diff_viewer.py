"""Pages through a diff on the whole screen, inside the chat or by itself."""

import asyncio
import io
import shutil
import sys
from bisect import bisect_right
from collections.abc import Callable

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from rich.console import Console
from rich.text import Text

from pi_agent.core.events import ChangedFile
from pi_agent.core.text import one_line, printable
from pi_agent.frontends.terminal.diff_rows import DiffRows
from pi_agent.frontends.terminal.editor import lone_escape
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.session.diffs import Diff

_HINT = "↑↓ Space b scroll · ←→ file · / search · q closes"


async def view_diff(screen: Screen, diff: Diff, title: str) -> None:
    """Show a diff until the user closes it. It may be called from a dialog, which is still there afterwards."""
    closed = asyncio.Event()
    rows = await asyncio.to_thread(DiffRows, diff, screen.size.columns)
    with screen.covered_by(_Viewer(diff, rows, title, closed.set).container):
        await closed.wait()


def page_diff(diff: Diff, title: str) -> None:
    """For a command at a terminal: print a diff that fits the screen, and page through a longer one."""
    width, height = shutil.get_terminal_size()
    rows = DiffRows(diff, width)
    if len(rows) < height - 1 or not sys.stdin.isatty():
        lines = [*rows.draw(0, len(rows)), Text(ChangedFile.total(diff.changes))]
        Console().print(Text("\n").join(lines), soft_wrap=True)
        return
    viewer = _Viewer(diff, rows, title, lambda: get_app().exit())
    application: Application[None] = Application(Layout(viewer.container), full_screen=True)
    application.ttimeoutlen = 0.02
    application.run(in_thread=True)  # the caller's event loop may be running


class _Viewer:
    def __init__(self, diff: Diff, rows: DiffRows, title: str, close: Callable[[], None]) -> None:
        self._diff = diff
        self._rows = rows
        self._title = f"{title}: {ChangedFile.total(diff.changes)}"
        self._close = close
        self._top = 0
        self._typing: str | None = None  # a search that is not yet entered
        self._search = ""
        self._message = ""
        keys = KeyBindings()
        keys.add(Keys.Any)(self._press)
        keys.add("escape", eager=lone_escape)(self._press)
        for key in ("up", "down", "left", "right", "pageup", "pagedown", "home", "end", "enter", "backspace", "c-c"):
            keys.add(key)(self._press)
        body = FormattedTextControl(self._body, focusable=True, key_bindings=keys)
        self.container = HSplit(
            [
                Window(FormattedTextControl(self._header), height=1, style="reverse"),
                Window(body, always_hide_cursor=True, height=lambda: self._height),
                Window(FormattedTextControl(self._footer), height=1),
            ]
        )

    @property
    def _height(self) -> int:
        return max(1, get_app().output.get_size().rows - 2)

    def _press(self, event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        self._message = ""
        if self._typing is not None:
            self._type(self._typing, key, event.data)
        elif key in ("q", Keys.Escape, Keys.ControlC):
            self._close()
        elif key == "/":
            self._typing = ""
        elif key in ("n", "N"):
            self._find(backwards=key == "N")
        else:
            self._top = max(0, min(self._target(key), len(self._rows) - 1))

    def _target(self, key: str) -> int:
        """The row that a key brings to the top."""
        top = self._top
        starts = self._rows.file_starts
        last_page = max(len(self._rows) - self._height, 0)
        match key:
            case Keys.Down | Keys.Enter | "j":
                return max(top, min(top + 1, last_page))
            case Keys.Up | "k":
                return top - 1
            case Keys.PageDown | " " | "f":
                return max(top, min(top + self._height, last_page))
            case Keys.PageUp | "b":
                return top - self._height
            case Keys.Home | "g":
                return 0
            case Keys.End | "G":
                return last_page
            case Keys.Right | "]":
                return next((start for start in starts if start > top), top)
            case Keys.Left | "[":
                return next((start for start in reversed(starts) if start < top), 0)
        return top

    def _type(self, typed: str, key: str, text: str) -> None:
        if key == Keys.Enter:
            self._search = typed
            self._typing = None
            self._find(backwards=False)
        elif key in (Keys.Escape, Keys.ControlC):
            self._typing = None
        elif key == Keys.Backspace:
            self._typing = typed[:-1]
        else:
            self._typing = typed + printable(text)

    def _find(self, *, backwards: bool) -> None:
        rows = range(self._top - 1, -1, -1) if backwards else range(self._top + 1, len(self._rows))
        found = self._rows.find(self._search, rows) if self._search else self._top
        if found is None:
            self._message = f"No more of {self._search!r} {'above' if backwards else 'below'}."
        else:
            self._top = found

    def _fit(self) -> int:
        """Lay the rows out again if the terminal has another width. Returns that width."""
        width = get_app().output.get_size().columns
        if width != self._rows.width and len(self._rows):
            line = self._rows.line_at(self._top)
            self._rows = DiffRows(self._diff, width)
            self._top = self._rows.row_of(line)
        return width

    def _header(self) -> str:
        width = self._fit()
        if not self._diff.files:
            return f" {one_line(self._title, width - 2)}"
        number = bisect_right(self._rows.file_starts, self._top)
        name = self._diff.files[number - 1].name.rpartition("/")[2]
        place = f"{one_line(name, max(2, width // 4))} {number:,}/{len(self._diff.files):,}"
        room = max(2, width - len(place) - 4)
        return f" {one_line(self._title, room):{room}}  {place}"

    def _body(self) -> ANSI:
        self._fit()
        rows = self._rows.draw(self._top, self._height)
        for row in rows if self._search else ():
            row.highlight_words([self._search], "reverse yellow", case_sensitive=False)
        drawn = io.StringIO()
        Console(file=drawn, force_terminal=True).print(Text("\n").join(rows), soft_wrap=True, end="")
        return ANSI(drawn.getvalue())

    def _footer(self) -> StyleAndTextTuples:
        if self._typing is not None:
            return [("", f"/{self._typing}")]
        seen = min(1, (self._top + self._height) / max(1, len(self._rows)))
        hint = _HINT.replace("/ search", "n N match") if self._search else _HINT
        return [("dim", f" {int(seen * 100):>3}%  {self._message or hint}")]
