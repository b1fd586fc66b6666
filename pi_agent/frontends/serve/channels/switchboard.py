"""Runs the channels, decides what becomes of each message, and is the jobs' way to the owner."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pi_agent.api.channels import ChatMessage, Received
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Event, Question, SkillChanged
from pi_agent.core.text import one_line
from pi_agent.extensions.workers.proxy import SkillProxy
from pi_agent.frontends.serve.channels import commands
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.channel import Channel, Retries, channel_skills
from pi_agent.frontends.serve.channels.chat import TABLES, Chat
from pi_agent.frontends.serve.channels.inbox import Inbox
from pi_agent.frontends.serve.channels.outbox import Courier, Outbox
from pi_agent.frontends.serve.channels.pairing import Pairing
from pi_agent.frontends.serve.channels.questions import Questions
from pi_agent.frontends.serve.server import Server

LOOK_SECONDS = 1.0
MIN_EMPTY_POLL_SECONDS = 0.1  # keeps a channel that never waits from taking a whole core

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_channels(server: Server) -> AsyncIterator["Switchboard"]:
    """The part of `pi-agent serve` that answers chats."""
    board = Switchboard(server)
    server.owner.route = board
    board.start()
    try:
        yield board
    finally:
        board.close()


class Switchboard:
    """What the chats share. `channels` holds those that are running, by name."""

    def __init__(self, server: Server) -> None:
        server.database.add_tables(TABLES)
        self.server = server
        self.is_closing = False
        self.channels: dict[str, Channel] = {}
        self.pairing = Pairing(server.database)
        self.inbox = Inbox(server.database)
        self.outbox = Outbox(server.database)
        self.questions = Questions(self.say)
        self._courier = Courier(self.outbox, self.channels, server.spawn)
        self.outbox.on_put = self._courier.deliver
        self._chats: dict[Address, Chat] = {}
        self._skills: dict[str, SkillProxy | None] = {}
        self._receivers: dict[str, asyncio.Task[None]] = {}
        self._pairing_watch: asyncio.Task[None] | None = None

    def start(self) -> None:
        for address in self.inbox.unfinished_chats():
            self._chat(address).report_interrupted()
        self.server.host.listen(self._hear)
        self._follow_skills()
        self._watch_pairing()

    def close(self) -> None:
        """What is still put in the outbox waits for the next start."""
        self.is_closing = True
        self.outbox.on_put = lambda _: None
        for channel in self.channels.values():
            channel.close()

    def _hear(self, event: Event) -> None:
        if isinstance(event, SkillChanged) and not self.is_closing:
            self._follow_skills()

    def _follow_skills(self) -> None:
        """Start the channels that are new or changed, and end those that have gone."""
        before = self._skills
        self._skills = dict(channel_skills(self.server.host))
        for name in list(self.channels):
            if self._skills.get(name) is not self.channels[name].proxy:
                self.channels.pop(name).close()
                self._receivers.pop(name).cancel()
        for name, proxy in self._skills.items() - before.items():
            self._start_channel(name, proxy)
        for address in self.inbox.unfinished_chats():
            self._chat(address).wake()
        self._courier.deliver_all()
        if any(skill.status == "loading" for skill in self.server.host.skills):
            self.server.spawn(self._look_again())

    async def _look_again(self) -> None:
        """A skill that is loaded in the background goes live unannounced."""
        await asyncio.sleep(LOOK_SECONDS)
        self._follow_skills()

    def say(self, chat: Address, text: str, buttons: dict[str, str] | None = None) -> None:
        if text.strip():
            self.outbox.put(chat, self.server.host.clean(text), buttons)

    # The way to the owner

    def owners_chats(self) -> list[Address]:
        return [chat for chat in self.pairing.owners_chats() if chat.channel in self.channels]

    def tell(self, text: str, session: str) -> bool:
        chats = self.owners_chats()
        for address in chats:
            self._chat(address).pass_on(text)
        return bool(chats)

    async def ask(self, question: Question) -> str | None:
        return await self.questions.ask(question, self.owners_chats())

    # Incoming messages

    def _start_channel(self, name: str, proxy: SkillProxy | None) -> None:
        if not proxy:
            own = self.server.paths.home / "skills"
            log.warning("The channel %s is off: it must be among your own skills, in %s.", name, own)
            return
        try:
            self.channels[name] = Channel(name, proxy, self.server.host)
        except AgentError as error:
            log.warning("The channel %s is off: %s", name, error)
            return
        self._receivers[name] = self.server.spawn(self._receive(self.channels[name]))
        log.info("Listening on the channel %s.", name)

    async def _receive(self, channel: Channel) -> None:
        """The next call acknowledges a batch, and is made only once that batch is stored."""
        retries = Retries(f"Receiving from {channel.name}")
        while True:
            cursor = self.inbox.cursor(channel.name)
            try:
                received = await channel.call("channel_receive", cursor=cursor) or Received(cursor=cursor)
            except AgentError as error:
                await asyncio.sleep(retries.failed(error))
                continue
            retries.succeeded()
            if not received.messages and received.cursor == cursor:
                await asyncio.sleep(MIN_EMPTY_POLL_SECONDS)
                continue
            with self.server.database.transaction():
                for message in received.messages:
                    self._accept(channel.name, message)
                self.inbox.move_cursor(channel.name, received.cursor)

    def _accept(self, channel: str, message: ChatMessage) -> None:
        if not (message.text.strip() or message.files or message.problem):
            return
        address = Address(channel, message.chat)
        sender = Address(channel, message.sender)
        if not self.pairing.is_paired(sender):
            if not message.group:
                self._meet_stranger(address, sender, message)
            return
        stored = self.inbox.add(address, message)
        if not stored:
            return
        if not (message.group or message.problem):  # an approval could not be answered in an encrypted room
            self.pairing.note_private_chat(sender, message.chat)
        name, text = commands.parse(message.text)
        if message.problem:
            self.inbox.finish([stored])
            self.say(address, message.problem)
        elif name == "answer":
            self.inbox.finish([stored])
            self.say(address, self.questions.answer(address, text, is_owner=self.pairing.is_owner(sender)))
        elif name == "stop":
            self._chat(address).stop(stored)
        else:
            self._chat(address).wake()

    def _meet_stranger(self, chat: Address, sender: Address, message: ChatMessage) -> None:
        """What they wrote is neither stored nor shown to the model."""
        code = self.pairing.code_to_tell(sender, one_line(message.name, 60), message.chat)
        if not code:
            return
        log.info("%s asks to be paired. `pi-agent pair` lists who waits.", sender)
        how = f"I do not know you yet. Within an hour, my owner can let you in by running:\n\npi-agent pair {code}"
        self.say(chat, f"{message.problem}\n\n{how}".strip())
        self._watch_pairing()

    def _watch_pairing(self) -> None:
        """`pi-agent pair` leaves a welcome in the outbox. It is looked for only while a code waits."""

        async def watch() -> None:
            while True:
                is_last_look = not self.pairing.waiting()
                self._courier.deliver_all()
                if is_last_look:
                    return
                await asyncio.sleep(LOOK_SECONDS)

        if not self._pairing_watch or self._pairing_watch.done():
            self._pairing_watch = self.server.spawn(watch())

    def _chat(self, address: Address) -> Chat:
        if address not in self._chats:
            self._chats[address] = Chat(self, address)
        return self._chats[address]
