"""A terminal for a command that the user runs, which keeps what the command prints as plain text."""

import asyncio
import os
import re
import signal
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

from pi_agent.core.text import printable
from pi_agent.sandbox.capture import Capture

INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)  # a command's exit codes after Ctrl-C

# Makes the terminal the command's own, so that Ctrl-C and /dev/tty reach it. What the command leaves in the background
# must not be hung up on when it ends. Python ignores two signals, which the command must not inherit.
_TAKE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_SWITCH_OF_SCREEN = re.compile(rb"\x1b\[\?(?:1049|1047|47)([hl])")
_LONGEST_CODE = 40
_UNFINISHED_CODE = re.compile(rb"(\r|\x1b(\[[?\d;]*)?)\Z")
# Colours and the terminal's own returns would hide a secret from the blanking. Of the two-byte codes, `printable`
# would leave the second byte.
_DECORATION = re.compile(rb"\x1b\[[\d;]*[mK]|\r(?=\n)|\x1b[=>78]")
_READ_BYTES = 65_536


def in_own_terminal(argv: list[str]) -> list[str]:
    """The command line that runs `argv` with its stdin as its controlling terminal."""
    return [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, *argv]


class PseudoTerminal:
    """Open one inside an event loop, and call `finish` once its command has ended.

    Attributes:
        device: The descriptor that the command gets as its stdin and its output.
        on_output: Hears all that the command prints, with its escape sequences.
        is_full_screen: Whether a program such as an editor has the screen. What it draws is not kept.
        is_in_mid_line: Whether the last line of the output has no end yet.
    """

    def __init__(self, capture: Capture) -> None:
        self._controller, self.device = os.openpty()
        self.on_output: Callable[[bytes], object] = lambda _: None
        self.is_full_screen = False
        self.is_in_mid_line = False
        self._capture: Capture | None = capture
        self._unsent = b""
        self._unfinished_code = b""
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._controller, False)
        self._loop.add_reader(self._controller, self._read)

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._controller, (rows, columns))

    def type(self, keys: bytes) -> None:
        """Pass keys to the command. Those for which it has no room yet follow later."""
        self._unsent += keys
        self._loop.add_writer(self._controller, self._send)

    def take_unread_keys(self) -> bytes:
        """What was typed, and the command has not read. Call it after the command has ended."""
        keys = b""
        with suppress(OSError, termios.error):  # on some systems the device is gone with the command
            tty.setcbreak(self.device, termios.TCSANOW)  # or a line without its Enter could not be read
            os.set_blocking(self.device, False)
            keys = os.read(self.device, _READ_BYTES)
        return keys + self._unsent

    def drain(self) -> None:
        """Read what has been printed so far. It ends even if something keeps printing."""
        for _ in range(64):
            if not self._read():
                break

    def finish(self) -> str:
        """The output, as clean text within the limits. What a process in the background prints later is dropped."""
        assert self._capture
        self._loop.remove_writer(self._controller)
        self.drain()
        output = self._capture.finish()
        self._capture = None
        os.close(self.device)
        return output

    def _send(self) -> None:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._controller, self._unsent) :]
        if not self._unsent:
            self._loop.remove_writer(self._controller)

    def _read(self) -> bool:
        """Returns whether there was anything to read."""
        try:
            data = os.read(self._controller, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # how Linux says that the last process has let go of the device
            data = b""
        if data and self._capture:
            kept = self._outside_full_screen(data)
            self._capture.add(kept)
            visible = printable(kept.decode(errors="ignore"))
            if visible:
                self.is_in_mid_line = not visible.endswith("\n")
            self.on_output(data)
        elif not data and not self._capture:
            self._loop.remove_reader(self._controller)
            os.close(self._controller)
        return bool(data)

    def _outside_full_screen(self, data: bytes) -> bytes:
        """The part of this output that stays in the terminal's scrollback, without its colours."""
        data = self._unfinished_code + data
        unfinished = _UNFINISHED_CODE.search(data, max(0, len(data) - _LONGEST_CODE))
        self._unfinished_code = unfinished[0] if unfinished else b""
        first, *rest = _SWITCH_OF_SCREEN.split(data.removesuffix(self._unfinished_code))
        kept = b"" if self.is_full_screen else first
        for switch, text in zip(rest[::2], rest[1::2], strict=True):
            self.is_full_screen = switch == b"h"
            if not self.is_full_screen:
                kept += text
        return _DECORATION.sub(b"", kept)
