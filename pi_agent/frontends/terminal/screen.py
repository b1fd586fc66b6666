"""The live area at the foot of the terminal. Whatever is finished is written above it, into the scrollback."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.layout import Container, DynamicContainer, HSplit, Layout, VerticalAlign
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from pi_agent.frontends.terminal.editor import Editor, text_window

_FRAME_SECONDS = 1 / 30
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # a terminal that knows these shows no half-drawn frame


class _Output(Vt100_Output):
    """Sends each frame in one write, so that erasing and redrawing does not flicker."""

    in_frame = False

    def flush(self) -> None:
        if not self.in_frame:
            with suppress(OSError):  # the terminal has hung up, and the session must still close
                super().flush()

    def erase_down(self) -> None:
        """From the second column, since tmux keeps in its history whatever is erased from the top left corner."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\x1b[D")

    def disable_bracketed_paste(self) -> None:
        if not self.in_frame:  # or a paste that fell within the frame would be sent line by line
            super().disable_bracketed_paste()


class Screen:
    """Also a text file, for rich to print to. `live` gives the text above the editor, with its colour codes."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.editor = Editor()
        self.live: Callable[[], str] = lambda: ""
        self.dialog: Container | None = None
        self.cover: Container | None = None
        self._finished: list[str] = []
        self._next_frame: asyncio.TimerHandle | None = None
        self._output = _Output(sys.stdout, _terminal_size, os.environ.get("TERM"), enable_cpr=False)
        below = DynamicContainer(lambda: self.dialog or self.editor.container)
        foot = HSplit([text_window(lambda: ANSI(self.live())), below], align=VerticalAlign.TOP)
        root = DynamicContainer(lambda: self.cover or foot)
        self.app: Application[None] = Application(
            Layout(root, self.editor.buffer),
            output=self._output,
            color_depth=ColorDepth.from_env() or ColorDepth.ANSI_COLORS_ONLY,
            include_default_pygments_style=False,
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=self._begin_frame,
            after_render=self._end_frame,
        )
        self.app.ttimeoutlen = 0.02  # how long a lone Esc may still turn out to begin a sequence

    @property
    def size(self) -> Size:
        return self._output.get_size()

    async def run(self) -> None:
        try:
            with suppress(EOFError):
                await self.app.run_async(set_exception_handler=False, handle_sigint=False)
        finally:
            self._output.in_frame = False
            self._output.disable_bracketed_paste()
            self.flush()

    def write(self, text: str) -> int:
        self._finished.append(text)
        return len(text)

    def flush(self) -> None:
        if self.app.is_running:
            self.refresh()
        else:
            self._write_finished()
            self._output.flush()

    def refresh(self) -> None:
        """Draw soon. However many deltas arrive until then, they cost one frame."""
        self._next_frame = self._next_frame or asyncio.get_running_loop().call_later(
            _FRAME_SECONDS, self.app.invalidate
        )

    def show_dialog(self, dialog: Container | None) -> None:
        """It takes the editor's place, until None is shown."""
        self.dialog = dialog
        self._refocus()

    @contextmanager
    def covered_by(self, cover: Container) -> Iterator[None]:
        """Give the whole screen to `cover`. What is finished meanwhile is written when it has gone."""
        self._set_cover(cover)
        try:
            yield
        finally:
            self._set_cover(None)

    def _set_cover(self, cover: Container | None) -> None:
        self.cover = cover
        if self.app.is_running:
            self.app.renderer.erase()  # which also leaves the terminal's alternate screen
        self.app.renderer.full_screen = cover is not None
        self._refocus()

    def _refocus(self) -> None:
        self.app.layout.focus(self.cover or self.dialog or self.editor.buffer)
        self.app.layout.update_parents_relations()
        self.app.invalidate()

    def _begin_frame(self, _: object) -> None:
        self._next_frame = None
        self._output.in_frame = True
        self._output.write_raw(_BEGIN_FRAME)
        if self._finished and not self.cover:
            self.app.renderer.erase()
            self._write_finished()

    def _end_frame(self, _: object) -> None:
        self._output.write_raw(_END_FRAME)
        self._output.in_frame = False
        self._output.flush()

    def _write_finished(self) -> None:
        self._output.write_raw("".join(self._finished))
        self._finished.clear()


def _terminal_size() -> Size:
    columns = 0
    rows = 0
    with suppress(OSError):
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    return Size(rows or 24, columns or 80)
