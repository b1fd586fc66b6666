"""Whatever goes to a chat is stored first, and stays stored until its channel has sent it."""

import asyncio
import json
import logging
import os
import sqlite3
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from pi_agent.core.errors import AgentError
from pi_agent.core.text import printable
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.channel import Channel, Retries
from pi_agent.frontends.serve.channels.splitting import split
from pi_agent.frontends.serve.database import Database

LAST_SEND_SECONDS = 3.0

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

log = logging.getLogger(__name__)


class Outbox:
    """Stores messages, also inside a transaction. `on_put` hears of each, and must not send it before it returns."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self.on_put: Callable[[Address], None] = lambda _: None
        self._database = database

    def put(self, chat: Address, text: str, buttons: Mapping[str, str] | None = None) -> None:
        self._insert(chat, printable(text), buttons or {}, None)

    def put_file(self, chat: Address, name: str, data: bytes) -> None:
        self._insert(chat, name, {}, data)

    def chats(self) -> list[Address]:
        return [Address(*row) for row in self._database.run("SELECT DISTINCT channel, chat FROM outbox")]

    def oldest(self, chat: Address) -> sqlite3.Row | None:
        return self._database.first(
            "SELECT * FROM outbox WHERE channel = ? AND chat = ? ORDER BY number LIMIT 1", *chat
        )

    def note_progress(self, number: int, parts_sent: int) -> None:
        self._database.run("UPDATE outbox SET parts_sent = ? WHERE number = ?", parts_sent, number)

    def remove(self, number: int) -> None:
        self._database.run("DELETE FROM outbox WHERE number = ?", number)

    def _insert(self, chat: Address, text: str, buttons: Mapping[str, str], file: bytes | None) -> None:
        self._database.run(
            "INSERT INTO outbox (channel, chat, id, text, buttons, file) VALUES (?, ?, ?, ?, ?, ?)",
            *chat,
            os.urandom(8).hex(),
            text,
            json.dumps(buttons),
            file,
        )
        self.on_put(chat)


class Courier:
    """Empties the outbox: each chat in order, and no chat waiting for another."""

    def __init__(
        self, outbox: Outbox, channels: Mapping[str, Channel], spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self._outbox = outbox
        self._channels = channels
        self._spawn = spawn
        self._under_way: set[Address] = set()

    def deliver(self, chat: Address) -> None:
        if chat not in self._under_way:
            self._under_way.add(chat)
            self._spawn(self._send_all(chat))

    def deliver_all(self) -> None:
        for chat in self._outbox.chats():
            self.deliver(chat)

    async def _send_all(self, chat: Address) -> None:
        retries = Retries(f"Sending to {chat}")
        try:
            while chat.channel in self._channels and (item := self._outbox.oldest(chat)):
                attempt = asyncio.create_task(self._attempt(self._channels[chat.channel], item, retries))
                try:
                    await asyncio.sleep(await asyncio.shield(attempt))
                except asyncio.CancelledError:  # a send that is cut off would be repeated at the next start
                    await asyncio.wait([attempt], timeout=LAST_SEND_SECONDS)
                    attempt.cancel()
                    raise
        finally:
            self._under_way.remove(chat)

    async def _attempt(self, channel: Channel, item: sqlite3.Row, retries: Retries) -> float:
        """Try to send an item, and remove it unless it needs another try. Returns the seconds to wait."""
        chat = Address(channel.name, item["chat"])
        try:
            outcome = await self._send(channel, item)
        except AgentError as error:
            return retries.failed(error)
        if isinstance(outcome, float):
            return outcome
        retries.succeeded()
        self._outbox.remove(item["number"])
        if outcome:
            log.warning("A message to %s cannot be sent, and is dropped: %s", chat, outcome)
        if outcome and item["file"] is not None:
            self._outbox.put(chat, f"The file {item['text']} could not be sent. {outcome}")
        return 0

    async def _send(self, channel: Channel, item: sqlite3.Row) -> float | str | None:
        """Send what is left of one item. The result is that of `channel_send`."""
        if item["file"] is not None:
            file = {"name": item["text"], "data": item["file"]}
            return await channel.send("channel_send_file", chat=item["chat"], id=item["id"], **file)
        parts = split(item["text"], await channel.limit())
        for index in range(item["parts_sent"], len(parts)):
            is_last = index == len(parts) - 1
            part = {"text": parts[index], "buttons": json.loads(item["buttons"]) if is_last else {}}
            outcome = await channel.send("channel_send", chat=item["chat"], id=f"{item['id']}-{index}", **part)
            if outcome or is_last:
                return outcome
            self._outbox.note_progress(item["number"], index + 1)
        return None
