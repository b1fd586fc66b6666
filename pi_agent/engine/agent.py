"""The agent, as the terminal, the other interfaces and Python programs all use it."""

from __future__ import annotations

import asyncio
import os
import re
import traceback
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Unpack

from pi_agent.api.decorators import Prompt
from pi_agent.api.tools import Output
from pi_agent.config.settings import EFFORTS, MODES, Mode
from pi_agent.core.errors import AgentError, explain, suggest
from pi_agent.core.events import Done, Event, Notice, Outcome, Started
from pi_agent.core.messages import Content, ToolCall
from pi_agent.core.provider import Model
from pi_agent.engine import replies
from pi_agent.engine.budget import LimitReached
from pi_agent.engine.calls import RunningCall
from pi_agent.engine.commands import CommonCommands
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.options import Options
from pi_agent.engine.run import Input, Run
from pi_agent.engine.runtime import Runtime
from pi_agent.extensions.rank import Rank
from pi_agent.session import branching, compaction
from pi_agent.session.catalog import find_session, fork_session
from pi_agent.session.entries import Name, Note
from pi_agent.session.session import Session

_SHELL_SECONDS = 24 * 3600


class Agent:
    """Open one with `async with Agent.open(...) as agent`. It works on one prompt at a time."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        settings, options = runtime.settings, runtime.options
        model = runtime.models.resolve(settings.model)
        session = self._new_session(options.get("new_session_id"))
        self.conversation = Conversation(session, model, settings.effort, options.get("only_tools"))
        self._steering: list[Input] = []
        self._follow_ups: list[Input] = []
        self._outcome: Outcome = "finished"
        self._working: asyncio.Task[Done] | None = None
        self.commands = CommonCommands(self)
        runtime.registry.add("the agent", self.commands, Rank.PROGRAM)  # by its name, after an interface's own plugins
        if options.get("model") and (doubt := self.commands.doubt_about_model()):
            runtime.emit(Notice(doubt, "warning"))

    @classmethod
    @asynccontextmanager
    async def open(cls, **options: Unpack[Options]) -> AsyncIterator[Agent]:
        if unknown := options.keys() - Options.__annotations__:
            raise AgentError(f"Unknown option {min(unknown)!r}. {suggest(min(unknown), list(Options.__annotations__))}")
        runtime, agent = await Runtime.create(options), None
        try:
            agent = cls(runtime)
            if reference := options.get("session"):
                await agent.resume(reference, fork=options.get("fork", False))
            if name := options.get("name"):
                agent.session.append(Name(name))
            await runtime.servers.start(runtime.trust, options.get("mcp_servers") or {})
            await runtime.load_skills()
            if not runtime.consent.ask:  # a person can start typing, but a program expects every tool at once
                await runtime.servers.settle()
            yield agent
            if agent._outcome != "interrupted":
                await runtime.checkpoints.settle()
        finally:
            if agent and (working := agent._working):
                working.cancel()
                await asyncio.wait([working])
            await runtime.close()
            if agent:
                agent.session.close()

    @property
    def session(self) -> Session:
        return self.conversation.session

    @property
    def model(self) -> Model:
        return self.conversation.model

    @property
    def busy(self) -> bool:
        return self._working is not None

    @property
    def queued(self) -> list[str]:
        return [text for text, _ in self._steering + self._follow_ups]

    async def prompt(self, text: str, attachments: Sequence[Content] = ()) -> Done:
        """Run a prompt or a slash command, then any follow-ups. A failure is an outcome, not an exception."""
        while self._working and self._working.cancelling():
            await asyncio.wait([self._working])
        self.require_idle()
        if self._outcome != "finished":
            self.cancel()  # what was queued belongs to the run that failed
        done = await self._supervise((text, list(attachments)))
        while done.outcome == "finished" and (waiting := self._steering or self._follow_ups):
            done = await self._supervise(waiting.pop(0))
        return done

    async def stream(self, text: str, attachments: Sequence[Content] = ()) -> AsyncIterator[Event]:
        """`prompt`, as its events. Closing the iterator early cancels the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self.runtime.bus.listeners.append(queue.put_nowait)
        running = asyncio.create_task(self.prompt(text, attachments))
        running.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            running.result()
        finally:
            self.runtime.bus.listeners.remove(queue.put_nowait)
            running.cancel()
            await asyncio.wait([running])

    def steer(self, text: str, attachments: Sequence[Content] = ()) -> None:
        """Add a message before the run's next request."""
        self._steering.append((text, list(attachments)))

    def follow_up(self, text: str, attachments: Sequence[Content] = ()) -> None:
        """Add a prompt for when the run has finished."""
        self._follow_ups.append((text, list(attachments)))

    def take_queued(self) -> list[str]:
        """The queued texts, which will then not be sent."""
        unsent = self.queued
        self._steering.clear()
        self._follow_ups.clear()
        return unsent

    def cancel(self) -> list[str]:
        """Interrupt the run, and take the queued texts."""
        if self._working:
            self._working.cancel()
        return self.take_queued()

    async def run_command(self, line: str) -> str | Prompt | None:
        """Run `/NAME TEXT`. Anything else, such as a sentence that begins with a path, comes back as a Prompt."""
        commands = self.runtime.registry.commands
        match = re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", line.strip(), re.DOTALL)
        if not match or (match[1] not in commands and os.path.exists(f"/{match[1]}")):
            return Prompt(line)
        if not (command := commands.get(match[1])):
            raise AgentError(f"There is no command /{match[1]}. {suggest(match[1], list(commands))}")
        call = RunningCall(self._new_run().caller, "", command.owner)
        return await call.keeping_state(command.run(match[2] or "", call))

    async def call_tool(self, name: str, /, **arguments: Any) -> Output:
        """Call any loaded tool with no model, through the usual guards. Nothing enters the conversation."""
        call = ToolCall(os.urandom(6).hex(), name, arguments)
        return await self._new_run().caller.execute(call, tool=self.runtime.registry.tools.get(name))

    async def shell(
        self, command: str, on_output: Callable[[str], None] | None = None, *, share: bool = True
    ) -> tuple[int | None, str]:
        """Run the user's own command, outside the sandbox, and `share` it with the model. Returns code and output."""
        runtime, run = self.runtime, self.runtime.launcher.run
        await runtime.checkpoints.before_change()
        code, output = await run(["bash", "-c", command], timeout=_SHELL_SECONDS, on_output=on_output, confined=False)
        note = runtime.clean(f"The user ran `{command}` (exit code {code}):\n{output}")
        if share and self.busy:
            self.conversation.held_notes.append(note)
        elif share:
            self.conversation.record_held_notes()
            runtime.checkpoints.begin(self.session, self.conversation.append(Note(note)).id)
        return code, output

    def set_model(self, name: str) -> None:
        self.conversation.model = self.runtime.models.resolve(name)

    def set_effort(self, effort: str | None) -> None:
        if effort is not None and effort not in EFFORTS:
            raise AgentError(f"There is no effort {effort!r}. {suggest(effort, list(EFFORTS))}")
        self.conversation.effort = effort

    async def set_permissions(self, mode: Mode) -> None:
        if mode not in MODES:
            raise AgentError(f"There is no permission mode {mode!r}. {suggest(mode, list(MODES))}")
        self.runtime.policy.mode = mode
        await self.runtime.skills.workers.close()  # a running process keeps the sandbox that it started in

    async def compact(self, focus: str = "") -> bool:
        """Replace older turns with a summary. False if they are too few to gain from one."""
        self.require_idle()
        self.runtime.budget.start_prompt()
        worth_it = compaction.would_shrink(self.conversation.history, self.model)
        return worth_it and await replies.compact(self.runtime, self.conversation, focus)

    async def branch(
        self,
        entry: str,
        *,
        restore_files: bool = False,
        summarise: bool = False,
        on_moved: Callable[[branching.Branched], None] = lambda _: None,
    ) -> branching.Branched:
        """Continue from just before a user message, or just after any other entry, named by id or label.

        `on_moved` hears of the move at once, even if the summary then fails or the call is cancelled.
        """
        self.require_idle()
        runtime, conversation = self.runtime, self.conversation
        target, ask = self.session.find(entry), runtime.consent.ask
        try:
            moved = await branching.branch(
                self.session, target, runtime.checkpoints, restore_files=restore_files, confirm=ask, on_moved=on_moved
            )
        finally:
            conversation.follow_head()
        if summarise and moved.moved and moved.left:
            runtime.budget.start_prompt()
            summary = await replies.summarise(runtime, conversation, moved.left, "Summarising the branch")
            conversation.append(Note(f"The user went back to here. On the branch that they left:\n{summary}"))
        await runtime.load_skills()
        return moved

    async def resume(self, reference: str | Path, *, fork: bool = False) -> None:
        """Switch to a stored session, by id, name or path, and to its model unless the caller chose one."""
        self.require_idle()
        runtime = self.runtime
        path = find_session(runtime.paths, str(reference))
        if fork or not runtime.session_folder:
            await self._switch(fork_session(runtime.paths, Session.read(path), runtime.session_folder))
        elif path != self.session.path:
            await self._switch(Session.open(path))
        if stored := self.conversation.history.model:
            if not (runtime.options.get("model") or os.environ.get("PI_AGENT_MODEL")):
                with suppress(AgentError):  # its provider may be gone
                    self.set_model(stored.model)
            if not (runtime.options.get("effort") or os.environ.get("PI_AGENT_EFFORT")) and stored.effort in EFFORTS:
                self.set_effort(stored.effort)
        if self.session.header.project != str(runtime.paths.project):
            runtime.emit(
                Notice(f"This session began in {self.session.header.project}, and continues in {runtime.paths.cwd}.")
            )

    async def fork(self) -> None:
        """Continue in a copy of this session."""
        self.require_idle()
        await self.runtime.checkpoints.settle()
        await self._switch(fork_session(self.runtime.paths, self.session, self.runtime.session_folder))

    async def new_session(self) -> None:
        self.require_idle()
        await self._switch(self._new_session())

    def _new_session(self, id: str | None = None) -> Session:
        return Session.create(self.runtime.session_folder, self.runtime.paths.project, id=id)

    async def _switch(self, session: Session) -> None:
        await self.runtime.checkpoints.settle()
        self.conversation.record_held_notes()
        self.session.close()
        self.runtime.consent.forget()
        self.conversation.session = session
        self.conversation.follow_head()

    def require_idle(self) -> None:
        if self._working and self._working is not asyncio.current_task():
            raise AgentError("The agent is still working. Wait for it, or interrupt it first.")

    def _new_run(self) -> Run:
        return Run(self.runtime, self.conversation, self.runtime.emit, self._steering)

    async def _supervise(self, given: Input) -> Done:
        """However the work ends, this emits one Done."""
        runtime = self.runtime
        runtime.budget.start_prompt()
        runtime.emit(Started(self.session.id, self.model.name))
        self._working = asyncio.create_task(self._work(given))
        try:
            done = await self._working
        except asyncio.CancelledError:
            done = Done("interrupted", reason="Interrupted.")
        except (AgentError, OSError) as error:
            done = Done("limit" if isinstance(error, LimitReached) else "failed", reason=runtime.clean(explain(error)))
        except Exception as error:  # a plugin's bug, or ours, must not end the session
            done = Done("failed", reason=runtime.clean("".join(traceback.format_exception(error))))
        finally:
            self._working = None
        done.usage, self._outcome = runtime.budget.usage, done.outcome
        runtime.emit(done)
        if (caller := asyncio.current_task()) and caller.cancelling():
            raise asyncio.CancelledError
        return done

    async def _work(self, given: Input) -> Done:
        text, attachments = given
        if not text.strip() and not attachments:
            raise AgentError("The prompt is empty.")
        self.runtime.models.connect(self.model)
        await self.runtime.load_skills()
        if not isinstance(result := await self.run_command(text), Prompt):
            return Done("finished", result or "")
        tools = list(self.runtime.registry.tools)
        for name in set(self.conversation.only_tools or ()) - set(tools):
            self.runtime.emit(Notice(f"--tools names {name!r}, which is not loaded. {suggest(name, tools)}", "warning"))
        done = await self._new_run().answer((result.text, attachments))
        self.session.sync()
        return done
