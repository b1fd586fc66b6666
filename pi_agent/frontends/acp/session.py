"""One agent, hosted by an editor."""

import asyncio
import base64
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

import acp
from acp import schema

from pi_agent.config.paths import Paths
from pi_agent.config.settings import MODES, checked_mode, load_settings
from pi_agent.core import events
from pi_agent.core.errors import AgentError
from pi_agent.core.images import fit_image
from pi_agent.core.messages import Assistant, Content, Image, Text
from pi_agent.engine.agent import Agent
from pi_agent.engine.options import Options
from pi_agent.extensions.mcp.content import to_content
from pi_agent.frontends.acp import updates
from pi_agent.session.session import Session


class EditorSession:
    """An editor can be asked only within a prompt. So a question that comes up as the agent opens waits for the
    first prompt, and the opening with it."""

    def __init__(self, session_id: str, editor: acp.Client, options: Options, shows_notices: bool) -> None:
        self._id, self._editor = session_id, editor
        paths = Paths.find(options["cwd"])
        self._mode = load_settings(paths, permissions=options.get("permissions")).permissions  # as the editor has it
        self._mode_is_chosen = False
        self._translator = updates.Translator(paths.cwd, shows_notices)
        self._commands: object = None
        self._last_reply: Assistant | None = None
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._in_turn, self._asked = asyncio.Event(), asyncio.Event()
        self._turns: set[asyncio.Task[Any]] = set()
        self._sending: asyncio.Task[None] | None = None
        self._agent: Agent | None = None
        self._exits = AsyncExitStack()
        self._opening = asyncio.create_task(self._open(options))

    async def open_or_asking(self) -> None:
        asked = asyncio.create_task(self._asked.wait())
        await asyncio.wait([self._opening, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        if self._opening.done():
            self._opening.result()

    async def replay(self, stored: Session) -> None:
        """Show a stored session, and take over the mode to which it was narrowed."""
        if stored.narrowed_mode and MODES.index(stored.narrowed_mode) <= MODES.index(self._mode):
            await self.set_mode(stored.narrowed_mode)
        for entry in stored.path_to(stored.head):
            for update in self._translator.replay(entry):
                await self._editor.session_update(self._id, update)

    def start_updates(self) -> None:
        """They flow once the request that is being handled has its answer, and the editor knows the session."""
        self._sending = asyncio.create_task(self._send(after=cast("asyncio.Task[Any]", asyncio.current_task())))

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=mode, name=mode.capitalize()) for mode in MODES]
        return schema.SessionModeState(current_mode_id=self._mode, available_modes=modes)

    async def set_mode(self, mode: str) -> None:
        self._mode = checked_mode(mode)
        self._mode_is_chosen = True
        if self._agent:
            await self._agent.set_permissions(self._mode)

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        """A prompt that arrives during another waits its turn in the session's queue."""
        turn = asyncio.create_task(self._run(blocks))
        self._turns.add(turn)
        self._in_turn.set()
        try:
            done, reply = await turn
        except asyncio.CancelledError:
            return "cancelled"
        finally:
            self._turns.remove(turn)
            if not self._turns:
                self._in_turn.clear()
            self._announce_commands()
            await self._outbox.join()
        if done.outcome != "failed":
            return updates.STOP_REASONS[done.outcome]
        if reply and reply.stop in ("refusal", "max_tokens"):
            return "refusal" if reply.stop == "refusal" else "max_tokens"
        raise AgentError(done.reason)

    def cancel(self) -> None:
        for turn in self._turns:
            turn.cancel()
        if self._agent:
            self._agent.cancel()  # a skill may have started a run of its own

    async def close(self) -> None:
        work = [*self._turns, self._opening]
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        await self._exits.aclose()
        if self._sending:
            await self._outbox.join()
            self._sending.cancel()

    async def _open(self, options: Options) -> Agent:
        opened = Agent.open(**options | {"ask": self._ask, "on_event": self._hear})
        agent = self._agent = await self._exits.enter_async_context(opened)
        if self._mode_is_chosen:
            await agent.set_permissions(self._mode)
        elif (mode := agent.permissions) != self._mode:  # narrowed by the project's settings
            self._mode = mode
            self._outbox.put_nowait(schema.CurrentModeUpdate(current_mode_id=mode))
        self._announce_commands()
        return agent

    async def _run(self, blocks: list[Any]) -> tuple[events.Done, Assistant | None]:
        text, attachments = await asyncio.to_thread(_read_prompt, blocks)
        agent = await asyncio.shield(self._opening)
        await agent.wait_for_servers()  # the editor's own servers are often what the prompt is about
        done = await agent.prompt(text, attachments)
        return done, self._last_reply

    def _hear(self, event: events.Event) -> None:
        for update in self._translator.live(event):
            self._outbox.put_nowait(update)
        if event.parent_call or not self._agent:
            return
        if isinstance(event, events.Started):
            self._last_reply = None
        elif isinstance(event, events.Reply):
            self._last_reply = event.message
            self._outbox.put_nowait(updates.usage(self._agent))
        elif isinstance(event, events.Done):
            self._finish_run(event)

    def _finish_run(self, done: events.Done) -> None:
        if done.text and (not self._last_reply or self._last_reply.calls):  # a command's or a final tool's result
            self._outbox.put_nowait(updates.said(done.text))
        if done.reason and not self._turns:  # a skill started the run, so no request awaits its outcome
            self._hear(events.Notice(done.reason, "warning"))

    async def _ask(self, question: events.Question) -> str | None:
        self._asked.set()
        if self._agent and not self._turns:
            self._hear(events.Notice(f"A question waits for your next prompt: {question.title}", "warning"))
        await self._in_turn.wait()
        if not question.options:
            self._hear(events.Notice(f"{question.title} (An editor cannot ask for free text, so it got no answer.)"))
            return None
        answer = None
        with self._translator.asking(question, self._outbox.put_nowait) as card:
            await self._outbox.join()
            with suppress(acp.RequestError, ConnectionError):  # an editor that cannot ask has allowed nothing
                reply = await self._editor.request_permission(self._id, card, updates.choices(question))
                answer = getattr(reply.outcome, "option_id", None)
        return answer if answer in question.options else None

    def _announce_commands(self) -> None:
        if self._agent and (commands := updates.commands(self._agent)) != self._commands:
            self._commands = commands
            self._outbox.put_nowait(commands)

    async def _send(self, after: asyncio.Task[Any]) -> None:
        await asyncio.wait([after])
        while True:
            update = await self._outbox.get()
            with suppress(ConnectionError):  # the editor has left, and the session is about to close
                await self._editor.session_update(self._id, update)
            self._outbox.task_done()


def _read_prompt(blocks: list[Any]) -> tuple[str, list[Content]]:
    """Words and links make up the text, and whatever is embedded is attached to it."""
    words, attachments = [], []
    for block in blocks:
        content = to_content(block)
        if isinstance(content, Text) and block.type in ("text", "resource_link"):
            words.append(content.text)
        else:
            attachments.append(_checked(content) if isinstance(content, Image) else content)
    return "\n".join(words), attachments


def _checked(image: Image) -> Image:
    try:
        return fit_image(base64.b64decode(image.data))
    except ValueError:
        raise AgentError("An image in the prompt is not valid base64.") from None
