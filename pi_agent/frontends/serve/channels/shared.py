"""What all chats have in common: the channels, the stored messages, and the ways to write to a chat or ask it."""

from pi_agent.core.events import Question
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.channel import Channel
from pi_agent.frontends.serve.channels.chat_store import ChatStore
from pi_agent.frontends.serve.channels.courier import Courier
from pi_agent.frontends.serve.channels.inbox import ChatInbox
from pi_agent.frontends.serve.channels.outbox import Outbox
from pi_agent.frontends.serve.channels.pairing import Pairing
from pi_agent.frontends.serve.channels.questions import Questions
from pi_agent.frontends.serve.server import Server


class ChatServices:
    """The parts that every chat uses. None of them knows a `Chat`.

    Attributes:
        channels: Those that are running, by name. `Receivers` keeps it up to date.
        is_closing: Whether the server is stopping.
    """

    def __init__(self, server: Server) -> None:
        self.server = server
        self.is_closing = False
        self.channels: dict[str, Channel] = {}
        self.pairing = Pairing(server.database)
        self.chat_store = ChatStore(server.database)
        self.inbox = ChatInbox(server.database)
        self.outbox = Outbox(server.database)
        self.courier = Courier(self.outbox, self.channels, server.spawn)
        self.questions = Questions(self.say)

    def say(self, chat: Address, text: str, buttons: dict[str, str] | None = None) -> None:
        """Store a message, with its secrets blanked, and have it sent. Empty text is not sent."""
        if text.strip():
            self.outbox.put(chat, self.server.host.clean(text), buttons)
            self._deliver(chat)

    def send_file(self, chat: Address, name: str, data: bytes) -> None:
        self.outbox.put_file(chat, name, data)
        self._deliver(chat)

    def owners_chats(self) -> list[Address]:
        """Where the owners can be reached now."""
        return [chat for chat in self.pairing.owners_chats() if chat.channel in self.channels]

    async def ask_owners(self, question: Question) -> str | None:
        return await self.questions.ask(question, self.owners_chats())

    def _deliver(self, chat: Address) -> None:
        if not self.is_closing:  # otherwise it waits in the outbox for the next start
            self.courier.deliver(chat)
