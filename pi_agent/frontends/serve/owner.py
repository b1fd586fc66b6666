"""How unattended work reaches the person who owns it."""

import time
from typing import NamedTuple, Protocol

from pi_agent.core.events import Question
from pi_agent.frontends.serve.database import Database

_KEPT_NEWS = 1_000
_TABLES = """
CREATE TABLE IF NOT EXISTS news (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    text TEXT NOT NULL,
    session TEXT NOT NULL
);
"""


class News(NamedTuple):
    """A message that waits for the terminal, because no chat could take it."""

    time: float
    text: str
    session: str


class Route(Protocol):
    """A way to the owner, such as their chat."""

    def tell(self, text: str, session: str) -> bool:
        """Store a message for sending, without waiting. Returns False if there is nobody to send it to.

        It may be called inside a transaction, so that a result and its message are saved together.
        """

    async def ask(self, question: Question) -> str | None:
        """The owner's answer, or None if there is nobody to ask or no answer came in time."""


class Owner:
    """Tells and asks the owner by `route`. With none, a message waits for the terminal, and nobody is asked."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self.route: Route | None = None
        self._database = database

    def tell(self, text: str, session: str = "") -> None:
        """Send a message, or keep it as news. `session` is the id of the session that it comes from, if any."""
        if self.route and self.route.tell(text, session):
            return
        self._database.run("INSERT INTO news (time, text, session) VALUES (?, ?, ?)", time.time(), text, session)
        self._database.run("DELETE FROM news WHERE id <= last_insert_rowid() - ?", _KEPT_NEWS)

    def take_news(self) -> list[News]:
        """The messages that wait for the terminal, oldest first. They are given only once."""
        return sorted(News(*row) for row in self._database.run("DELETE FROM news RETURNING time, text, session"))

    async def ask(self, question: Question) -> str | None:
        if not self.route:
            return None
        return await self.route.ask(question)
