"""Finds the sessions, and the transcripts of sub-agents, that hold some words."""

import re
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import User
from pi_agent.core.text import one_line
from pi_agent.session.catalog import Summary, Warn, list_sessions, summarise
from pi_agent.session.locate import SUBAGENTS
from pi_agent.session.session import Session
from pi_agent.session.subagents import own_entries, subagent_files, task_of
from pi_agent.session.tree import entry_text, is_conversation, typed_text

_SAME_IN_JSON = re.compile(r"[ !#-\[\]-~]+")  # ASCII, but for the quote and the backslash


def search_sessions(paths: Paths, words: list[str], warn: Warn | None = None) -> list[Summary]:
    """Those of any project that hold every word, in any case and on any branch. The newest come first."""
    if not words:
        return []
    words = [word.lower() for word in words]
    files = [Path(summary.path) for summary in list_sessions(paths, everywhere=True, warn=warn)]
    found = []
    for file in [*files, *subagent_files(paths.home)]:
        try:
            summary = _match(file, words)
        except (AgentError, OSError) as error:
            summary = None
            if warn:
                warn(explain(error))
        if summary:
            found.append(summary)
    return sorted(found, key=lambda summary: -summary.modified)


def full_text(session: Session) -> str:
    """All that a search looks through. Of a sub-agent, that is not what it was given of its parent's conversation."""
    entries = own_entries(session) if _is_subagent(session) else list(session.entries.values())
    texts = [entry_text(entry) for entry in entries if is_conversation(entry)]
    commands = [typed_text(entry) for entry in entries if isinstance(entry, User) and entry.typed]
    return "\n".join([*texts, *commands, session.name, *session.labels.values()])


def _match(file: Path, words: list[str]) -> Summary | None:
    """The file's summary, with the text around the first word, if it holds all the words."""
    data = file.read_bytes().lower()
    if any(word.encode() not in data for word in words if _SAME_IN_JSON.fullmatch(word)):
        return None  # without the cost of parsing it
    session = Session.read(file, salvage=True)
    text = full_text(session)
    places = list(map(text.lower().find, words))
    if min(places) < 0:
        return None
    summary = summarise(str(file))
    summary.match = one_line(text[max(0, places[0] - 30) : places[0] + 200], 100)
    if _is_subagent(session):
        summary.subagent = True
        summary.prompt = task_of(session)
    return summary


def _is_subagent(session: Session) -> bool:
    return session.path is not None and session.path.parent.name == SUBAGENTS
