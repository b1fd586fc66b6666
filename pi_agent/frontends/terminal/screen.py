"""The live area at the foot of the terminal. Whatever is finished is written above it, into the scrollback."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from prompt_toolkit.application import Application, in_terminal, run_in_terminal
from prompt_toolkit.cursor_shapes import ModalCursorShapeConfig, SimpleCursorShapeConfig
from prompt_toolkit.data_structures import Size
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding.vi_state import InputMode
from prompt_toolkit.layout import Container, DynamicContainer, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from pi_agent.frontends.terminal.editor import Editor, text_window

_FRAME_SECONDS = 1 / 30
_BEGIN_FRAME = "\x1b[?2026h"  # a terminal that knows these two shows no half-drawn frame
_END_FRAME = "\x1b[?2026l"
_SAVE_TITLE = "\x1b[22;2t"
_RESTORE_TITLE = "\x1b[23;2t"
_WITHOUT_A_WINDOW = ("linux", "dumb", "eterm-color")  # these would print a title or a notification as text


class _Output(Vt100_Output):
    """Sends each frame in one write, so that erasing and redrawing does not flicker."""

    in_frame = False
    _title = ""  # ours, for as long as the terminal shows it

    def set_title(self, title: str) -> None:
        """Show a title. An empty one brings back what the terminal had before."""
        if title == self._title:
            return
        if not self._title:
            self.write_raw(_SAVE_TITLE)
        self.write_raw(f"\x1b]2;{title}\x1b\\")  # a terminal that cannot restore a title is left with none
        if not title:
            self.write_raw(_RESTORE_TITLE)
        self._title = title

    def flush(self) -> None:
        if not self.in_frame:
            with suppress(OSError):  # the terminal has hung up, and the session must still close
                super().flush()

    def erase_down(self) -> None:
        """Erase this row, then the rest from its second column. tmux keeps what is erased from the top left corner."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\x1b[D")

    def disable_bracketed_paste(self) -> None:
        if not self.in_frame:  # or a paste that fell within the frame would be sent line by line
            super().disable_bracketed_paste()


class Screen:
    """Draws the editor, or a dialog in its place. It is also a text file, for rich to print to.

    Attributes:
        live: Gives the text above the editor, with its colour codes.
        before_frame: Is called before each frame is drawn.
        title: The window's title, from the next frame on. It must be printable.
        has_window: Whether the terminal can have a title and show notifications.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        self.editor = Editor(suspend=lambda: run_in_terminal(self._suspend))
        self.before_frame: Callable[[], None] = lambda: None
        self.title = ""
        self.has_window = os.environ.get("TERM") not in _WITHOUT_A_WINDOW
        self.live: Callable[[], str] = lambda: ""
        self.dialog: Container | None = None
        self.cover: Container | None = None
        self._editing_mode = EditingMode.EMACS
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
        """Draw and read keys until cancelled, and leave the terminal as it was found."""
        try:
            with suppress(EOFError):
                await self.app.run_async(set_exception_handler=False, handle_sigint=False)
        finally:
            self._output.in_frame = False
            self._output.disable_bracketed_paste()
            self._output.set_title("")
            self.flush()

    def write(self, text: str) -> int:
        if text:  # rich writes nothing, and flushes, each time that it has drawn the live area
            self._finished.append(text)
        return len(text)

    def flush(self) -> None:
        """Have what was written appear above the editor."""
        if not self.app.is_running:
            self._write_finished()
            self._output.flush()
        elif self._finished:
            self.refresh()

    def refresh(self) -> None:
        """Draw soon. However many deltas arrive until then, they cost one frame."""
        if not self._next_frame:
            self._next_frame = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self.app.invalidate)

    def alert(self, sequence: str) -> None:
        """Send the terminal something that draws nothing, such as the bell, without waiting for a frame."""
        self._output.write_raw(sequence)
        self._output.flush()

    def use_editing_mode(self, mode: EditingMode) -> None:
        """Choose the editor's keys. With vi's, the cursor's shape shows the mode."""
        self._editing_mode = mode
        self.app.cursor = ModalCursorShapeConfig() if mode == EditingMode.VI else SimpleCursorShapeConfig()
        self._output.reset_cursor_shape()
        self.app.vi_state.input_mode = InputMode.INSERT
        self._refocus()

    def show_dialog(self, dialog: Container | None) -> None:
        """Put a dialog in the editor's place. None brings the editor back."""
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

    @asynccontextmanager
    async def handed_over(self) -> AsyncIterator[None]:
        """Leave the terminal to another program. Meanwhile nothing is drawn or read, and questions wait."""
        while self.cover or self.dialog:
            await asyncio.sleep(_FRAME_SECONDS)
        async with in_terminal():
            self._write_finished()
            with self.covered_by(Window()):
                self._output.flush()
                yield

    def _set_cover(self, cover: Container | None) -> None:
        self.cover = cover
        if self.app.is_running:
            self.app.renderer.erase()  # which also leaves the terminal's alternate screen
        self.app.renderer.full_screen = cover is not None
        self._refocus()

    def _refocus(self) -> None:
        # In a picker, letters must search, whichever of vi's modes the editor was left in.
        self.app.editing_mode = EditingMode.EMACS if self.cover or self.dialog else self._editing_mode
        self.app.layout.focus(self.cover or self.dialog or self.editor.buffer)
        self.app.layout.update_parents_relations()
        self.app.invalidate()

    def _suspend(self) -> None:
        """Stop, as Ctrl-Z stops any job. The first frame afterwards sets the title again."""
        self._output.set_title("")
        self._output.flush()
        os.kill(0, signal.SIGTSTP)

    def _begin_frame(self, _: object) -> None:
        """Open a frame, and write what is finished where the last frame stood, so that it scrolls up."""
        self._next_frame = None
        self._output.in_frame = True
        self._output.write_raw(_BEGIN_FRAME)
        self.before_frame()
        if self.has_window:
            self._output.set_title(self.title)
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
    """A terminal that reports no size is taken to be 80 by 24."""
    columns = 0
    rows = 0
    with suppress(OSError):
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    return Size(rows or 24, columns or 80)
