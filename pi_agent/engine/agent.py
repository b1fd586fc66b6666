"""The public face of a live session, for Python programs. docs/python-api.md describes it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from pi_agent.api.tools import Output, Tool
from pi_agent.config.settings import Mode, checked_effort, checked_mode
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.events import Done, Emit, Event, is_inside_subagent
from pi_agent.core.messages import Content, ToolCall
from pi_agent.core.provider import Model
from pi_agent.engine import file_changes, mentions, moves, prompts, replies
from pi_agent.engine.checkout import open_checkout
from pi_agent.engine.inbox import Message
from pi_agent.engine.opening import open_session, wait_until_idle
from pi_agent.engine.options import Options, OutputSchema
from pi_agent.engine.queue import Interrupted
from pi_agent.engine.scope import Scope
from pi_agent.engine.tool_call import ToolRun
from pi_agent.session.session import Session

if TYPE_CHECKING:
    from pi_agent.builtin.answers.schemas import Schema
    from pi_agent.session.attempts import Attempt
    from pi_agent.session.branching import Branched
    from pi_agent.session.taking import Took

T = TypeVar("T")


class Agent:
    """Open one with `async with Agent.open(...) as agent`. It does one thing at a time; the rest wait their turn."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._live = scope.live
        self._conversation = scope.conversation

    @classmethod
    @asynccontextmanager
    async def open(cls, **options: Unpack[Options]) -> AsyncIterator[Self]:
        """Open a session in a folder, and close it at the end. Raises AgentError for an option that is not known."""
        known = list(Options.__annotations__)
        for name in options:
            if name not in known:
                raise AgentError(f"Unknown option {name!r}. {suggest(name, known)}")
        async with open_checkout(options) as checkout, open_session(checkout, options) as scope:
            yield cls(scope)

    # Prompts

    async def prompt(
        self, text: str, attachments: Sequence[Content] = (), *, output_schema: OutputSchema | None = None
    ) -> Done:
        """Run a prompt or a slash command, then any follow-ups. A failure is an outcome, not an exception.

        With `output_schema`, the result's `output` fits it. A schema that cannot be used raises AgentError.
        """
        return await self._prompt(Message(text, attachments), _loaded(output_schema), None)

    async def stream(
        self, text: str, attachments: Sequence[Content] = (), *, output_schema: OutputSchema | None = None
    ) -> AsyncIterator[Event]:
        """`prompt`, as its events. Closing the iterator early cancels the run."""
        heard: asyncio.Queue[Event | None] = asyncio.Queue()
        message = Message(text, attachments)
        running = asyncio.create_task(self._prompt(message, _loaded(output_schema), heard.put_nowait))
        running.add_done_callback(lambda _: heard.put_nowait(None))
        try:
            while event := await heard.get():
                if not is_inside_subagent(event):
                    yield event
            running.result()
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def try_several(
        self,
        text: str,
        count: int,
        *,
        models: Sequence[str] = (),
        check: str = "",
        attachments: Sequence[Content] = (),
        watch: Callable[[list[Attempt]], Awaitable[object]] | None = None,
        typed: str = "",
    ) -> list[Attempt]:
        """Run a prompt `count` times at once, each in a copy of the project. `branch` to an attempt's entry picks it.

        `watch` gets the attempts while they run. When it returns, those that have not ended are interrupted.
        `typed` is what the session shows in place of the prompt.
        """
        from pi_agent.engine.attempts.several import try_several

        message = Message(text, attachments, typed=typed)
        return await self._in_turn(lambda: try_several(self._scope, message, count, models, check, watch))

    def steer(self, text: str, attachments: Sequence[Content] = ()) -> None:
        """Add a message before the run's next request."""
        self._conversation.inbox.add(Message(text, attachments, "now"))

    def follow_up(self, text: str, attachments: Sequence[Content] = ()) -> None:
        """Add a prompt for when the run has finished."""
        self._conversation.inbox.add(Message(text, attachments, "after"))

    def cancel(self) -> list[str]:
        """Interrupt what is running, and return the user's texts that were not yet sent."""
        self._live.interrupt()
        return self.take_queued()

    def take_queued(self) -> list[str]:
        """The user's texts that are waiting, which will then not be sent."""
        return self._conversation.inbox.take_user_texts() + self._live.queue.take_waiting_texts()

    @property
    def running(self) -> bool:
        """Whether a run is under way, which `steer` can join."""
        return self._conversation.running

    async def wait_until_idle(self) -> None:
        """Wait for all that is queued, such as a run or a compaction that a skill has asked for."""
        await wait_until_idle(self._scope)

    async def call_tool(self, name: str, /, **arguments: Any) -> Output:
        """Call any loaded tool with no model, through the usual guards. Nothing enters the conversation."""
        call = ToolCall(os.urandom(6).hex(), name, arguments)
        return await ToolRun(self._scope, call, tool=self.tools.get(name), nested=True).execute()

    async def attachments_for(self, text: str) -> list[Content]:
        """Read the files that a text mentions as `@path`, to send with a prompt. Raises AgentError."""
        return await mentions.attachments_for(self._scope, text)

    # The session

    @property
    def session(self) -> Session:
        return self._live.session

    async def compact(self, focus: str = "") -> bool:
        """Replace older turns with a summary. False if they are too few to gain from one."""

        async def work() -> bool:
            self._live.budget.start_prompt()
            return await replies.compact(self._scope, focus)

        return await self._in_turn(work)

    async def branch(
        self,
        entry: str,
        *,
        restore_files: bool = False,
        summarise: bool = False,
        on_moved: Callable[[Branched], None] = lambda _: None,
    ) -> Branched:
        """Continue from just before a user message, or just after any other entry, named by id or label.

        `on_moved` hears of the move at once, even if the summary then fails or the call is cancelled.
        """
        return await self._in_turn(
            lambda: moves.branch(
                self._scope, entry, restore_files=restore_files, summarise=summarise, on_moved=on_moved
            )
        )

    async def take(self, entry: str, *paths: str, keep_edits: bool = False) -> Took:
        """Bring these files and folders, or else all, from an entry. The model is told, and it can be undone.

        With `keep_edits`, or with no paths, a file that someone else has changed since is kept.
        """
        return await self._in_turn(lambda: file_changes.take(self._scope, entry, paths, keep_edits=keep_edits))

    async def resume(self, reference: str | Path, *, fork: bool = False) -> None:
        """Switch to a stored session, by id, name or path, and to its model unless the caller chose one."""
        await self._in_turn(lambda: moves.resume(self._scope, reference, fork=fork))

    async def fork(self) -> None:
        """Continue in a copy of this session."""
        await self._in_turn(lambda: moves.fork(self._scope))

    async def new_session(self) -> None:
        await self._in_turn(lambda: moves.switch(self._scope, self._live.new_session()))

    # The set-up, which takes effect at the next request

    @property
    def model(self) -> Model:
        return self._conversation.model

    @property
    def effort(self) -> str | None:
        return self._conversation.effort

    @property
    def permissions(self) -> Mode:
        """The mode in force, which a skill may have narrowed."""
        return self._live.policy.mode

    @property
    def tools(self) -> dict[str, Tool]:
        return self._live.registry.tools

    def set_model(self, name: str) -> None:
        self._conversation.model = self._live.host.models.resolve(name)

    def set_effort(self, effort: str | None) -> None:
        self._conversation.effort = checked_effort(effort)

    async def set_permissions(self, mode: Mode) -> None:
        await moves.set_mode(self._scope, checked_mode(mode))

    async def _prompt(self, message: Message, schema: Schema | None, listener: Emit | None) -> Done:
        """Answer a message in its turn. `listener` hears the events of only this work."""

        async def work() -> Done:
            self._live.output_schema = schema
            if listener:
                self._live.listeners.append(listener)
            try:
                return await prompts.answer_prompt(self._scope, message)
            finally:
                if listener:
                    self._live.listeners.remove(listener)

        try:
            return await self._in_turn(work, message.text)
        except Interrupted:
            done = Done("interrupted", reason="Interrupted.", session=self.session.id)
            if listener:
                listener(done)
            return done

    async def _in_turn(self, work: Callable[[], Awaitable[T]], text: str = "") -> T:
        """Do work in its turn. A tool that waited here for its own run would wait for ever, so that is refused."""
        if self._live.running_call.get() and self.running:
            raise AgentError("The agent is still working on the call that asks for this. Use its `Context` instead.")
        return await self._live.queue.run(work, text)


def _loaded(output_schema: OutputSchema | None) -> Schema | None:
    if output_schema is None:
        return None
    from pi_agent.builtin.answers.loading import load_schema

    return load_schema(output_schema)
