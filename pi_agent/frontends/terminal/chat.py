"""Carries out what the keys ask for. What is sent during a run steers it, or waits in the session's queue."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import IO, Any, cast

from rich.text import Text

from pi_agent.api.decorators import Prompt
from pi_agent.api.functions import describe_exception
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Event
from pi_agent.core.messages import Content
from pi_agent.core.text import one_line, printable
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.terminal import away, clipboard
from pi_agent.frontends.terminal.activity import Activity
from pi_agent.frontends.terminal.approvals_command import ApprovalsCommand
from pi_agent.frontends.terminal.attention import Attention
from pi_agent.frontends.terminal.commands import AgentCommands
from pi_agent.frontends.terminal.completion import Completer
from pi_agent.frontends.terminal.dialogs import Dialogs
from pi_agent.frontends.terminal.editor import Action
from pi_agent.frontends.terminal.history import append_history, load_history
from pi_agent.frontends.terminal.live_area import LiveArea
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.model_commands import ModelCommands
from pi_agent.frontends.terminal.panels import Panels
from pi_agent.frontends.terminal.preferences import Preferences
from pi_agent.frontends.terminal.restore_dialog import ask_to_restore
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.session_commands import SessionCommands
from pi_agent.frontends.terminal.status import status_line
from pi_agent.frontends.terminal.transcript import Transcript, new_console
from pi_agent.frontends.terminal.try_command import TryCommand
from pi_agent.frontends.terminal.welcome import connect_a_model, greet
from pi_agent.frontends.terminal.wording import report_of
from pi_agent.frontends.terminal.work_commands import WorkCommands
from pi_agent.session.checkpoints.rewind import RestoreQuestion

Work = Coroutine[Any, Any, object]


class Chat:
    """Joins the screen to an agent. The built-in commands reach both through it.

    Attributes:
        agent: It is there once `run` has opened it.
    """

    agent: InterfaceAgent

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.editor = screen.editor
        self.transcript = Transcript(new_console(cast(IO[str], screen), force_terminal=True))
        self.dialogs = Dialogs(screen, self.transcript)
        self.attention = Attention(screen)
        self.preferences = Preferences(self)
        self._activity = Activity()
        self._panels = Panels(self.transcript)
        self._live_area = LiveArea(screen, self.transcript, self._panels, self._activity)
        self._tasks: set[asyncio.Task[object]] = set()  # all that the keys have started, queued or not
        self._beside: set[asyncio.Task[object]] = set()  # those that run at once, beside the queue
        self._context_tokens = 0
        self._is_open = False

    async def run(self, options: Options, prompt: str, *, pick: bool) -> None:
        """Talk until the user leaves. With `pick`, they first choose a session to resume."""
        self.screen.live = self._live_area.draw
        self.transcript.console.width = self.screen.size.columns
        sessions = SessionCommands(self)
        plugins = [
            AgentCommands(self),
            sessions,
            ModelCommands(self),
            self.preferences,
            ApprovalsCommand(self),
            TryCommand(self),
            WorkCommands(self),
            *away.schedule_plugins(options),
        ]
        ours: Options = {"ask": self._ask, "on_event": self._show, "plugins": plugins}
        greet(self.transcript, options)
        async with InterfaceAgent.open(**options | ours) as self.agent:
            self._is_open = True
            self._live_area.agent = self.agent
            self._equip_editor()
            self.preferences.apply(self.agent.settings)
            self.attention.watch(self.agent)
            self._enqueue(lambda: self._begin(sessions, pick=pick, fork=options.get("fork", False)))
            if prompt.strip():
                self._queue(prompt)
            try:
                await self._follow_keys()
            finally:
                await self._leave()

    async def _follow_keys(self) -> None:
        while True:
            action, text = await self.editor.actions.get()
            if action == "quit":
                return
            self._act(action, text)

    async def _ask(self, question: events.Question) -> str | None:
        with self.attention.waiting_for(question.title):
            if isinstance(question, RestoreQuestion):
                return await ask_to_restore(self.screen, self.dialogs, question)
            return await self.dialogs.ask(question)

    async def _begin(self, sessions: SessionCommands, *, pick: bool, fork: bool) -> None:
        """Show the conversation so far, and see that there is a model to talk to."""
        agent = self.agent
        has_picked = pick and await sessions.choose_session(fork=fork)
        if not has_picked:
            self.transcript.replay(agent.session)
        away.announce_news(self.transcript, agent.paths)
        if agent.providers[agent.model.provider].needs:
            await connect_a_model(self)
        if not agent.providers[agent.model.provider].needs:
            agent.connect()

    def _equip_editor(self) -> None:
        """Give the editor, which was drawn before the agent opened, its suggestions, status line and history."""
        editor = self.editor
        agent = self.agent
        completer = Completer(agent.paths.cwd, lambda: agent.commands, self.screen.refresh)
        completer.refresh()
        editor.suggest = completer.suggest
        editor.heard = True
        editor.is_busy = lambda: agent.busy or bool(self._beside)
        editor.status = lambda width: status_line(agent, self._context_tokens, self._panels.statuses, width)
        for text in load_history(agent.paths.home / "history"):
            editor.buffer.history.append_string(text)
        editor.buffer.reset(editor.buffer.document)  # which makes it read its history again

    async def _leave(self) -> None:
        self.agent.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self.agent.session.stored:
            resume = f"pi-agent --session {printable(self.agent.session.id)}"
            self.transcript.write([Text.assemble(("Resume with ", "dim"), resume)])

    def _act(self, action: Action, text: str) -> None:
        """Do what a key asks for. It waits for nothing, so that the next key is heard at once."""
        match action:
            case "interrupt":
                self._put_back(self.agent.cancel())
                for task in self._beside:
                    task.cancel()
            case "dequeue":
                self._put_back(self.agent.take_queued())
            case "shortcut":
                self._run_beside(self._command(text, echo=False))
            case "search_history":
                self._run_beside(self._search_history())
            case "paste_image":
                self._run_beside(self._paste_image())
            case _:
                self._send(text, follow_up=action == "follow_up")
        self.screen.app.invalidate()

    def _send(self, text: str, *, follow_up: bool) -> None:
        """Carry out a line from the editor: beside the run if there is one, and otherwise in its turn."""
        try:
            append_history(self.agent.paths.home / "history", self.agent.clean(text))
        except OSError as error:
            self.transcript.warn(f"The history was not saved: {explain(error)}")
        if follow_up:
            self._queue(text)
        elif self.agent.running and text.startswith("!"):
            self._run_beside(self._shell(text))
        elif self.agent.running or text in ("/quit", "/exit"):
            self._run_beside(self._steer(text))
        else:
            self._queue(text)

    async def _steer(self, text: str) -> None:
        """Run a command at once, or add a message to the run."""
        prompt = await self._command(text)
        if not prompt:
            return
        attachments = await self._attachments(prompt)
        send = partial(self.agent.send, prompt.text, attachments, _command_behind(prompt, text))
        if self.agent.running:
            await send()
        else:  # it finished while the files were read
            self._enqueue(send, text)

    def _queue(self, text: str) -> None:
        self._enqueue(lambda: self._carry_out(text), text)

    def _enqueue(self, work: Callable[[], Work], text: str = "") -> None:
        async def shown_as_work() -> object:
            self._activity.start()
            self.screen.app.invalidate()
            return await work()

        self._watch(self.agent.enqueue(shown_as_work, text))

    def _run_beside(self, work: Work) -> None:
        task = asyncio.create_task(work)
        self._beside.add(task)
        self._watch(task)

    def _watch(self, task: asyncio.Task[object]) -> None:
        """Keep track of a task until it ends, and show its error if it fails."""

        def ended(_: object) -> None:
            self._tasks.discard(task)
            self._beside.discard(task)
            if not task.cancelled():
                self._report(task.exception())
            self._context_tokens = self.agent.history.tokens
            self.screen.app.invalidate()

        self._tasks.add(task)
        task.add_done_callback(ended)

    def _report(self, error: BaseException | None) -> None:
        if isinstance(error, OSError):
            self.transcript.error(explain(error))
        elif error:
            self.transcript.error(describe_exception(error))

    async def _carry_out(self, text: str) -> None:
        """Run a shell command, a slash command or a prompt. It must be the queue's turn."""
        if text.startswith("!"):
            await self._shell(text)
            return
        if text.startswith("/"):
            await self.agent.load_skills()
        prompt = await self._command(text)
        if prompt:
            await self.agent.send(prompt.text, await self._attachments(prompt), _command_behind(prompt, text))

    async def _command(self, text: str, *, echo: bool = True) -> Prompt | None:
        """Run it, if it is a command. Returns what is to go to the model."""
        is_known = text.startswith("/") and text.split()[0][1:] in self.agent.commands
        if echo and is_known:
            self.transcript.echo(text)
        try:
            result = await self.agent.run_command(text)
        except AgentError:
            if not is_known:
                self.editor.put_back(text)
            raise
        if isinstance(result, str) and result:
            self.transcript.note(report_of(text, result), style="")
        return result if isinstance(result, Prompt) else None

    async def _attachments(self, prompt: Prompt) -> list[Content]:
        try:
            return await self.agent.attachments_for(prompt.users_text)
        except AgentError:
            self.editor.put_back(prompt.users_text)
            raise

    async def _shell(self, line: str) -> None:
        from pi_agent.frontends.terminal.shell_command import run_shell_command

        await run_shell_command(self, line)

    def _put_back(self, texts: list[str]) -> None:
        if texts:
            self.editor.put_back(*texts)

    async def _search_history(self) -> None:
        texts = dict.fromkeys(reversed(self.editor.buffer.history.get_strings()))
        chosen = await self.dialogs.pick("History", [Choice(text, one_line(text, 500)) for text in texts])
        if chosen:
            self.editor.put_back(chosen)

    async def _paste_image(self) -> None:
        path = await asyncio.to_thread(clipboard.save_image, self.agent.paths.cache / "pasted")
        self.editor.paste(f' @"{path}" ')

    def _show(self, event: Event) -> None:
        self._activity.follow(event)
        self._panels.follow(event)
        self.transcript.show(event)
        if self._is_open and not event.parent_call:
            self._follow(event)
        self.screen.refresh()

    def _follow(self, event: Event) -> None:
        self.attention.follow(event)
        match event:
            case events.Reply() | events.Moved():
                self._context_tokens = self.agent.history.tokens
            case events.Draft(text):
                self.editor.put_back(printable(text))
            case events.Done(outcome) if outcome != "finished":
                self._put_back(self.agent.take_queued())


def _command_behind(prompt: Prompt, typed: str) -> str:
    """The slash command that wrote this prompt, or nothing if the prompt is just what the user typed."""
    return "" if prompt.text == typed else typed
