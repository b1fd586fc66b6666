"""Keeps a standard stream that is closed, or a stderr that is full, from changing what the command does."""

import io
import os
import sys
from typing import Any


def mend_streams() -> None:
    """Call this before any file is opened."""
    if sys.stderr is not None:
        file = io.BufferedWriter(_ForgivingFile(2, "w", closefd=False))
        sys.stderr = io.TextIOWrapper(file, sys.stderr.encoding, "backslashreplace", line_buffering=True)
    _fill_closed_streams()


def _fill_closed_streams() -> None:
    """If stdin, stdout or stderr is closed, the next file to be opened would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


class _ForgivingFile(io.FileIO):
    """Drops what it cannot write. A remark that is lost must not stop a run, or change its exit code."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)
