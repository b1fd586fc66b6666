"""One attempt: its first request, its run in a copy, the check, and the entry that ends its branch."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from pi_agent.builtin.shell import UNATTENDED
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Done, Event, Notice, Question
from pi_agent.core.messages import Assistant, User
from pi_agent.core.text import clip_middle, one_line
from pi_agent.engine import replies
from pi_agent.engine.attempts.workplace import Workplace, copy_of_project, open_workplace
from pi_agent.engine.budget import LimitReached
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.prompts import supervise
from pi_agent.engine.run import Run
from pi_agent.engine.scope import Scope
from pi_agent.session.attempts import Attempt, last_note
from pi_agent.session.entries import Checkpoint, Label

CHECK_SECONDS = 1_800
_CHECK_CHARACTERS = 4_000


@dataclass
class Shared:
    """What all attempts at one prompt have in common.

    Attributes:
        base: Gives the checkpoint of the prompt, once it has been taken.
        warn: Shows a warning, unless another attempt has.
    """

    scope: Scope
    opening: User
    check: str
    base: Callable[[], Awaitable[str]]
    warn: Callable[[str], None]


class _BegunRun(Run):
    """A run whose first reply is stored already."""

    def __init__(self, scope: Scope, first: Assistant) -> None:
        super().__init__(scope)
        self._first: Assistant | None = first

    async def next_reply(self) -> Assistant:
        first = self._first
        self._first = None
        if first:
            return await self.take_reply(first)
        return await super().next_reply()


class AttemptRun:
    """Runs one attempt.

    Attributes:
        answering: Set once the server has begun the first reply, and so has the prompt in its cache.
    """

    def __init__(self, shared: Shared, attempt: Attempt, conversation: Conversation) -> None:
        self.attempt = attempt
        self.answering = asyncio.Event()
        self._shared = shared
        self._parent = shared.scope.live
        self._conversation = conversation
        self._tool_ended = asyncio.Event()
        self._is_recorded = False

    async def run(self, its_turn: Callable[[], Awaitable[object]]) -> None:
        """Run it to its end. The first request is sent while the copy is made, and every ending is recorded."""
        attempt = self.attempt
        try:
            async with copy_of_project(self._parent) as (paths, copying):
                await its_turn()
                first = await self._first_reply()
                attempt.state = "copying"
                attempt.base = await self._shared.base()
                await copying
                ask = self._ask if self._parent.consent.ask else None
                opening = open_workplace(self._shared.scope, paths, attempt.base, self._conversation, self._hear, ask)
                async with opening as workplace:
                    await self._work(workplace, first)
                self._record()  # before the copy goes, which takes a while
        except asyncio.CancelledError:
            self._end(Done("interrupted", reason="Interrupted."))
        except LimitReached as error:
            self._end(Done("limit", reason=str(error)))
        except (AgentError, OSError) as error:
            self._end(Done("failed", reason=self._parent.checkout.clean(explain(error))))
        finally:
            self.answering.set()
            self._record()

    async def _first_reply(self) -> Assistant:
        """Get the first reply, which needs no copy yet."""

        def hear(event: Event) -> None:
            if not isinstance(event, events.Retry):
                self.answering.set()
            self._hear(event)

        conversation = self._conversation
        conversation.record_model()
        scope = replace(self._shared.scope, conversation=conversation, parent_call=self.attempt.label)
        reply = conversation.append(await replies.next_reply(scope, hear))
        self.answering.set()
        self.attempt.usage = conversation.session.usage
        return reply

    async def _work(self, workplace: Workplace, first: Assistant) -> None:
        """Run the tools in the copy, store its files, and run the check."""
        attempt = self.attempt
        attempt.state = "working"
        measuring = asyncio.create_task(self._keep_measuring(workplace))
        try:
            run = _BegunRun(workplace.scope, first)
            done = await supervise(workplace.scope, lambda: run.go_on(self._shared.opening))
        finally:
            measuring.cancel()
        attempt.text = done.text
        attempt.doing = ""
        keeping = asyncio.ensure_future(workplace.keep())  # before the check, whose own files are not the attempt's
        try:
            await asyncio.shield(keeping)
        finally:
            attempt.tree, diff = await keeping
            attempt.changes = diff.changes
        if self._shared.check and done.outcome == "finished":
            await self._check(workplace)
        self._end(done)

    async def _keep_measuring(self, workplace: Workplace) -> None:
        """Keep the table's diff up to date, in a fifth of the time at most."""
        while await self._tool_ended.wait():
            await asyncio.sleep(1)
            self._tool_ended.clear()
            started = time.monotonic()
            with suppress(AgentError, OSError):  # the last look reports it
                self.attempt.tree, diff = await workplace.look()
                self.attempt.changes = diff.changes
            await asyncio.sleep(4 * (time.monotonic() - started))

    async def _check(self, workplace: Workplace) -> None:
        live = workplace.scope.live
        self.attempt.state = "checking"
        command = ["bash", "-c", "--", self._shared.check]
        code, output = await live.launcher.run(command, timeout=CHECK_SECONDS, env={**os.environ, **UNATTENDED})
        if code is None:
            output += f"\n[The check was stopped after {CHECK_SECONDS // 60} minutes.]"
        self.attempt.passed = code == 0
        self.attempt.check_output = clip_middle(live.checkout.clean(output).strip(), _CHECK_CHARACTERS)

    def _end(self, done: Done) -> None:
        """Set the outcome. The first one counts, so a cancel during the tidying up takes nothing away."""
        if self.attempt.state in ("working", "copying", "checking"):
            self.attempt.state = done.outcome
            self.attempt.reason = done.reason

    def _record(self) -> None:
        """Store the entry that ends the branch, with its label and its checkpoint. Only the first call does so."""
        if self._is_recorded:
            return
        self._is_recorded = True
        attempt = self.attempt
        session = self._conversation.session
        attempt.usage = session.usage
        attempt.doing = ""
        try:
            note = session.append(last_note(attempt))
            session.append(Label(note.id, attempt.label))
            if self._parent.checkpoints.has(self._parent.session, attempt.tree):
                session.append(Checkpoint(note.id, attempt.tree))
            self._parent.session.sync()
            attempt.entry = note.id
        finally:
            attempt.ended = time.monotonic()

    def _hear(self, event: Event) -> None:
        """Keep the table's row up to date."""
        attempt = self.attempt
        attempt.usage = self._conversation.session.usage
        match event:
            case events.ToolStarted(call):
                attempt.doing = f"{call.name} {one_line(' '.join(map(str, call.arguments.values())))}"
            case events.ToolFinished():
                attempt.doing = ""
                self._tool_ended.set()
            case events.Retry(reason):
                attempt.doing = f"Retrying: {reason}"
            case Notice(text, "warning"):
                self._shared.warn(text)
            case events.Refusal() if not self._parent.consent.ask:  # otherwise the user has seen it, or made it
                self._parent.emit(event)

    async def _ask(self, question: Question) -> str | None:
        """Put an attempt's question to the user, with its number."""
        ask = self._parent.consent.ask
        assert ask
        if question.kind != "limit":  # a limit is that of all attempts
            question.title = f"Attempt {self.attempt.number}: {question.title}"
        question.session = self._parent.session.id
        return await ask(question)
