"""Tells a user who looks elsewhere how things stand: with the title, the bell and a notification."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pi_agent.config.settings import Settings
from pi_agent.core import events
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.markdown import inline
from pi_agent.frontends.terminal.notifications import notification
from pi_agent.frontends.terminal.screen import Screen

_JUST_NOW_SECONDS = 2.0  # for this long after a key, the user is taken to be looking
_ENDINGS = {"finished": "done", "failed": "failed", "limit": "stopped"}


class Attention:
    """Follows the runs and the questions. It rings only once `watch` has given it the agent."""

    def __init__(self, screen: Screen) -> None:
        self.settings = Settings()
        self._screen = screen
        self._project = ""
        self._agent: InterfaceAgent | None = None
        self._questions = 0  # that are waiting
        self._began: float | None = None  # when the first of the runs that follow each other began
        self._last_run: events.Done | None = None
        self._attempts: tuple[Callable[[], bool], float] | None = None  # whether they still run, and since when
        self._unseen_ending = ""  # stays in the title until the next key
        self._last_key = 0.0
        self._sending: set[asyncio.Task[None]] = set()

    def show_title(self, project: str) -> None:
        """Keep the title up to date from now on. A question can come before the agent is open."""
        self._project = project
        self._screen.before_frame = self._update

    def watch(self, agent: InterfaceAgent) -> None:
        self._agent = agent
        self._screen.app.key_processor.before_key_press += self._see_key

    def follow(self, event: events.Event) -> None:
        """Takes the session's own events, and none of a sub-agent's."""
        if isinstance(event, events.Started) and self._began is None:
            self._began = time.monotonic()
        elif isinstance(event, events.Done):
            self._last_run = event

    def follow_attempts(self, are_running: Callable[[], bool]) -> None:
        """Call the user when attempts have ended. Their table stays open, so the agent is still busy then."""
        self._attempts = are_running, time.monotonic()

    @contextmanager
    def waiting_for(self, question: str) -> Iterator[None]:
        """Holds for as long as the user is needed. Someone who answers question after question is not called."""
        call = None
        delay = self._seconds_still_looking()
        # Outside a run, a question that comes straight after a key is one that the user's own command asks.
        if self._agent and (self._agent.running or not delay):
            call = asyncio.get_running_loop().call_later(delay, self._notify, self._agent, f"Needs you: {question}")
        self._questions += 1
        try:
            yield
        finally:
            self._questions -= 1
            if call:
                call.cancel()

    def _seconds_still_looking(self) -> float:
        return max(0, self._last_key + _JUST_NOW_SECONDS - time.monotonic())

    def _see_key(self, _: object) -> None:
        self._last_key = time.monotonic()
        self._unseen_ending = ""

    def _update(self) -> None:
        if self._agent:
            self._check_runs(self._agent)
            self._check_attempts(self._agent)
        self._screen.title = f"{one_line(self._project, 40)}: {self._state()} · pi-agent"

    def _state(self) -> str:
        agent = self._agent
        if self._questions:
            return "needs you"
        if not agent:
            return "working"
        is_choosing = self._screen.dialog or self._screen.cover  # a picker keeps the agent busy, too
        if agent.running or self._attempts or (agent.busy and not is_choosing):
            return "working"
        return self._unseen_ending or "ready"

    def _check_runs(self, agent: InterfaceAgent) -> None:
        """Tell the user once the agent is idle, so that a queued follow-up counts as more of the same work."""
        if self._began is None or agent.busy:
            return
        seconds = time.monotonic() - self._began
        done = self._last_run
        self._began = None
        self._last_run = None
        if not done or done.outcome == "interrupted":  # whoever interrupted it is there
            return
        self._unseen_ending = _ENDINGS[done.outcome]
        if seconds >= self.settings.notify_after:
            self._notify(agent, _summary(done))

    def _check_attempts(self, agent: InterfaceAgent) -> None:
        """Tell the user once the last attempt has ended."""
        if not self._attempts:
            return
        are_running, began = self._attempts
        if are_running():
            return
        self._attempts = None
        self._unseen_ending = "done"
        if time.monotonic() - began >= self.settings.notify_after and not self._seconds_still_looking():
            self._notify(agent, "Done: the attempts are ready to compare")

    def _notify(self, agent: InterfaceAgent, text: str) -> None:
        how = self.settings.notify
        if how in (True, "both", "bell"):
            self._screen.alert("\a")
        if how in (True, "both", "desktop") and self._screen.has_window:
            task = asyncio.create_task(self._send(f"pi-agent · {self._project}", agent.clean(text)))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _send(self, title: str, body: str) -> None:
        self._screen.alert(await asyncio.to_thread(notification, title, body))


def _summary(done: events.Done) -> str:
    """How the run ended, and the first line of its answer or of the reason."""
    ending = _ENDINGS[done.outcome].capitalize()
    first_line = (done.reason or done.text).strip().partition("\n")[0].lstrip("# ")
    return f"{ending}: {inline(first_line[:1_000]).plain}" if first_line else ending
