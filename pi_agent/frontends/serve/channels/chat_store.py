"""What is stored of each chat: its session, and what jobs have told it."""

from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.database import Database
from pi_agent.session.session import new_session_id

MAX_UNSEEN = 8_000  # characters of jobs' messages that are kept for the chat's session

_TABLES = """
CREATE TABLE IF NOT EXISTS chats (
    channel TEXT NOT NULL,
    chat TEXT NOT NULL,
    session TEXT NOT NULL,
    unseen TEXT NOT NULL DEFAULT '',  -- what jobs have told this chat since its last message
    PRIMARY KEY (channel, chat)
);
"""


class ChatStore:
    """One row for each chat. Call `add` for a chat before the other methods."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self._database = database

    def add(self, chat: Address) -> None:
        """Give a new chat the id of its first session. A known chat stays as it is."""
        self._database.run("INSERT OR IGNORE INTO chats VALUES (?, ?, ?, '')", *chat, new_session_id())

    def session(self, chat: Address) -> str:
        return self._get(chat, "session")

    def set_session(self, chat: Address, session: str) -> None:
        self._set(chat, "session", session)

    def add_unseen(self, chat: Address, text: str) -> None:
        """Keep a job's message, which the user has got but the chat's session has not seen."""
        unseen = f"{self._get(chat, 'unseen')}\n\n{text}"
        self._set(chat, "unseen", unseen[-MAX_UNSEEN:].strip())

    def take_unseen(self, chat: Address) -> str:
        """The jobs' messages since the last call."""
        unseen = self._get(chat, "unseen")
        if unseen:
            self._set(chat, "unseen", "")
        return unseen

    def _get(self, chat: Address, column: str) -> str:
        [row] = self._database.run(f"SELECT {column} FROM chats WHERE channel = ? AND chat = ?", *chat)
        return str(row[column])

    def _set(self, chat: Address, column: str, value: str) -> None:
        self._database.run(f"UPDATE chats SET {column} = ? WHERE channel = ? AND chat = ?", value, *chat)
