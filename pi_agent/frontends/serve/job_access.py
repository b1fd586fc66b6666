"""Reaches a project's jobs from outside the server's own thread: from a command, a terminal or a tool's call."""

from collections.abc import Iterator
from contextlib import contextmanager

from pi_agent.builtin.schedules.store import Schedule
from pi_agent.builtin.schedules.tool import ScheduleTool
from pi_agent.config.paths import Paths
from pi_agent.frontends.serve.database import Database


@contextmanager
def open_jobs(paths: Paths) -> Iterator[Schedule]:
    with Database(paths) as database:
        yield Schedule(database)


def schedule_tool(paths: Paths) -> ScheduleTool:
    return ScheduleTool(lambda: open_jobs(paths))
