"""Joins the screen to an agent: opens it, shows its events, and puts its questions to the user."""

from rich.text import Text

from pi_agent.config.paths import Paths
from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.text import printable
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.terminal import away
from pi_agent.frontends.terminal.actions import Actions
from pi_agent.frontends.terminal.activity import Activity
from pi_agent.frontends.terminal.commands.approvals import ApprovalsCommand
from pi_agent.frontends.terminal.commands.attempts import TryCommand
from pi_agent.frontends.terminal.commands.general import GeneralCommands
from pi_agent.frontends.terminal.commands.models import ModelCommands
from pi_agent.frontends.terminal.commands.sessions import SessionCommands
from pi_agent.frontends.terminal.commands.settings import SettingsCommand
from pi_agent.frontends.terminal.commands.work import WorkCommands
from pi_agent.frontends.terminal.completion import Completer
from pi_agent.frontends.terminal.history import load_history
from pi_agent.frontends.terminal.live_area import LiveArea
from pi_agent.frontends.terminal.panels import Panels
from pi_agent.frontends.terminal.restore_dialog import ask_to_restore
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.status import status_line
from pi_agent.frontends.terminal.view import View
from pi_agent.frontends.terminal.welcome import connect_a_model, greet
from pi_agent.session.checkpoints.rewind import RestoreQuestion

_COMMAND_GROUPS = (GeneralCommands, ModelCommands, SettingsCommand, ApprovalsCommand, TryCommand, WorkCommands)


class TerminalChat:
    """One stay in the terminal, from the greeting to the command that resumes the session."""

    # These two are there once `_is_open` is set.
    _agent: InterfaceAgent
    _actions: Actions

    def __init__(self, screen: Screen) -> None:
        self._view = View(screen)
        self._activity = Activity()
        self._panels = Panels(self._view.transcript)
        self._live_area = LiveArea(screen, self._view.transcript, self._panels, self._activity)
        self._sessions = SessionCommands(self._view, lambda: self._agent)
        self._context_tokens = 0
        self._is_open = False

    async def run(self, options: Options, prompt: str, *, pick: bool) -> None:
        """Talk until the user leaves. With `pick`, they first choose a session to resume."""
        self._view.screen.live = self._live_area.draw
        greet(self._view.transcript, options)
        paths = Paths.find(options.get("cwd"), options.get("home"))
        self._view.attention.show_title(paths.project.name)
        groups = [group(self._view, lambda: self._agent) for group in _COMMAND_GROUPS]
        plugins = [self._sessions, *groups, *away.schedule_plugins(paths)]
        ours: Options = {"ask": self._ask, "on_event": self._show, "plugins": plugins}
        async with InterfaceAgent.open(**options | ours) as self._agent:
            self._is_open = True
            self._live_area.agent = self._agent
            self._actions = Actions(self._agent, self._view, self._activity, on_end=self._measure_context)
            self._equip_editor()
            self._view.use_settings(self._agent.settings)
            self._view.attention.watch(self._agent)
            self._actions.enqueue(lambda: self._begin(pick=pick, fork=options.get("fork", False)))
            if prompt.strip():
                self._actions.queue_line(prompt)
            try:
                await self._actions.follow_keys()
            finally:
                self._say_how_to_resume()

    async def _begin(self, *, pick: bool, fork: bool) -> None:
        """Show the conversation so far, and see that there is a model to talk to."""
        agent = self._agent
        has_picked = pick and await self._sessions.choose_session(fork=fork)
        if not has_picked:
            self._view.transcript.replay(agent.session)
        away.announce_news(self._view.transcript, agent.paths)
        if agent.providers[agent.model.provider].needs:
            await connect_a_model(agent, self._view)
        if not agent.providers[agent.model.provider].needs:
            agent.connect()

    def _equip_editor(self) -> None:
        """Give the editor, which was drawn before the agent opened, its suggestions, status line and history."""
        editor = self._view.editor
        agent = self._agent
        completer = Completer(agent.paths.cwd, lambda: agent.commands, self._view.screen.refresh)
        completer.refresh()
        editor.suggest = completer.suggest
        editor.is_connected = True
        editor.is_busy = lambda: self._actions.busy
        editor.status = lambda width: status_line(agent, self._context_tokens, self._panels.statuses, width)
        for text in load_history(agent.paths.home / "history"):
            editor.buffer.history.append_string(text)
        editor.buffer.reset(editor.buffer.document)  # which makes it read its history again

    def _say_how_to_resume(self) -> None:
        if self._agent.session.stored:
            resume = f"pi-agent --session {printable(self._agent.session.id)}"
            self._view.transcript.write([Text.assemble(("Resume with ", "dim"), resume)])

    def _measure_context(self) -> None:
        """Count the tokens for the status line, which must not do so in every frame."""
        self._context_tokens = self._agent.history.tokens

    async def _ask(self, question: events.Question) -> str | None:
        with self._view.attention.waiting_for(question.title):
            if isinstance(question, RestoreQuestion):
                return await ask_to_restore(self._view.screen, self._view.dialogs, question)
            return await self._view.dialogs.ask(question)

    def _show(self, event: Event) -> None:
        self._activity.follow(event)
        self._panels.follow(event)
        self._view.transcript.show(event)
        if self._is_open and not event.parent_call:
            self._follow(event)
        self._view.screen.refresh()

    def _follow(self, event: Event) -> None:
        """Keep the title, the status line and the editor in step with the session's own events."""
        self._view.attention.follow(event)
        match event:
            case events.Reply() | events.Moved():
                self._measure_context()
            case events.Draft(text):
                self._view.editor.put_back(printable(text))
            case events.Done(outcome) if outcome != "finished":
                self._actions.take_back_after_failure()
