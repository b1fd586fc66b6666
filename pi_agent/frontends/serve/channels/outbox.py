"""The stored side of outgoing messages. Whatever goes to a chat stays here until its channel has sent it."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from pi_agent.core.text import printable
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.database import Database

_TABLES = """
CREATE TABLE IF NOT EXISTS outbox (
    number INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    chat TEXT NOT NULL,
    id TEXT NOT NULL,  -- lets a service recognise a send that is repeated
    text TEXT NOT NULL,  -- or the name of the file
    buttons TEXT NOT NULL,
    parts_sent INTEGER NOT NULL DEFAULT 0,
    file BLOB
);
CREATE INDEX IF NOT EXISTS outbox_by_chat ON outbox (channel, chat);
"""


class Outgoing(NamedTuple):
    """A text, or a file whose name is `text`. A long text is sent in parts, and `parts_sent` have gone already."""

    number: int
    chat: Address
    id: str
    text: str
    buttons: dict[str, str]
    parts_sent: int
    file: bytes | None


class Outbox:
    """Stores messages, also inside a transaction. The `Courier` sends them."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self._database = database

    def put(self, chat: Address, text: str, buttons: Mapping[str, str] | None = None) -> None:
        self._insert(chat, printable(text), buttons or {}, None)

    def put_file(self, chat: Address, name: str, data: bytes) -> None:
        self._insert(chat, name, {}, data)

    def chats(self) -> list[Address]:
        """Those for which something waits."""
        return [Address(*row) for row in self._database.run("SELECT DISTINCT channel, chat FROM outbox")]

    def oldest(self, chat: Address) -> Outgoing | None:
        row = self._database.first("SELECT * FROM outbox WHERE channel = ? AND chat = ? ORDER BY number LIMIT 1", *chat)
        if not row:
            return None
        buttons = json.loads(row["buttons"])
        return Outgoing(row["number"], chat, row["id"], row["text"], buttons, row["parts_sent"], row["file"])

    def note_progress(self, item: Outgoing, parts_sent: int) -> None:
        self._database.run("UPDATE outbox SET parts_sent = ? WHERE number = ?", parts_sent, item.number)

    def remove(self, item: Outgoing) -> None:
        self._database.run("DELETE FROM outbox WHERE number = ?", item.number)

    def _insert(self, chat: Address, text: str, buttons: Mapping[str, str], file: bytes | None) -> None:
        self._database.run(
            "INSERT INTO outbox (channel, chat, id, text, buttons, file) VALUES (?, ?, ?, ?, ?, ?)",
            *chat,
            os.urandom(8).hex(),
            text,
            json.dumps(buttons),
            file,
        )
