"""The prompts of earlier runs: one JSON object a line, so that several agents can append at once."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_agent.core.text import printable

VERSION = 1
_BYTES_READ = 1_000_000  # from the end of the file
_LONGEST_KEPT = 50_000  # characters


class _StoredPrompt(msgspec.Struct):
    """One line of the file."""

    version: int
    text: str


def load_history(path: Path) -> list[str]:
    """The most recent prompts, oldest first. A line that is torn, or from a newer release, is passed over."""
    texts = []
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BYTES_READ))
        for data in file:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                line = msgspec.json.decode(data, type=_StoredPrompt)
                if line.version == VERSION:
                    texts.append(printable(line.text))
    return texts


def append_history(path: Path, text: str) -> None:
    """Add a prompt to the file, which only the user can read. A very long one is left out."""
    if len(text) > _LONGEST_KEPT:
        return
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with open(descriptor, "wb") as file:
        file.write(msgspec.json.encode(_StoredPrompt(VERSION, text)) + b"\n")
