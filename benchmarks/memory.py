"""Watches a process and all its descendants, through Linux's /proc."""

import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

MOST_MB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6 / 2  # half of the machine's


class Watch(threading.Thread):
    """Finds the peak of resident memory, and ends a run that takes too much memory or time."""

    def __init__(self, pid, interval, timeout):
        super().__init__(daemon=True)
        self.pid, self.interval, self.deadline = pid, interval, time.monotonic() + timeout
        self.peak_mb, self.problem, self.done = 0.0, None, threading.Event()
        self.start()

    def run(self):
        before = {self.pid}
        while not self.done.wait(self.interval):
            now = set(family(self.pid))
            # Between fork and exec a child shows its parent's memory, so a process counts from its second sighting.
            together = sum(_megabytes(pid, "VmRSS") for pid in now & before)
            self.peak_mb, before = max(self.peak_mb, together, _megabytes(self.pid, "VmHWM")), now
            if self.peak_mb > MOST_MB or time.monotonic() > self.deadline:
                self.problem = f"stopped at {self.peak_mb:,.0f} MB" if self.peak_mb > MOST_MB else "timed out"
                with suppress(ProcessLookupError):
                    os.killpg(self.pid, signal.SIGKILL)


def proportional_mb(pid):
    """The memory of a process and its descendants now, with each shared page divided among those that share it."""
    return sum(_megabytes(member, "Pss", "smaps_rollup") for member in family(pid))


def family(pid):
    """A process and all its descendants."""
    yield pid
    with suppress(OSError):  # it may end at any moment
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from family(int(child))


def _megabytes(pid, field, file="status"):
    with suppress(OSError):
        if found := re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0.0
