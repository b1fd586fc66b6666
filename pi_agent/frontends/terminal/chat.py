"""Carries out what the keys ask for. One job runs at a time, and what is sent meanwhile steers it or waits."""

import asyncio
import os
from collections.abc import Coroutine
from typing import IO, Any, cast

from rich.text import Text

from pi_agent.api.decorators import Prompt
from pi_agent.api.functions import describe_exception
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Event
from pi_agent.core.messages import Content, ToolCall, ToolResult
from pi_agent.core.messages import Text as TextBlock
from pi_agent.core.text import one_line, printable
from pi_agent.engine.agent import Agent
from pi_agent.engine.options import Options
from pi_agent.frontends.mentions import attachments_for
from pi_agent.frontends.terminal import clipboard
from pi_agent.frontends.terminal.commands import AgentCommands
from pi_agent.frontends.terminal.completion import Completer
from pi_agent.frontends.terminal.dialogs import Dialogs
from pi_agent.frontends.terminal.editor import Action
from pi_agent.frontends.terminal.history import append_history, load_history
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.session_commands import SessionCommands
from pi_agent.frontends.terminal.status import Activity, status_line
from pi_agent.frontends.terminal.transcript import Transcript, new_console
from pi_agent.frontends.terminal.welcome import connect_a_model, greet

Work = Coroutine[Any, Any, object]
_QUEUED_ROWS = 3
_BLANK_ROW = " "


