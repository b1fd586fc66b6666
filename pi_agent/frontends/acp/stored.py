"""What an editor can do with sessions that are not open: list, find, name and delete them."""

import re
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from acp import RequestError, schema

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.frontends.acp.errors import INVALID, NOT_FOUND
from pi_agent.session import catalog
from pi_agent.session.entries import Name
from pi_agent.session.session import Session
from pi_agent.session.tree import typed_text

PAGE_SIZE = 100
TITLE_LENGTH = 200


def page(cwd: str | None, cursor: str | None) -> schema.ListSessionsResponse:
    """Newest first. A session belongs to a whole project, so any folder of that project lists it."""
    found = sorted(catalog.list_sessions(Paths.find(cwd), everywhere=not cwd), key=_place, reverse=True)
    if cursor:
        last_shown = _parse_cursor(cursor)
        found = [summary for summary in found if _place(summary) < last_shown]
    shown = found[:PAGE_SIZE]
    listed = [
        schema.SessionInfo(
            session_id=summary.id,
            cwd=cwd or summary.project,
            title=summary.name or summary.prompt or None,
            updated_at=datetime.fromtimestamp(summary.modified, UTC).isoformat(),
        )
        for summary in shown
    ]
    next_cursor = f"{shown[-1].modified}:{shown[-1].id}" if len(found) > PAGE_SIZE else None
    return schema.ListSessionsResponse(sessions=listed, next_cursor=next_cursor)


def read_latest(paths: Paths, session_id: str) -> Session:
    """The editor knows only the id that it began with, though a skill may have moved on to a new session."""
    stored = Session.read(catalog.find_session(paths, session_id))
    if stored.successor:
        with suppress(AgentError):  # it got no prompt, or was deleted
            return read_latest(paths, stored.successor)
    return stored


def title_of(session: Session) -> str:
    """As the list has it: the session's name, or else the start of its first prompt."""
    first_prompt = next(filter(None, map(typed_text, session.entries.values())), "")
    return session.name or one_line(first_prompt, TITLE_LENGTH)


def rename(session_id: str, title: str) -> None:
    path = _file_of(session_id)
    if not path:
        raise RequestError(NOT_FOUND, f"No session has the id {session_id!r}.")
    with closing(Session.open(path)) as session:
        session.append(Name(title))


def delete(session_id: str) -> None:
    """One that is already gone is no error."""
    if path := _file_of(session_id):
        catalog.delete_session(Paths.find(), path)


def _file_of(session_id: str) -> Path | None:
    """Only a whole id counts. A prefix, a name or a path could lead to a session that the editor never meant."""
    everything = catalog.list_sessions(Paths.find(), everywhere=True)
    files = [summary.path for summary in everything if summary.id == session_id]
    if len(files) > 1:
        raise AgentError(f"Several files hold the session {session_id}, so nothing was changed: {', '.join(files)}")
    return Path(files[0]) if files else None


def _place(summary: catalog.Summary) -> tuple[float, str]:
    """A cursor holds this and not a count, so that a deletion between two pages skips nothing."""
    return summary.modified, summary.id


def _parse_cursor(cursor: str) -> tuple[float, str]:
    match = re.fullmatch(r"(-?\d+\.\d+):(.+)", cursor)
    if not match:
        raise RequestError(INVALID, f"{cursor!r} is not a cursor from an earlier list.")
    return float(match[1]), match[2]
