"""One agent, hosted by an editor."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

import acp
from acp import schema

from pi_agent.config.paths import Paths
from pi_agent.config.settings import MODES
from pi_agent.core import events
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Json
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.acp import auth, updates
from pi_agent.frontends.acp.blocks import read_prompt, reply_chunk
from pi_agent.frontends.acp.choices import Choices
from pi_agent.frontends.acp.errors import INVALID, reported
from pi_agent.frontends.acp.stored import title_of
from pi_agent.session.entries import Name
from pi_agent.session.session import Session


class EditorSession:
    """Opens an agent, runs the editor's prompts on it, and sends the editor its updates and questions.

    An editor can be asked only during a prompt. So if a question comes up while the agent opens, the session is
    reported as open, and the rest of the opening waits for the first prompt.
    """

    def __init__(
        self,
        session_id: str,
        editor: acp.Client,
        capabilities: schema.ClientCapabilities,
        options: Options,
        choices: Choices,
    ) -> None:
        self.id = session_id
        self.choices = choices
        self._editor = editor
        self._has_forms = bool(capabilities.elicitation and capabilities.elicitation.form)
        shows_notices = bool(capabilities.session and capabilities.session.notices)
        self._translator = updates.Translator(Paths.find(options["cwd"]).cwd, shows_notices)
        self._announced: dict[type, Any] = {}  # the last update of each kind that describes the session
        self._early_title = ""  # given before the agent was open
        self._last_reply: Assistant | None = None
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._has_prompt = asyncio.Event()
        self._asked = asyncio.Event()
        self._prompts: set[asyncio.Task[Any]] = set()
        self._sending: asyncio.Task[None] | None = None
        self._agent: InterfaceAgent | None = None
        self._exits = AsyncExitStack()
        self._opening = asyncio.create_task(self._open(options))

    @property
    def current_id(self) -> str | None:
        """The id of the stored session that the agent writes to, once it is open."""
        return self._agent.session.id if self._agent else None

    async def wait_until_open_or_asking(self) -> None:
        """Wait until the agent is open, or has a question. Raises whatever made the opening fail."""
        asked = asyncio.create_task(self._asked.wait())
        await asyncio.wait([self._opening, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        if self._opening.done():
            self._opening.result()

    async def restore_mode(self, stored: Session) -> None:
        """Keep the mode to which a stored session was narrowed."""
        if stored.narrowed_mode and MODES.index(stored.narrowed_mode) <= MODES.index(self.choices.mode):
            await self.choices.choose("mode", stored.narrowed_mode)

    async def replay(self, stored: Session) -> None:
        """Send the editor the current branch of a stored session."""
        for entry in stored.path_to(stored.head):
            for update in self._translator.replay(entry):
                await self._editor.session_update(self.id, update)

    def start_updates(self) -> Json:
        """Return the fields of the answer that opens the session, and send updates once the editor has that answer."""
        self._sending = asyncio.create_task(self._send(after=cast("asyncio.Task[Any]", asyncio.current_task())))
        self._announced = {type(update): update for update in self._describe_choices()}
        self.announce_changes()
        return {"modes": self.choices.modes(), "config_options": self.choices.options()}

    def set_title(self, title: str) -> None:
        if self._agent:
            self._agent.session.append(Name(title))
            self.announce_changes()
        else:
            self._early_title = title

    def announce_changes(self) -> None:
        """Send the editor whichever of the choices, the commands and the title have changed."""
        if not self._sending:
            return
        described = self._describe_choices()
        if self._agent:
            described.append(updates.commands(self._agent))
            title = title_of(self._agent.session)
            if title:
                described.append(schema.SessionInfoUpdate(title=title))
        for update in described:
            if update != self._announced.get(type(update)):
                self._announced[type(update)] = update
                self._outbox.put_nowait(update)

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        """Run a prompt, after any that came before it. A failure that has no stop reason is raised."""
        running = asyncio.create_task(self._run(blocks))
        self._prompts.add(running)
        self._has_prompt.set()
        try:
            done, reply = await running
        except asyncio.CancelledError:
            return "cancelled"
        finally:
            self._prompts.remove(running)
            if not self._prompts:
                self._has_prompt.clear()
            self.announce_changes()
            await self._outbox.join()
        if done.outcome != "failed":
            return updates.STOP_REASONS[done.outcome]
        if reply and reply.stop == "refusal":
            return "refusal"
        if reply and reply.stop == "max_tokens":
            return "max_tokens"
        auth.check_failure(self._opening.result(), done.reason)
        raise AgentError(done.reason)

    def cancel(self) -> None:
        for running in self._prompts:
            running.cancel()
        if self._agent:
            self._agent.cancel()  # a skill may have started a run of its own

    async def close(self) -> None:
        work = [*self._prompts, self._opening]
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        await self._exits.aclose()
        if self._sending:
            await self._outbox.join()
            self._sending.cancel()

    async def _open(self, options: Options) -> InterfaceAgent:
        opened = InterfaceAgent.open(
            **options | {"ask": self._ask, "on_event": self._hear, "resends_after_login": True}
        )
        agent = self._agent = await self._exits.enter_async_context(opened)
        await self.choices.attach(agent)
        if self._early_title:
            self.set_title(self._early_title)
        self.announce_changes()
        return agent

    async def _run(self, blocks: list[Any]) -> tuple[events.Done, Assistant | None]:
        with reported(INVALID):
            text, attachments = await asyncio.to_thread(read_prompt, blocks)
        agent = await asyncio.shield(self._opening)
        await agent.wait_for_servers()  # the editor's own servers are often what the prompt is about
        if not agent.running:
            await agent.reload_keys()  # the user signs in and out in another process
        done = await agent.prompt(text, attachments)
        return done, self._last_reply

    def _hear(self, event: events.Event) -> None:
        """Queue the updates for an event, and note what the prompt's answer will need."""
        for update in self._translator.live(event):
            self._outbox.put_nowait(update)
        if event.parent_call or not self._agent:
            return
        if isinstance(event, events.Started):
            self._last_reply = None
        elif isinstance(event, events.UserMessage):
            self.announce_changes()  # the first prompt gives the title
        elif isinstance(event, events.Reply):
            self._last_reply = event.message
            self._outbox.put_nowait(updates.usage(self._agent))
        elif isinstance(event, events.Done):
            self._finish_run(event)

    def _finish_run(self, done: events.Done) -> None:
        if done.text and (not self._last_reply or self._last_reply.calls):  # a command's or a final tool's result
            self._outbox.put_nowait(reply_chunk(done.text))
        if done.reason and not self._prompts:  # a skill started the run, so no request awaits its outcome
            self._hear(events.Notice(done.reason, "warning"))
        self.announce_changes()

    async def _ask(self, question: events.Question) -> str | None:
        """Put a question to the editor, once it has a prompt running."""
        self._asked.set()
        if self._agent and not self._prompts:
            self._hear(events.Notice(f"A question waits for your next prompt: {question.title}", "warning"))
        await self._has_prompt.wait()
        if not question.options:
            return await self._ask_for_text(question)
        answer = None
        with self._translator.asking(question, self._outbox.put_nowait) as card:
            await self._outbox.join()
            with suppress(acp.RequestError, ConnectionError):  # an editor that cannot ask has allowed nothing
                reply = await self._editor.request_permission(self.id, card, updates.permission_options(question))
                answer = getattr(reply.outcome, "option_id", None)
        return answer if answer in question.options else None

    async def _ask_for_text(self, question: events.Question) -> str | None:
        """Ask with a form of one field. Returns None if the editor has no forms, or gives no answer."""
        if not self._has_forms:
            self._hear(events.Notice(f"{question.title} (This editor cannot ask for free text, so it got no answer.)"))
            return None
        await self._outbox.join()
        try:
            reply = await self._editor.create_elicitation(*updates.form(self.id, question))
        except (acp.RequestError, ConnectionError):
            return None
        if not isinstance(reply, schema.AcceptElicitationResponse):
            return None
        answer = (reply.model_dump()["content"] or {}).get(updates.ANSWER)
        return answer if isinstance(answer, str) else None

    def _describe_choices(self) -> list[Any]:
        return [
            schema.CurrentModeUpdate(current_mode_id=self.choices.mode),
            schema.ConfigOptionUpdate(config_options=self.choices.options()),
        ]

    async def _send(self, after: asyncio.Task[Any]) -> None:
        """Send the queued updates in order, once the task `after` has ended."""
        await asyncio.wait([after])
        while True:
            waiting = [await self._outbox.get()]
            while not self._outbox.empty():
                waiting.append(self._outbox.get_nowait())
            with suppress(ConnectionError):  # the editor has left, and the session is about to close
                for update in updates.joined(waiting):
                    await self._editor.session_update(self.id, update)
            for _ in waiting:
                self._outbox.task_done()