class Chat:
    agent: Agent

    def __init__(self, screen: Screen) -> None:
        self.screen, self.editor = screen, screen.editor
        self.transcript = Transcript(new_console(cast(IO[str], screen), force_terminal=True), fold_hint=" (Ctrl-O)")
        self.dialogs = Dialogs(screen, self.transcript)
        self._activity = Activity()
        self._job: asyncio.Task[object] | None = None
        self._tasks: set[asyncio.Task[object]] = set()  # the job, and commands that run beside it
        self._waiting: list[str] = []  # unlike the agent's follow-ups, these can be commands, and wait for any job
        self._shells = 0
        self._context_tokens = 0
        self._tick: asyncio.TimerHandle | None = None

    async def run(self, options: Options, prompt: str, *, pick: bool) -> None:
        self.screen.live = self._live
        self.transcript.console.width = self.screen.size.columns
        sessions = SessionCommands(self)
        ours: Options = {"ask": self.dialogs.ask, "on_event": self._show, "plugins": [AgentCommands(self), sessions]}
        greet(self.transcript, options)
        async with Agent.open(**options | ours) as self.agent:
            self._equip_editor()
            self._waiting += [prompt] if prompt.strip() else []
            self._start(self._begin(sessions, pick=pick, fork=options.get("fork", False)))
            try:
                while (action := await self.editor.actions.get())[0] != "quit":
                    self._act(*action)
            finally:
                await self._leave()

    async def _begin(self, sessions: SessionCommands, *, pick: bool, fork: bool) -> None:
        if not (pick and await sessions.choose_session(fork=fork)):
            self.transcript.replay(self.agent.session.path_to(self.agent.session.head))
        if self.agent.runtime.models.sources[self.agent.model.provider].needs:
            await connect_a_model(self)
        if not self.agent.runtime.models.sources[self.agent.model.provider].needs:
            # A failure to connect is reported by the first prompt.
            connecting = self.agent.runtime.models.connect(self.agent.model)
            connecting.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _equip_editor(self) -> None:
        editor, runtime = self.editor, self.agent.runtime
        completer = Completer(runtime.paths.cwd, lambda: runtime.registry.commands, self.screen.refresh)
        completer.refresh()
        editor.suggest, editor.heard = completer.suggest, True
        editor.status = lambda width: status_line(self.agent, self._context_tokens, width)
        for text in load_history(runtime.paths.home / "history"):
            editor.buffer.history.append_string(text)
        editor.buffer.reset(editor.buffer.document)  # which makes it read its history again

    async def _leave(self) -> None:
        self._waiting.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        session = self.agent.session
        if session.stored:
            self.transcript.write(
                [Text.assemble(("Resume with ", "dim"), f"pi-agent --session {printable(session.id)}")]
            )

    def _act(self, action: Action, text: str) -> None:
        match action:
            case "interrupt":
                self._return_queued(self.agent.cancel())
                for task in self._tasks:
                    task.cancel()
            case "dequeue":
                self._return_queued(self.agent.take_queued())
            case "shortcut":
                self._spawn(self._command(text, echo=False))
            case "search_history":
                self._spawn(self._search_history())
            case "paste_image":
                self._spawn(self._paste_image())
            case _:
                self._spawn(self._send(text, follow_up=action == "follow_up"))
        self.screen.app.invalidate()

    async def _send(self, text: str, *, follow_up: bool) -> None:
        try:
            append_history(self.agent.runtime.paths.home / "history", self.agent.runtime.clean(text))
        except OSError as error:
            self.transcript.note(f"The history was not saved: {explain(error)}", "!", "yellow")
        if text in ("/quit", "/exit") and not follow_up:
            await self._command(text)  # whatever job is running
        elif self.agent.busy and not follow_up and text.startswith("!"):
            await self._shell(text)
        elif self.agent.busy and not follow_up:
            if prompt := await self._command(text):
                await self._steer(prompt.text)
        else:
            self._queue(text)

    async def _steer(self, text: str) -> None:
        attachments = await self._attachments(text)
        if self.agent.busy:
            self.agent.steer(text, attachments)
        else:  # it finished while the files were read
            self._queue(text)

    def _queue(self, text: str) -> None:
        self._waiting.append(text)
        self._next_job()

    def _next_job(self) -> None:
        if self._waiting and not self._job:
            self._start(self._carry_out(self._waiting.pop(0)))

    def _start(self, work: Work) -> None:
        def ended(_: object) -> None:
            self._job, self.editor.busy = None, bool(self._shells)
            self._next_job()

        self._job, self.editor.busy = self._spawn(work), True
        self._job.add_done_callback(ended)
        self._activity.start()

    def _spawn(self, work: Work) -> asyncio.Task[object]:
        def ended(task: asyncio.Task[object]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.transcript.note(
                    explain(error) if isinstance(error, OSError) else describe_exception(error), "✗", "red"
                )
            self._context_tokens = self.agent.conversation.history.tokens
            self.screen.app.invalidate()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    async def _carry_out(self, text: str) -> None:
        if text.startswith("!"):
            await self._shell(text)
            return
        if text.startswith("/"):
            await self.agent.runtime.load_skills()
        if prompt := await self._command(text):
            done = await self.agent.prompt(prompt.text, await self._attachments(prompt.text))
            if done.outcome != "finished":
                self._return_queued(self.agent.cancel())

    async def _command(self, text: str, *, echo: bool = True) -> Prompt | None:
        """Run it, if it is a command. Returns what is to go to the model."""
        is_known = text.startswith("/") and text.split()[0][1:] in self.agent.runtime.registry.commands
        if echo and is_known:
            self.transcript.echo(text)
        try:
            result = await self.agent.run_command(text)
        except AgentError:
            if not is_known:
                self.editor.put_back(text)
            raise
        if isinstance(result, Prompt):
            return result
        if result:
            self.transcript.note(result, style="")
        return None

    async def _attachments(self, text: str) -> list[Content]:
        try:
            return await attachments_for(self.agent, text)
        except AgentError:
            self.editor.put_back(text)
            raise

    async def _shell(self, line: str) -> None:
        """It may outlast the run that it began beside, and Esc must still reach it."""
        if not (command := line[1:].removeprefix("!").strip()):
            raise AgentError("Put a command after the !, such as !git status.")
        call, code, output = ToolCall(os.urandom(6).hex(), "!", {"command": command}), None, "Interrupted."
        self._show(events.ToolStarted(call))
        self._shells += 1
        try:
            code, output = await self.agent.shell(
                command, lambda text: self._show(events.ToolProgress(call.id, text)), share=not line.startswith("!!")
            )
            output = output.rstrip() + f"\n[Exit code {code}.]" * (code != 0)
        finally:
            self._shells -= 1
            self.editor.busy = bool(self._job or self._shells)
            self._show(events.ToolFinished(ToolResult(call.id, call.name, [TextBlock(output.lstrip("\n"))], code != 0)))

    def _return_queued(self, steering: list[str]) -> None:
        texts, self._waiting = [*steering, *self._waiting], []
        if texts:
            self.editor.put_back(*texts)

    async def _search_history(self) -> None:
        texts = dict.fromkeys(reversed(self.editor.buffer.history.get_strings()))
        if text := await self.dialogs.pick("History", [Choice(text, one_line(text, 500)) for text in texts]):
            self.editor.put_back(text)

    async def _paste_image(self) -> None:
        path = await asyncio.to_thread(clipboard.save_image, self.agent.runtime.paths.cache / "pasted")
        self.editor.paste(f' @"{path}" ')

    def _show(self, event: Event) -> None:
        self._activity.follow(event)
        self.transcript.show(event)
        if isinstance(event, events.Reply):
            self._context_tokens = self.agent.conversation.history.tokens
        self.screen.refresh()

    def _live(self) -> str:
        console, (height, width) = self.transcript.console, self.screen.size
        console.width = width
        if self.screen.dialog:
            return _BLANK_ROW  # so that nothing stands between a question and its detail
        rows = [*self.transcript.unfinished()[-max(2, height // 3) :], Text()]
        if self._job or self._activity.long_work:
            rows.append(self._activity.line(width))
            if self._tick:
                self._tick.cancel()
            self._tick = asyncio.get_running_loop().call_later(0.1, self.screen.app.invalidate)
        if self._job:
            queued = [f"steer: {text}" for text in self.agent.queued] + [f"next: {text}" for text in self._waiting]
            queued[_QUEUED_ROWS:] = [f"and {len(queued) - _QUEUED_ROWS} more"] * (len(queued) > _QUEUED_ROWS)
            rows += [Text(f"  {one_line(text, width - 3)}", "dim") for text in queued]
        with console.capture() as capture:
            console.print(Text("\n").join(rows), soft_wrap=True, end="")
        return capture.get() or _BLANK_ROW
