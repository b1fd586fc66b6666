"""The stored side of incoming messages: how far each channel has been read, and how far each message has come.

A message is `waiting`, then `started` just before anything acts on it, and `done` in the transaction that stores its
answer. So after a crash a waiting one is safe to start, and a started one is reported, never repeated.
"""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pi_agent.api.channels import ChatMessage
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.database import Database

REMEMBERED_SECONDS = 7 * 24 * 3_600  # for which a message that is delivered again is recognised

_TABLES = """
CREATE TABLE IF NOT EXISTS inbox (
    number INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    chat TEXT NOT NULL,
    id TEXT NOT NULL,
    time REAL NOT NULL,
    state TEXT NOT NULL,
    message BLOB,  -- until it is done
    UNIQUE (channel, chat, id)
);
CREATE INDEX IF NOT EXISTS open_messages ON inbox (channel, chat) WHERE state != 'done';
CREATE INDEX IF NOT EXISTS messages_by_time ON inbox (time);
CREATE TABLE IF NOT EXISTS cursors (channel TEXT PRIMARY KEY, cursor TEXT NOT NULL);
"""


class StoredMessage(NamedTuple):
    """A message in the inbox. Numbers rise in the order of arrival."""

    number: int
    message: ChatMessage


class ChatInbox:
    """The messages of all chats, and each channel's cursor, which says how far it has been read."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self._database = database
        self._about_to_start: set[int] = set()

    def cursor(self, channel: str) -> str:
        row = self._database.first("SELECT cursor FROM cursors WHERE channel = ?", channel)
        return str(row["cursor"]) if row else ""

    def move_cursor(self, channel: str, cursor: str) -> None:
        """Store how far a channel has been read, and forget the messages that are too old to come again."""
        self._database.run("INSERT OR REPLACE INTO cursors VALUES (?, ?)", channel, cursor)
        self._database.run("DELETE FROM inbox WHERE time < ? AND state = 'done'", time.time() - REMEMBERED_SECONDS)

    def add(self, chat: Address, message: ChatMessage) -> StoredMessage | None:
        """Store a message as waiting. Returns None if it has come before."""
        row = self._database.first(
            "INSERT OR IGNORE INTO inbox VALUES (NULL, ?, ?, ?, ?, 'waiting', ?) RETURNING number",
            *chat,
            message.id,
            time.time(),
            msgspec.json.encode(message),
        )
        return StoredMessage(row["number"], message) if row else None

    def unfinished_chats(self) -> list[Address]:
        rows = self._database.run("SELECT DISTINCT channel, chat FROM inbox WHERE state != 'done'")
        return [Address(*row) for row in rows]

    def next_waiting(self, chat: Address) -> StoredMessage | None:
        return next(iter(self._select(chat, "waiting", limit=1)), None)

    def waiting(self, chat: Address) -> list[StoredMessage]:
        return self._select(chat, "waiting")

    def started(self, chat: Address) -> list[StoredMessage]:
        return self._select(chat, "started")

    async def start(self, stored: StoredMessage) -> None:
        """Mark a message as started, on disk. Chats that do so at one instant share one wait for the disk."""
        self._about_to_start.add(stored.number)
        try:
            await asyncio.sleep(0)  # the other chats that are ready add theirs
            if stored.number in self._about_to_start:
                self._start_all()
        finally:
            self._about_to_start.discard(stored.number)

    def finish(self, messages: Iterable[StoredMessage]) -> None:
        for stored in messages:
            self._database.run("UPDATE inbox SET state = 'done', message = NULL WHERE number = ?", stored.number)

    def _start_all(self) -> None:
        """Save the marks of all chats. If that fails they stay unsaved, so the next chat tries for itself."""
        with self._database.transaction():
            for number in self._about_to_start:
                self._database.run("UPDATE inbox SET state = 'started' WHERE number = ? AND state = 'waiting'", number)
        self._about_to_start.clear()

    def _select(self, chat: Address, state: str, limit: int = -1) -> list[StoredMessage]:
        rows = self._database.run(
            """SELECT number, message FROM inbox INDEXED BY open_messages
            WHERE channel = ? AND chat = ? AND state != 'done' AND state = ? ORDER BY number LIMIT ?""",
            *chat,
            state,
            limit,
        )
        return [StoredMessage(row["number"], msgspec.json.decode(row["message"], type=ChatMessage)) for row in rows]
