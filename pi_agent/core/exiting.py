"""Ends the command without taking each module apart, which is most of the time that Python needs to exit."""

import atexit
import os
import sys
from contextlib import suppress


class QuickExit:
    """Make it before anything else registers with `atexit`, so that it runs last, once all threads have ended.

    Attributes:
        code: The exit code. While there is none, as after a crash, Python exits in its own way.
    """

    is_safe = True  # not once a stranger's code is here, which may count on Python to flush and close its files

    def __init__(self) -> None:
        self.code: int | None = None
        if not atexit._ncallbacks():  # earlier ones, such as coverage's, would come after it and never run
            atexit.register(self._exit)

    def _exit(self) -> None:
        if self.code is not None and self.is_safe:
            with suppress(OSError, ValueError):  # Python will try again, and report it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(self.code)
