"""Finds the sessions of a session's sub-agents, and says how each of them went."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import User, text_of
from pi_agent.core.text import duration, one_line
from pi_agent.session.entries import Subagent, TreeEntry
from pi_agent.session.locate import SUBAGENTS
from pi_agent.session.session import Session

TASK_CHARACTERS = 200
_MOST_LEVELS = 5  # more than sub-agents can have, so that files which name each other are not followed for ever
_OUTCOMES = {"failed": "failed", "limit": "reached a limit", "interrupted": "interrupted"}


def subagent_files(home: Path, session_id: str = "*") -> Iterator[Path]:
    """The files of every project's sub-agents, or that of one."""
    for folders in ("*", "*/linked-*"):
        yield from (home / "sessions").glob(f"{folders}/{SUBAGENTS}/{session_id}.jsonl")


def read_subagent(home: Path, session_id: str) -> Session:
    """A sub-agent's own session, from whichever project has it. Raises AgentError if it is not stored."""
    if re.fullmatch("[0-9a-f]{12}", session_id):  # it comes from a file, and could be a path
        for file in subagent_files(home, session_id):
            return Session.read(file, salvage=True)
    raise AgentError(f"The transcript of the sub-agent {one_line(session_id)} is not stored.")


def subagents_of(home: Path, session: Session) -> list[Subagent]:
    """A session's sub-agents, oldest first. Where an older file names no task, it is read from theirs."""
    return [record if record.task else _with_task(home, record) for record in session.subagents.values()]


def family_of(home: Path, session: Session, level: int = 0) -> Iterator[tuple[Subagent, Session | None, int]]:
    """Each sub-agent, followed by its own: with its session, if that can be read, and its level, from 0."""
    for record in subagents_of(home, session):
        try:
            own = read_subagent(home, record.session)
        except (AgentError, OSError):
            own = None
        yield record, own, level
        if own and level < _MOST_LEVELS:
            yield from family_of(home, own, level + 1)


def own_entries(session: Session) -> list[TreeEntry]:
    """A sub-agent's entries from its task on. One that was forked has a copy of its parent's before those."""
    entries = list(session.entries.values())
    began = round(session.header.time, 3)  # as the entries' times are
    for index, entry in enumerate(entries):
        if isinstance(entry, User) and entry.time >= began:
            return entries[index:]
    return []


def task_of(session: Session) -> str:
    """The start of a sub-agent's task, on one line."""
    tasks = (text_of(entry.content) for entry in own_entries(session) if isinstance(entry, User))
    return one_line(next(tasks, ""), TASK_CHARACTERS)


def has_failed(record: Subagent) -> bool:
    return record.outcome in ("failed", "limit")


def facts_of(record: Subagent) -> str:
    """What is known of how it went, such as "failed · 12s · $0.04". That it finished goes without saying."""
    facts = []
    if record.outcome in _OUTCOMES:
        facts.append(_OUTCOMES[record.outcome])
    if record.seconds:
        facts.append(duration(record.seconds))
    if record.cost:
        facts.append(f"${record.cost:,.2f}" if record.cost >= 0.1 else f"${record.cost:.4f}")
    return " · ".join(facts)


def _with_task(home: Path, record: Subagent) -> Subagent:
    try:
        return replace(record, task=task_of(read_subagent(home, record.session)))
    except (AgentError, OSError):
        return record
