"""Looks for a process by its command line."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def is_running(command):
    """Whether a process has exactly this command line. On Linux that needs no `ps`, which small systems lack."""
    if sys.platform != "linux":
        return command in subprocess.check_output(["ps", "-e", "-o", "args"], text=True).splitlines()
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # it has ended meanwhile
            if file.read_bytes().split(b"\0")[:-1] == command.encode().split():
                return True
    return False
