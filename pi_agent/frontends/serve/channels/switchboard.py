"""Decides what becomes of each incoming message, and is the jobs' way to the owner."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pi_agent.api.channels import ChatMessage
from pi_agent.core.events import Question
from pi_agent.core.text import one_line
from pi_agent.frontends.serve.channels import commands
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.chat import Chat
from pi_agent.frontends.serve.channels.receiving import Receivers
from pi_agent.frontends.serve.channels.shared import ChatServices
from pi_agent.frontends.serve.server import Server

_LOOK_SECONDS = 1.0  # between looks at the outbox while a pairing code waits

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_channels(server: Server) -> AsyncIterator[None]:
    """The part of `pi-agent serve` that answers chats."""
    board = Switchboard(server)
    server.owner.route = board
    board.start()
    try:
        yield
    finally:
        board.close()


class Switchboard:
    """Holds the chats, and passes each of them its messages, whether from a channel or from a job."""

    def __init__(self, server: Server) -> None:
        self._shared = ChatServices(server)
        self._receivers = Receivers(self._shared, on_message=self._accept, on_change=self._take_up_stored_work)
        self._chats: dict[Address, Chat] = {}
        self._pairing_watch: asyncio.Task[None] | None = None

    def start(self) -> None:
        for address in self._shared.inbox.unfinished_chats():
            self._chat(address).report_interrupted()
        self._receivers.start()
        self._watch_pairing()

    def close(self) -> None:
        self._shared.is_closing = True
        self._receivers.close()

    # The way to the owner, as `owner.Route` describes it

    def tell(self, text: str, session: str) -> bool:
        chats = self._shared.owners_chats()
        for address in chats:
            self._chat(address).pass_on(text)
        return bool(chats)

    async def ask(self, question: Question) -> str | None:
        return await self._shared.ask_owners(question)

    # Incoming messages

    def _take_up_stored_work(self) -> None:
        """Answer and send what has been waiting for its channel to run."""
        for address in self._shared.inbox.unfinished_chats():
            self._chat(address).wake()
        self._shared.courier.deliver_all()

    def _accept(self, channel: str, message: ChatMessage) -> None:
        """Store a paired sender's message for its chat. /answer and /stop do not wait behind other messages."""
        if not (message.text.strip() or message.files or message.problem):
            return
        shared = self._shared
        address = Address(channel, message.chat)
        sender = Address(channel, message.sender)
        if not shared.pairing.is_paired(sender):
            if not message.group:
                self._meet_stranger(address, sender, message)
            return
        stored = shared.inbox.add(address, message)
        if not stored:
            return
        if not (message.group or message.problem):  # an approval could not be answered in an encrypted room
            shared.pairing.note_private_chat(sender, message.chat)
        name, text = commands.parse(message.text)
        if message.problem:
            shared.inbox.finish([stored])
            shared.say(address, message.problem)
        elif name == "answer":
            shared.inbox.finish([stored])
            shared.say(address, shared.questions.answer(address, text, is_owner=shared.pairing.is_owner(sender)))
        elif name == "stop":
            self._chat(address).stop(stored)
        else:
            self._chat(address).wake()

    def _meet_stranger(self, chat: Address, sender: Address, message: ChatMessage) -> None:
        """Tell a stranger their pairing code. What they wrote is neither stored nor shown to the model."""
        code = self._shared.pairing.code_to_tell(sender, one_line(message.name, 60), message.chat)
        if not code:
            return
        log.info("%s asks to be paired. `pi-agent pair` lists who waits.", sender)
        how = f"I do not know you yet. Within an hour, my owner can let you in by running:\n\npi-agent pair {code}"
        self._shared.say(chat, f"{message.problem}\n\n{how}".strip())
        self._watch_pairing()

    def _watch_pairing(self) -> None:
        if not self._pairing_watch or self._pairing_watch.done():
            self._pairing_watch = self._shared.server.spawn(self._send_welcomes())

    async def _send_welcomes(self) -> None:
        """Send what `pi-agent pair` leaves in the outbox from its own process, for as long as a code waits."""
        while True:
            is_last_look = not self._shared.pairing.waiting()
            self._shared.courier.deliver_all()
            if is_last_look:
                return
            await asyncio.sleep(_LOOK_SECONDS)

    def _chat(self, address: Address) -> Chat:
        if address not in self._chats:
            self._chats[address] = Chat(self._shared, address)
        return self._chats[address]
