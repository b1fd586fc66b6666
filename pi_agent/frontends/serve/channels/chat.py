"""One chat: hands its messages to its session in order, and sends back what the session says."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Done, Event, Question
from pi_agent.core.messages import Content, Text, text_of
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.serve.channels import commands, files
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.channel import Channel
from pi_agent.frontends.serve.channels.inbox import StoredMessage
from pi_agent.frontends.serve.channels.questions import needs_owner
from pi_agent.frontends.serve.channels.shared import ChatServices

MAX_COMMAND_OUTPUT = 12_000  # characters, beyond which it goes as a file
INSTRUCTIONS = (
    "The user writes to you in a chat, perhaps on a phone. They see only your final answer, as plain text, and none "
    "of your tool calls. Be brief, and use no tables."
)

log = logging.getLogger(__name__)


class Chat:
    """Joins one chat to its session. It does nothing until it is woken, and its session is opened on demand."""

    def __init__(self, shared: ChatServices, address: Address) -> None:
        shared.chat_store.add(address)
        self._shared = shared
        self._server = shared.server
        self._inbox = shared.inbox
        self._address = address
        self._session = shared.chat_store.session(address)
        self._worker: asyncio.Task[None] | None = None  # takes messages from the inbox
        self._prompt: asyncio.Task[Done] | None = None
        self._agent: InterfaceAgent | None = None  # while it has messages of this chat
        self._handed_over: list[StoredMessage] = []  # the messages that the agent has, and has not yet answered
        self._early_answer = ""  # one that ends no run, because the user has written again meanwhile
        self._speaker: Address | None = None  # who wrote the latest message

    def wake(self) -> None:
        """Take up the messages that wait in the inbox."""
        if not self._worker or self._worker.done():
            self._worker = self._server.spawn(self._work())

    def stop(self, request: StoredMessage) -> None:
        """Drop the messages that came before this /stop, so that it is handled next."""
        earlier = [*self._inbox.started(self._address), *self._inbox.waiting(self._address)]
        self._inbox.finish(stored for stored in earlier if stored.number != request.number)
        self._handed_over.clear()
        self._agent = None
        if self._worker:
            self._worker.cancel()
        self._worker = self._server.spawn(self._work(after=self._worker))

    def report_interrupted(self) -> None:
        """Tell the user which messages an earlier process had started on, and not finished."""
        started = self._inbox.started(self._address)
        if started:
            advice = "Part of it may be done, and I have repeated nothing. Tell me to go on if you still want it."
            self._finish(started, f"I was restarted while I worked on:\n{_quoted(started)}\n\n{advice}")

    def pass_on(self, text: str) -> None:
        """Send a job's message. The session hears of it with the user's next words, which may well be about it."""
        self._say(text)
        self._shared.chat_store.add_unseen(self._address, text)

    # From the chat to the session

    async def _work(self, after: asyncio.Task[None] | None = None) -> None:
        """Take the waiting messages, oldest first, for as long as the channel runs."""
        if after:
            await asyncio.wait([after])
        while self._address.channel in self._shared.channels:
            stored = self._inbox.next_waiting(self._address)
            if not stored:
                return
            try:
                async with self._open_session() as agent:
                    await self._take(agent, stored)
            except (AgentError, OSError) as error:
                self._finish([stored], explain(error))
            except Exception:  # a bug that one message meets must not end the other chats
                log.exception("A message from %s could not be handled.", self._address)
                self._finish([stored], "That failed. The log of `pi-agent serve` says why.")

    def _open_session(self) -> AbstractAsyncContextManager[InterfaceAgent]:
        tools = []
        if self._channel.has("channel_send_file"):
            tools.append(files.sending_tool(self._server.host, partial(self._shared.send_file, self._address)))
        return self._server.sessions.use(
            self._session, ask=self._ask, on_event=self._hear, append_system_prompt=INSTRUCTIONS, tools=tools
        )

    async def _take(self, agent: InterfaceAgent, stored: StoredMessage) -> None:
        """Run a message as a command, or hand it to the agent with its files."""
        message = stored.message
        self._speaker = Address(self._address.channel, message.sender)
        if not self._shared.pairing.is_paired(self._speaker):  # they were removed while it waited
            self._finish([stored], "")
            return
        text = message.text
        attachments: list[Content] = []
        name, rest = commands.parse(text, agent.commands)
        if name:
            await self._inbox.start(stored)
            result = await self._run_command(agent, name, rest)
            if isinstance(result, str):
                self._finish_command(agent, stored, name, result)
                return
            text = result.text
            attachments += await agent.attachments_for(result.users_text)
        if message.group:
            text = f"{one_line(message.name or message.sender)}: {text}"
        for file in message.files:
            attachments += await files.take_in(file, self._channel, agent.paths)
        await self._inbox.start(stored)
        self._hand_over(agent, stored, text, attachments)

    async def _run_command(self, agent: InterfaceAgent, name: str, text: str) -> str | Prompt:
        """Returns the command's output, or else a prompt for the model."""
        if name == "session":
            return self._offer_to_terminal(agent)
        try:
            result = await commands.run(agent, name, text)
        finally:
            self._follow(agent.session.id)
        if isinstance(result, Draft):
            return result.text
        return result or "Done."

    def _finish_command(self, agent: InterfaceAgent, stored: StoredMessage, name: str, output: str) -> None:
        if len(output) > MAX_COMMAND_OUTPUT and self._channel.has("channel_send_file"):
            self._shared.send_file(self._address, f"{name}.txt", agent.clean(output).encode())
            output = ""
        self._finish([stored], output)

    def _offer_to_terminal(self, agent: InterfaceAgent) -> str:
        """Have the session closed once it is idle, and say how to open it."""
        sessions = self._server.sessions
        session = agent.session.id
        if not (agent.busy or sessions.is_stored(session)):
            return "This session is still empty, so there is nothing to open."
        sessions.let_go(session)
        if agent.busy:
            return f"Once I have finished, open it with: pi-agent --session {session}"
        return f"Open it with: pi-agent --session {session}"

    def _hand_over(self, agent: InterfaceAgent, stored: StoredMessage, text: str, attachments: list[Content]) -> None:
        """Start a run with the message, or steer the run that is under way."""
        unseen = self._shared.chat_store.take_unseen(self._address)
        if unseen:
            attachments.append(Text(f"[Not the user's words. Scheduled jobs have sent this to the chat:]\n{unseen}"))
        self._agent = agent
        self._handed_over.append(stored)
        if agent.running or (self._prompt and not self._prompt.done()):
            agent.steer(text, attachments)
        else:
            log.info("Answering %s, in session %s.", self._address, agent.session.id)
            self._prompt = agent.enqueue(lambda: agent.prompt(text, attachments), text or "a file")

    # From the session to the chat

    def _hear(self, event: Event) -> None:
        """Act on one of the session's events."""
        if self._shared.is_closing:  # what the shutdown interrupts is reported at the next start
            return
        if event.parent_call:
            return
        match event:
            case events.Reply(message=reply) if reply.stop == "end_turn":
                self._early_answer = text_of(reply.content)
            case events.Reply():
                self._early_answer = ""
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
        """Store the answer, and finish the messages that it answers.

        Messages that came too late for a finished run start the next one by themselves. After any other outcome they
        are dropped, and the user is told.
        """
        messages = self._handed_over
        paragraphs = _paragraphs_of(done, is_awaited=bool(messages))
        answered = len(messages)
        if self._agent and done.outcome == "finished":
            answered -= len(self._agent.steering)
        elif self._agent and messages:
            dropped = len(self._agent.take_queued())
            if dropped:
                quoted = _quoted(messages[-dropped:])
                paragraphs.append(f"I did not get to this, so send it again if you still want it:\n{quoted}")
        self._handed_over = messages[answered:]
        self._early_answer = ""
        if not self._handed_over:
            self._agent = None
        self._finish(messages[:answered], "\n\n".join(filter(None, paragraphs)))

    async def _ask(self, question: Question) -> str | None:
        """Put a question to this chat if its speaker may answer it, and otherwise to the owners."""
        shared = self._shared
        if not needs_owner(question) or (self._speaker and shared.pairing.is_owner(self._speaker)):
            return await shared.questions.ask(question, [self._address])
        if self._address not in shared.owners_chats():
            self._say("That needs the owner's approval, which I am asking for.")
        return await shared.ask_owners(question)

    def _finish(self, messages: Sequence[StoredMessage], answer: str) -> None:
        """Mark the messages as done and store their answer: both or neither."""
        with self._server.database.transaction():
            self._inbox.finish(messages)
            self._say(answer)

    def _say(self, text: str) -> None:
        self._shared.say(self._address, text)

    def _follow(self, session: str) -> None:
        """Stay with the agent when a command such as /new has moved it to another session."""
        if session != self._session:
            self._session = session
            self._shared.chat_store.set_session(self._address, session)

    @property
    def _channel(self) -> Channel:
        return self._shared.channels[self._address.channel]


def _paragraphs_of(done: Done, *, is_awaited: bool) -> list[str]:
    """What to say at the end of a run. A user who waits for it always gets some answer."""
    if done.outcome in ("failed", "limit"):
        return [done.text, done.reason]
    if is_awaited and not done.text.strip():
        return [done.reason or "Done."]
    return [done.text]


def _quoted(messages: Sequence[StoredMessage]) -> str:
    return "\n".join(f"> {one_line(stored.message.text) or 'a file'}" for stored in messages)
