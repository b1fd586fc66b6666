"""`!COMMAND`: gives the real terminal to a command of the user's own, until it ends."""

import asyncio
import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from prompt_toolkit.application.application import attach_winch_signal_handler

from pi_agent.core.errors import AgentError
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.view import View
from pi_agent.sandbox.pseudo_terminal import INTERRUPTED, PseudoTerminal

_LEAVE_FULL_SCREEN = b"\x1b[?1049l"


async def run_shell_command(agent: InterfaceAgent, view: View, line: str) -> None:
    """Run `!COMMAND`, or `!!COMMAND`, which the model is not told of. A run goes on meanwhile."""
    command = line.removeprefix("!").removeprefix("!").strip()
    if not command:
        raise AgentError("Put a command after the !, such as !git status.")
    view.transcript.echo(line)
    code = await agent.shell(command, partial(_attached, view.screen), share=not line.startswith("!!"))
    if code in INTERRUPTED:
        view.transcript.note("Interrupted.", "■", "yellow")
    elif code < 0:
        view.transcript.error(f"Ended by a signal: {signal.strsignal(-code)}.")
    elif code:
        view.transcript.error(f"Exit code {code}.")


@asynccontextmanager
async def _attached(screen: Screen, terminal: PseudoTerminal) -> AsyncIterator[None]:
    """Pass the keys, the output and the window's size between the real terminal and the command's."""

    def follow_size() -> None:
        terminal.resize(*screen.size)

    async with screen.handed_over():
        follow_size()
        with _output_shown(terminal), _keys_passed(terminal), attach_winch_signal_handler(follow_size):
            yield
    # What was typed ahead is left unsent, as it may have been meant for the command.
    typed_ahead = terminal.take_unread_keys().decode(errors="replace").strip()
    if typed_ahead:
        screen.editor.paste(typed_ahead)


@contextmanager
def _keys_passed(terminal: PseudoTerminal) -> Iterator[None]:
    """Every key goes to the command, Ctrl-C too. `Screen.handed_over` puts the terminal's mode back."""
    loop = asyncio.get_running_loop()
    stdin = sys.stdin.fileno()

    def pass_keys() -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(stdin, 4096)
        if keys:
            terminal.type(keys)
        else:  # the terminal has hung up
            loop.remove_reader(stdin)

    termios.tcsetattr(terminal.device, termios.TCSANOW, termios.tcgetattr(stdin))
    tty.setraw(stdin, termios.TCSANOW)
    loop.add_reader(stdin, pass_keys)
    try:
        yield
    finally:
        loop.remove_reader(stdin)


@contextmanager
def _output_shown(terminal: PseudoTerminal) -> Iterator[None]:
    """However the command ends, the editor comes back on the usual screen, and on a line of its own."""

    def show(data: bytes) -> None:
        with suppress(OSError):  # the terminal has hung up
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    terminal.on_output = show
    try:
        yield
    finally:
        terminal.drain()
        if terminal.is_full_screen:
            show(_LEAVE_FULL_SCREEN)
        if terminal.is_in_mid_line:
            show(b"\r\n")
        terminal.on_output = lambda _: None
