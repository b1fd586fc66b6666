"""One agent, hosted by an editor."""

import asyncio
import base64
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

import acp
from acp import schema

from pi_agent.config.paths import Paths
from pi_agent.config.settings import MODES, load_settings
from pi_agent.core import events
from pi_agent.core.errors import AgentError, suggest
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
        self._turn: asyncio.Task[events.Done] | None = None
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
        if mode not in MODES:
            raise AgentError(f"There is no permission mode {mode!r}. {suggest(mode, list(MODES))}")
        self._mode, self._mode_is_chosen = mode, True
        if self._agent:
            await self._agent.set_permissions(mode)

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        if self._turn:
            raise AgentError("The session is still working on a prompt. Wait for it, or cancel it first.")
        self._turn, self._last_reply = asyncio.create_task(self._run(blocks)), None
        self._in_turn.set()
        try:
            done = await self._turn
        except asyncio.CancelledError:
            done = events.Done("interrupted")
        finally:
            self._in_turn.clear()
            self._turn = None
            self._announce_commands()
            await self._outbox.join()
        if done.outcome != "failed":
            return updates.STOP_REASONS[done.outcome]
        if (reply := self._last_reply) and reply.stop in ("refusal", "max_tokens"):
            return "refusal" if reply.stop == "refusal" else "max_tokens"
        raise AgentError(done.reason)

    def cancel(self) -> None:
        if self._turn:
            self._turn.cancel()

    async def close(self) -> None:
        work = [task for task in (self._turn, self._opening) if task]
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
        elif (mode := agent.runtime.policy.mode) != self._mode:  # narrowed by the project's settings
            self._mode = mode
            self._outbox.put_nowait(schema.CurrentModeUpdate(current_mode_id=mode))
        self._announce_commands()
        return agent

    async def _run(self, blocks: list[Any]) -> events.Done:
        text, attachments = await asyncio.to_thread(_read_prompt, blocks)
        agent = await asyncio.shield(self._opening)
        await agent.runtime.servers.settle()  # the editor's own servers are often what the prompt is about
        done = await agent.prompt(text, attachments)
        if done.text and not self._last_reply:  # a command's result, which was not streamed
            self._outbox.put_nowait(updates.said(done.text))
        return done

    def _hear(self, event: events.Event) -> None:
        for update in self._translator.live(event):
            self._outbox.put_nowait(update)
        if isinstance(event, events.Reply) and self._agent:
            self._last_reply = event.message
            self._outbox.put_nowait(updates.usage(self._agent))

    async def _ask(self, question: events.Question) -> str | None:
        self._asked.set()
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
