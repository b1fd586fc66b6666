"""Benchmarks that print a table of their own, with a row for each piece of work and a column for each interface."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.memory import family
from benchmarks.trial import Failed

TABLES = {}


def table(function):
    """Register a function that takes a Trial, and returns the Table that it has filled."""
    TABLES[function.__name__] = function
    return function


class Table:
    def __init__(self):
        self.cells = {}  # by work and interface: the milliseconds on the clock, and those of the processor

    @contextmanager
    def timing(self, work, interface):
        processor_before = _processor_ms()
        started = time.perf_counter()
        try:
            yield
        except Failed as failure:
            raise Failed(f"{work}, {interface}: {failure}") from None
        clock = (time.perf_counter() - started) * 1000
        self.cells[work, interface] = (clock, _processor_ms() - processor_before)


def rows_of(tables):
    """The heading and the rows, as text, with the medians of several runs' tables."""
    cells = tables[0].cells
    interfaces = list(dict.fromkeys(interface for _, interface in cells))
    rows = {work: dict.fromkeys(interfaces, "") for work, _ in cells}
    for work, interface in cells:
        clock, processor = zip(*(one.cells[work, interface] for one in tables), strict=True)
        rows[work][interface] = f"{median(clock):,.0f} ({median(processor):,.0f})"
    return interfaces, {work: list(row.values()) for work, row in rows.items()}


def _processor_ms():
    """What all the processes that this one started have used so far, also those that have ended. It moves by 10 ms."""
    ticks = 0
    for pid in family(os.getpid()):
        with suppress(OSError):  # it may end at any moment
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            user, system, children_user, children_system = map(int, fields[11:15])
            ticks += children_user + children_system
            if pid != os.getpid():
                ticks += user + system
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")
