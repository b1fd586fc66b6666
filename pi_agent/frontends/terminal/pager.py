"""Pages through a diff, a transcript or a job's output, on the whole screen."""

import asyncio
import io
from collections.abc import Callable, Sequence
from typing import Protocol

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from rich.console import Console
from rich.text import Text

from pi_agent.core.text import one_line, printable
from pi_agent.frontends.terminal.editor import lone_escape
from pi_agent.frontends.terminal.screen import Screen


class WrappedText(Protocol):
    """Text in rows of one width. A line can take several rows.

    Attributes:
        starts: The row at which each section begins.
        section_name: What a section is, such as "file".
    """

    width: int
    starts: list[int]
    section_name: str

    def __len__(self) -> int: ...

    def draw(self, first: int, count: int) -> list[Text]: ...

    def find(self, text: str, rows: range) -> int | None:
        """The first of these rows that has this text, in any case."""

    def line_at(self, row: int) -> int: ...

    def row_of(self, line: int) -> int: ...

    def place(self, row: int) -> str:
        """A few words for the header, which say where this row is."""


LayOut = Callable[[int], WrappedText]
"""Makes a page for this width."""


class TextPage:
    """A page of rows that are drawn already, given section by section."""

    section_name = "step"

    def __init__(self, sections: Sequence[Sequence[Text]], width: int) -> None:
        self.width = width
        self.starts: list[int] = []
        self._rows: list[Text] = []
        for section in sections:
            self.starts.append(len(self._rows))
            self._rows += section

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, first: int, count: int) -> list[Text]:
        return [row.copy() for row in self._rows[first : first + count]]  # as a search marks them

    def find(self, text: str, rows: range) -> int | None:
        return next((row for row in rows if text.lower() in self._rows[row].plain.lower()), None)

    def line_at(self, row: int) -> int:
        return row

    def row_of(self, line: int) -> int:
        return min(line, len(self._rows) - 1)

    def place(self, row: int) -> str:
        return ""


async def view_page(screen: Screen, lay_out: LayOut, title: str, *, from_end: bool = False) -> None:
    """Show a page until the user closes it. It may be called from a dialog, which is still there afterwards."""
    closed = asyncio.Event()
    page = await asyncio.to_thread(lay_out, screen.size.columns)
    pager = _Pager(page, lay_out, title, closed.set)
    if from_end:
        pager.go_to_end()
    with screen.covered_by(pager.container):
        await closed.wait()


def run_pager(page: WrappedText, lay_out: LayOut, title: str) -> None:
    """Show a page outside the chat, until the user closes it."""
    pager = _Pager(page, lay_out, title, lambda: get_app().exit())
    application: Application[None] = Application(Layout(pager.container), full_screen=True)
    application.ttimeoutlen = 0.02
    application.run(in_thread=True)  # the caller's event loop may be running


class _Pager:
    """A header, the rows and a footer. `lay_out` makes the page again when the window's width changes."""

    def __init__(self, page: WrappedText, lay_out: LayOut, title: str, close: Callable[[], None]) -> None:
        self._page = page
        self._lay_out = lay_out
        self._title = title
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

    def go_to_end(self) -> None:
        self._top = self._target(Keys.End)

    def _press(self, event: KeyPressEvent) -> None:
        """Take a key, which closes the pager, searches or scrolls."""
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
            self._top = max(0, min(self._target(key), len(self._page) - 1))

    def _target(self, key: str) -> int:
        """The row that a key brings to the top."""
        top = self._top
        starts = self._page.starts
        last_page = max(len(self._page) - self._height, 0)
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
        """Take a key while a search is being typed."""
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
        """Go to the next row that has the searched text."""
        if not self._search:
            return
        if backwards:
            rows = range(self._top - 1, -1, -1)
            direction = "above"
        else:
            rows = range(self._top + 1, len(self._page))
            direction = "below"
        found = self._page.find(self._search, rows)
        if found is None:
            self._message = f"No more of {self._search!r} {direction}."
        else:
            self._top = found

    def _fit(self) -> int:
        """Lay the rows out again if the terminal has another width. Returns that width."""
        width = get_app().output.get_size().columns
        if width != self._page.width and len(self._page):
            line = self._page.line_at(self._top)
            self._page = self._lay_out(width)
            self._top = self._page.row_of(line)
        return width

    def _header(self) -> str:
        width = self._fit()
        place = one_line(self._page.place(self._top), max(2, width // 3))
        room = max(2, width - len(place) - 4)
        return f" {one_line(self._title, room):{room}}  {place}"

    def _body(self) -> ANSI:
        self._fit()
        rows = self._page.draw(self._top, self._height)
        if self._search:
            for row in rows:
                row.highlight_words([self._search], "reverse yellow", case_sensitive=False)
        drawn = io.StringIO()
        Console(file=drawn, force_terminal=True).print(Text("\n").join(rows), soft_wrap=True, end="")
        return ANSI(drawn.getvalue())

    def _footer(self) -> StyleAndTextTuples:
        if self._typing is not None:
            return [("", f"/{self._typing}")]
        seen = min(1, (self._top + self._height) / max(1, len(self._page)))
        return [("dim", f" {int(seen * 100):>3}%  {self._message or self._hint()}")]

    def _hint(self) -> str:
        hints = ["↑↓ Space b scroll"]
        if len(self._page.starts) > 1:
            hints.append(f"←→ {self._page.section_name}")
        hints.append("n N match" if self._search else "/ search")
        return " · ".join([*hints, "q closes"])
