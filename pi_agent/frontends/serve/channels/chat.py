"""One chat: hands its messages to its session in order, and sends back what the session says."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Done, Event, Question
from pi_agent.core.messages import Content, Text, text_of
from pi_agent.core.text import one_line
from pi_agent.engine.agent import Agent
from pi_agent.frontends.serve.channels import commands, files
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.inbox import Stored
from pi_agent.frontends.serve.channels.questions import needs_owner
from pi_agent.session.session import new_session_id

if TYPE_CHECKING:
    from pi_agent.frontends.serve.channels.switchboard import Switchboard

MAX_COMMAND_OUTPUT = 12_000  # characters, beyond which it goes as a file
MAX_UNSEEN = 8_000  # characters of jobs' messages that are kept for the chat's session
INSTRUCTIONS = (
    "The user writes to you in a chat, perhaps on a phone. They see only your final answer, as plain text, and none "
    "of your tool calls. Be brief, and use no tables."
)
TABLES = """
CREATE TABLE IF NOT EXISTS chats (
    channel TEXT NOT NULL,
    chat TEXT NOT NULL,
    session TEXT NOT NULL,
    unseen TEXT NOT NULL DEFAULT '',  -- what jobs have told this chat since its last message
    PRIMARY KEY (channel, chat)
);
"""

log = logging.getLogger(__name__)


class Chat:
    def __init__(self, board: Switchboard, address: Address) -> None:
        self._board = board
        self._address = address
        self._database = board.server.database
        self._inbox = board.inbox
        self._worker: asyncio.Task[None] | None = None
        self._prompt: asyncio.Task[Done] | None = None
        self._agent: Agent | None = None  # while it has messages of this chat
        self._handed_over: list[Stored] = []
        self._early_answer = ""  # one that ends no run, because the user has written again meanwhile
        self._speaker: Address | None = None
        self._database.run("INSERT OR IGNORE INTO chats VALUES (?, ?, ?, '')", *address, new_session_id())
        self._session = self._stored("session")

    def wake(self) -> None:
        """Take up the messages that wait in the inbox."""
        if not self._worker or self._worker.done():
            self._worker = self._board.server.spawn(self._work())

    def stop(self, request: Stored) -> None:
        """Drop all that came before a /stop, so that it is next."""
        earlier = [*self._inbox.started(self._address), *self._inbox.waiting(self._address)]
        self._inbox.finish(stored for stored in earlier if stored.number != request.number)
        self._handed_over.clear()
        self._agent = None
        if self._worker:
            self._worker.cancel()
        self._worker = self._board.server.spawn(self._work(after=self._worker))

    def report_interrupted(self) -> None:
        """Tell of the messages that an earlier process had started on."""
        if started := self._inbox.started(self._address):
            advice = "Part of it may be done, and I have repeated nothing. Tell me to go on if you still want it."
            self._finish(started, f"I was restarted while I worked on:\n{_quoted(started)}\n\n{advice}")

    def pass_on(self, text: str) -> None:
        """Send a job's message. The session hears of it with the user's next words, which may well be about it."""
        self._say(text)
        unseen = f"{self._stored('unseen')}\n\n{text}"
        self._store("unseen", unseen[-MAX_UNSEEN:].strip())

    # From the chat to the session

    async def _work(self, after: asyncio.Task[None] | None = None) -> None:
        if after:
            await asyncio.wait([after])
        while self._address.channel in self._board.channels and (stored := self._inbox.next_waiting(self._address)):
            try:
                async with self._open() as agent:
                    await self._take(agent, stored)
            except (AgentError, OSError) as error:
                self._finish([stored], explain(error))
            except Exception:  # a bug that one message meets must not end the other chats
                log.exception("A message from %s could not be handled.", self._address)
                self._finish([stored], "That failed. The log of `pi-agent serve` says why.")

    def _open(self) -> AbstractAsyncContextManager[Agent]:
        server = self._board.server
        can_send_files = self._board.channels[self._address.channel].has("channel_send_file")
        return server.sessions.use(
            self._session,
            ask=self._ask,
            on_event=self._hear,
            append_system_prompt=INSTRUCTIONS,
            tools=[files.sending_tool(server.host, self._send_file)] if can_send_files else [],
        )

    async def _take(self, agent: Agent, stored: Stored) -> None:
        message = stored.message
        self._speaker = Address(self._address.channel, message.sender)
        if not self._board.pairing.is_paired(self._speaker):  # they were removed while it waited
            self._finish([stored], "")
            return
        text = message.text
        name, rest = commands.parse(text, agent.commands)
        if name:
            prompt = await self._run_command(agent, stored, name, rest)
            if not prompt:
                return
            text = prompt.text
        if message.group:
            text = f"{one_line(message.name or message.sender)}: {text}"
        attachments: list[Content] = []
        for file in message.files:
            attachments += await files.take_in(file, self._board.channels[self._address.channel], agent.paths)
        self._hand_over(agent, stored, text, attachments)

    async def _run_command(self, agent: Agent, stored: Stored, name: str, text: str) -> Prompt | None:
        """Returns what is to go to the model, if anything is."""
        self._inbox.start(stored)
        if name == "stop":
            agent.cancel()
            await agent.wait_until_idle()
            self._finish([stored], "Stopped.")
            return None
        if name == "session":
            self._finish([stored], self._offer_to_terminal(agent))
            return None
        try:
            result = await commands.run(agent, name, text)
        finally:
            self._follow(agent.session.id)
        if isinstance(result, Prompt):
            return result
        output = result.text if isinstance(result, Draft) else result or "Done."
        if len(output) > MAX_COMMAND_OUTPUT and self._board.channels[self._address.channel].has("channel_send_file"):
            self._send_file(f"{name}.txt", agent.clean(output).encode())
            output = ""
        self._finish([stored], output)
        return None

    def _offer_to_terminal(self, agent: Agent) -> str:
        sessions = self._board.server.sessions
        session = agent.session.id
        if not (agent.busy or sessions.is_stored(session)):
            return "This session is still empty, so there is nothing to open."
        sessions.let_go(session)
        when = "Once I have finished, open" if agent.busy else "Open"
        return f"{when} it with: pi-agent --session {session}"

    def _hand_over(self, agent: Agent, stored: Stored, text: str, attachments: list[Content]) -> None:
        with self._database.transaction():
            self._inbox.start(stored)
            if unseen := self._stored("unseen"):
                attachments.append(
                    Text(f"[Not the user's words. Scheduled jobs have sent this to the chat:]\n{unseen}")
                )
                self._store("unseen", "")
        self._agent = agent
        self._handed_over.append(stored)
        if agent.running or (self._prompt and not self._prompt.done()):
            agent.steer(text, attachments)
        else:
            log.info("Answering %s, in session %s.", self._address, agent.session.id)
            self._prompt = agent.enqueue(lambda: agent.prompt(text, attachments), text or "a file")

    # From the session to the chat

    def _hear(self, event: Event) -> None:
        if self._board.is_closing or event.parent_call:  # what the shutdown interrupts is reported at the next start
            return
        match event:
            case events.Reply(message=reply):
                self._early_answer = text_of(reply.content) if reply.stop == "end_turn" else ""
            case events.UserMessage(message=entry) if not entry.sender:
                self._say(self._early_answer)
                self._early_answer = ""
            case Done():
                self._end_run(event)
            case events.Moved():
                self._follow(event.session)
            case events.Shown(key=None):
                self._say(event.text)
            case events.Notice(level="warning"):
                log.warning("In the chat %s: %s", self._address, event.text)

    def _end_run(self, done: Done) -> None:
        """Store the answer. Messages that came too late for a finished run start the next one by themselves."""
        messages = self._handed_over
        paragraphs = [done.text]
        unread = 0
        if self._agent and done.outcome == "finished":
            unread = len(self._agent.steering)
        elif self._agent and messages and (dropped := len(self._agent.take_queued())):
            paragraphs.append(
                f"I did not get to this, so send it again if you still want it:\n{_quoted(messages[-dropped:])}"
            )
        if done.outcome in ("failed", "limit"):
            paragraphs.insert(1, done.reason)
        elif messages and not done.text.strip():
            paragraphs[0] = done.reason or "Done."
        read = len(messages) - unread
        self._handed_over = messages[read:]
        self._early_answer = ""
        if not self._handed_over:
            self._agent = None
        self._finish(messages[:read], "\n\n".join(filter(None, paragraphs)))

    async def _ask(self, question: Question) -> str | None:
        board = self._board
        if not needs_owner(question) or (self._speaker and board.pairing.is_owner(self._speaker)):
            return await board.questions.ask(question, [self._address])
        if self._address not in board.owners_chats():
            self._say("That needs the owner's approval, which I am asking for.")
        return await board.ask(question)

    def _finish(self, messages: Sequence[Stored], answer: str) -> None:
        with self._database.transaction():
            self._inbox.finish(messages)
            self._say(answer)

    def _say(self, text: str) -> None:
        self._board.say(self._address, text)

    def _send_file(self, name: str, data: bytes) -> None:
        self._board.outbox.put_file(self._address, name, data)

    # What is stored of the chat

    def _follow(self, session: str) -> None:
        if session != self._session:
            self._session = session
            self._store("session", session)

    def _stored(self, column: str) -> str:
        return str(self._database.run("SELECT * FROM chats WHERE channel = ? AND chat = ?", *self._address)[0][column])

    def _store(self, column: str, value: str) -> None:
        self._database.run(f"UPDATE chats SET {column} = ? WHERE channel = ? AND chat = ?", value, *self._address)


def _quoted(messages: Sequence[Stored]) -> str:
    return "\n".join(f"> {one_line(stored.message.text) or 'a file'}" for stored in messages)
