"""The escape sequences that ask a terminal for a desktop notification."""

import os
import subprocess
from contextlib import suppress

from pi_agent.core.text import one_line

_END = "\x1b\\"
_NAMING_VARIABLES = ("TERM", "TERM_PROGRAM", "LC_TERMINAL")  # the first and the last also pass through ssh
_LONGEST_TEXT = 150


def notification(title: str, body: str) -> str:
    """The sequence that this terminal reads. Inside tmux this blocks, to ask which terminal is attached."""
    title = _as_field(title)
    body = _as_field(body)
    if not os.environ.get("TMUX"):
        return "".join(_sequences(_named_by_environment(), title, body))
    sequences = _sequences(_named_by_tmux() or _named_by_environment(), title, body)
    return "".join(_through_tmux(sequence) for sequence in sequences)


def _sequences(terminal: str, title: str, body: str) -> list[str]:
    """Only one kind is sent, as a terminal that reads two kinds would notify twice."""
    if "kitty" in terminal:
        identifier = os.urandom(4).hex()  # joins the two parts
        return [f"\x1b]99;i={identifier}:d=0;{title}{_END}", f"\x1b]99;i={identifier}:p=body;{body}{_END}"]
    if "iterm" in terminal:
        return [f"\x1b]9;{title}: {body}{_END}"]
    return [f"\x1b]777;notify;{title};{body}{_END}"]


def _as_field(text: str) -> str:
    """Text that can neither end the sequence nor begin another of its fields."""
    return one_line(text, _LONGEST_TEXT).replace(";", ",")


def _named_by_environment() -> str:
    return " ".join(os.environ.get(name, "") for name in _NAMING_VARIABLES).lower()


def _named_by_tmux() -> str:
    """Inside tmux, the environment describes tmux itself, or the terminal in which it was first started."""
    command = ["tmux", "display-message", "-p", "#{client_termtype} #{client_termname}"]
    with suppress(OSError, subprocess.SubprocessError):
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=1)
        return os.fsdecode(result.stdout).strip().lower()
    return ""


def _through_tmux(sequence: str) -> str:
    """Wrapped so that tmux hands it on to the terminal outside."""
    return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + _END
