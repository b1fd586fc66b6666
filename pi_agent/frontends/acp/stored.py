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
    """One page of the sessions, newest first: those of the project that holds `cwd`, or all of them."""
    found = sorted(catalog.list_sessions(Paths.find(cwd), everywhere=not cwd), key=_sort_key, reverse=True)
    if cursor:
        last_shown = _parse_cursor(cursor)
        found = [summary for summary in found if _sort_key(summary) < last_shown]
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
    """Read a session or, if a skill moved on from it, the newest that followed. The editor knows only the first id."""
    stored = Session.read(catalog.find_session(paths, session_id))
    if stored.successor:
        with suppress(AgentError):  # it got no prompt, or was deleted
            return read_latest(paths, stored.successor)
    return stored


def title_of(session: Session) -> str:
    """A session's name, or else the start of its first prompt."""
    first_prompt = next(filter(None, map(typed_text, session.entries.values())), "")
    return session.name or one_line(first_prompt, TITLE_LENGTH)


def rename(session_id: str, title: str) -> None:
    path = _file_of(session_id)
    if not path:
        raise RequestError(NOT_FOUND, f"No session has the id {session_id!r}.")
    with closing(Session.open(path)) as session:
        session.append(Name(title))


def delete(session_id: str) -> None:
    """Delete a session. It is no error if it is gone already."""
    path = _file_of(session_id)
    if path:
        catalog.delete_session(Paths.find(), path)


def _file_of(session_id: str) -> Path | None:
    """Find a session's file by its whole id. A prefix, a name or a path could lead to one that was never meant."""
    everything = catalog.list_sessions(Paths.find(), everywhere=True)
    files = [summary.path for summary in everything if summary.id == session_id]
    if len(files) > 1:
        raise AgentError(f"Several files hold the session {session_id}, so nothing was changed: {', '.join(files)}")
    return Path(files[0]) if files else None


def _sort_key(summary: catalog.Summary) -> tuple[float, str]:
    """A session's place in the list. A cursor holds this, not a count, so a deletion between pages skips nothing."""
    return summary.modified, summary.id


def _parse_cursor(cursor: str) -> tuple[float, str]:
    match = re.fullmatch(r"(-?\d+\.\d+):(.+)", cursor)
    if not match:
        raise RequestError(INVALID, f"{cursor!r} is not a cursor from an earlier list.")
    return float(match[1]), match[2]
