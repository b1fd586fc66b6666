"""Who may talk to the agent. A stranger gets a code, which only someone at the host can approve."""

import secrets
import sqlite3
import time

from pi_agent.core.errors import AgentError, suggest
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.database import Database

CODE_SECONDS = 3_600
REMINDER_SECONDS = 60  # a stranger hears from the agent at most this often
MAX_WAITING = 50  # for each channel
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # none that look alike

_TABLES = """
CREATE TABLE IF NOT EXISTS senders (
    channel TEXT NOT NULL,
    sender TEXT NOT NULL,
    name TEXT NOT NULL,
    chat TEXT NOT NULL,  -- where they can be reached alone
    owner INTEGER NOT NULL,
    PRIMARY KEY (channel, sender)
);
CREATE TABLE IF NOT EXISTS pairing_codes (
    code TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    sender TEXT NOT NULL,
    name TEXT NOT NULL,
    chat TEXT NOT NULL,
    expires REAL NOT NULL,
    told REAL NOT NULL,
    UNIQUE (channel, sender)
);
"""


def new_code(length: int) -> str:
    return "".join(secrets.choice(_LETTERS) for _ in range(length))


class Pairing:
    """The paired senders and the waiting codes. Each look reads the database, so `pi-agent pair` counts at once."""

    def __init__(self, database: Database) -> None:
        database.add_tables(_TABLES)
        self._database = database

    def is_paired(self, sender: Address) -> bool:
        return bool(self._database.first("SELECT 1 FROM senders WHERE channel = ? AND sender = ?", *sender))

    def is_owner(self, sender: Address) -> bool:
        return bool(self._database.first("SELECT 1 FROM senders WHERE channel = ? AND sender = ? AND owner", *sender))

    def paired(self) -> list[sqlite3.Row]:
        return self._database.run("SELECT * FROM senders ORDER BY rowid")

    def owners_chats(self) -> list[Address]:
        return [Address(row["channel"], row["chat"]) for row in self.paired() if row["owner"]]

    def waiting(self) -> list[sqlite3.Row]:
        return self._database.run("SELECT * FROM pairing_codes WHERE expires > ? ORDER BY expires", time.time())

    def note_private_chat(self, sender: Address, chat: str) -> None:
        """Remember where a sender can be reached alone."""
        self._database.run("UPDATE senders SET chat = ? WHERE channel = ? AND sender = ?", chat, *sender)

    def code_to_tell(self, sender: Address, name: str, chat: str) -> str | None:
        """The code to give a stranger. None if they have just been given it in this chat, or if too many wait."""
        now = time.time()
        run = self._database.run
        run("DELETE FROM pairing_codes WHERE expires <= ?", now)
        waiting = {row["sender"]: row for row in run("SELECT * FROM pairing_codes WHERE channel = ?", sender.channel)}
        known = waiting.get(sender.id)
        if known:
            if known["chat"] == chat and now - known["told"] < REMINDER_SECONDS:
                return None
            run("UPDATE pairing_codes SET chat = ?, told = ? WHERE code = ?", chat, now, known["code"])
            return str(known["code"])
        if len(waiting) >= MAX_WAITING:
            return None
        code = new_code(8)
        expires = now + CODE_SECONDS
        run("INSERT INTO pairing_codes VALUES (?, ?, ?, ?, ?, ?, ?)", code, *sender, name, chat, expires, now)
        return code

    def approve(self, code: str, *, as_owner: bool) -> sqlite3.Row:
        """Pair the sender who was given this code. While there is no owner, they become it."""
        with self._database.transaction():
            asked = self._database.first(
                "DELETE FROM pairing_codes WHERE code = ? AND expires > ? RETURNING *",
                code.strip().upper(),
                time.time(),
            )
            if not asked:
                raise AgentError(
                    f"No sender waits with the code {code} in this project. A code lasts an hour and works once: "
                    "write to the bot for a new one, and run this in the folder where `pi-agent serve` runs."
                )
            values = [asked[column] for column in ("channel", "sender", "name", "chat")]
            is_owner = as_owner or not self.owners_chats()
            return self._database.run("INSERT INTO senders VALUES (?, ?, ?, ?, ?) RETURNING *", *values, is_owner)[0]

    def remove(self, sender: str) -> Address:
        """Unpair a sender, who is named by their id, or by `CHANNEL:ID`."""
        everyone = [Address(row["channel"], row["sender"]) for row in self.paired()]
        found = [address for address in everyone if sender in (address.id, str(address))]
        if not found:
            raise AgentError(f"{sender} is not paired. {suggest(sender, list(map(str, everyone)))}")
        if len(found) > 1:
            raise AgentError(f"Say which one: {', '.join(map(str, found))}.")
        self._database.run("DELETE FROM senders WHERE channel = ? AND sender = ?", *found[0])
        return found[0]
