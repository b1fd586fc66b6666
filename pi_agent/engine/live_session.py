"""What lives while one client has a session open: its queue, its grants, its jobs and its budget."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from pi_agent.api.context import When
from pi_agent.api.tools import Hook
from pi_agent.builtin.jobs import Jobs
from pi_agent.config.settings import MODES, Mode
from pi_agent.core.events import Emit, Event, Notice, Question
from pi_agent.engine.budget import Budget
from pi_agent.engine.checkout import Checkout
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.display import Display
from pi_agent.engine.inbox import Inbox, Message
from pi_agent.engine.listeners import Listeners
from pi_agent.engine.options import Options
from pi_agent.engine.output import cap
from pi_agent.engine.queue import QueuesByOwner, WorkQueue
from pi_agent.extensions.plugin import Plugin, short_name
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.registry import Registry
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.tracker import Tracker
from pi_agent.session.entries import Note
from pi_agent.session.session import Session

if TYPE_CHECKING:
    from pi_agent.builtin.answers.schemas import Schema

T = TypeVar("T")

MAX_HOOK_WARNINGS = 3


class LiveSession:
    """The state that a session shares with its sub-agents. The functions that act on it take a `Scope`.

    `/new` and `/resume` keep this object, with its jobs and its cost so far, and put another stored session in it.

    Attributes:
        folder: Where its sessions are stored, if they are.
        policy: What the user allows, as narrowed by plugins.
        sandboxes: An unattended session has its own, so that no process that it starts outlives it.
        started: The plugins that have gone live in this session.
        observers: Where `on_event` hooks run, in order, and away from the run.
        running_call: The id of the tool call that the current task is part of.
        output_schema: That of the last prompt. It also holds for the runs that follow, such as a skill's.
    """

    def __init__(self, checkout: Checkout, conversation: Conversation, folder: Path | None, options: Options) -> None:
        settings = checkout.project.settings
        self.checkout = checkout
        self.host = checkout.host
        self.paths = checkout.paths
        self.conversation = conversation
        self.folder = folder
        self.options = options
        self.is_unattended = options.get("unattended", False)
        self.listeners = Listeners()
        self.tell_hooks: Emit = lambda _: None
        self.queue = WorkQueue()
        self.observers = QueuesByOwner()
        self.budget = Budget(settings, options, self.emit)
        self.display = Display(self.emit)
        self.policy = Policy(self.paths, settings, unattended=self.is_unattended)
        self.consent = Consent(self._ask if options.get("ask") else None, self.paths)
        self.sandboxes = SandboxPool(self.emit) if self.is_unattended else checkout.sandboxes
        self.launcher = Launcher(self.policy, self.consent, self.host.keys, checkout.secrets, self.sandboxes)
        self.checkpoints = Checkpoints(self.paths, self.emit, settings.checkpoints and not self.paths.copy_of)
        self.tracker = Tracker(self.checkpoints, self.policy, self.consent, self.launcher.has_left_running)
        self.jobs = Jobs()
        self.registry = Registry(self.emit, [checkout.registry, self.host.registry])

        self.started: dict[str, Plugin] = {}
        self.hook_failures: Counter[Hook] = Counter()
        self.running_call: ContextVar[str] = ContextVar("running_call", default="")
        self.output_schema: Schema | None = None
        self.is_closing = False
        self.is_open = True
        self.wake_is_queued = False
        self._mode_limits: dict[tuple[str, str], Mode] = {}  # by plugin, and by the session in which it was set
        self._background: set[asyncio.Task[Any]] = set()
        self.apply_mode()

    @property
    def session(self) -> Session:
        return self.conversation.session

    def new_session(self) -> Session:
        return Session.create(self.folder, self.paths.project, unattended=self.is_unattended)

    # Events and questions

    def emit(self, event: Event) -> None:
        """Send an event to the listeners and the hooks, under this session's id unless it has one."""
        if not event.session:
            event = replace(event, session=self.session.id)  # a copy, as other sessions may hear it too
        self.listeners.emit(event)
        self.tell_hooks(event)

    def warn_of(self, hook: Hook, problem: str) -> None:
        """Report a hook that failed, a few times at most. The model hears once of a skill that it could mend."""
        self.hook_failures[hook] += 1
        count = self.hook_failures[hook]
        problem = self.checkout.clean(problem)
        skill = short_name(hook.owner)
        if count < MAX_HOOK_WARNINGS:
            self.emit(Notice(problem, "warning", skill))
        elif count == MAX_HOOK_WARNINGS:
            self.emit(Notice(f"{problem}\nFurther failures of that hook are not shown.", "warning", skill))
        plugin = self.registry.plugins.get(hook.owner)
        if count == 1 and plugin and plugin.rank in (Rank.PROJECT, Rank.USER):
            self.conversation.held_notes.append(Note(problem))

    async def _ask(self, question: Question) -> str | None:
        """Ask the user, in the name of this session and of the call that is running."""
        ask = self.options["ask"]
        assert ask
        question.session = question.session or self.session.id
        question.call_id = question.call_id or self.running_call.get()
        with self.tracker.paused(question.call_id):
            return await ask(question)

    def message_from(self, skill: str, text: str, when: When = "now") -> Message:
        """A skill's message, with secrets blanked, and no longer than a tool's result."""
        return Message(cap(self.checkout.clean(text), self.paths), when=when, sender=skill)

    def may_wake(self, message: Message, inbox: Inbox) -> bool:
        """Whether a message may start a run, or keep one going. A skill that is at its limit waits for the user."""
        if not message.sender or self.budget.allow_wake(message.sender):
            return True
        inbox.hold(message.sender)
        return False

    # Permissions

    @property
    def narrowed_by(self) -> list[str]:
        """The plugins that hold the mode below what the user chose."""
        chosen = MODES.index(self.checkout.policy.mode)
        return [owner for (owner, _), mode in self._mode_limits.items() if MODES.index(mode) < chosen]

    def limit_mode(self, owner: str, session_id: str, mode: Mode | None) -> None:
        """Set one plugin's limit on the permissions, or lift it with None."""
        if mode:
            self._mode_limits[owner, session_id] = mode
        else:
            self._mode_limits.pop((owner, session_id), None)
        self.apply_mode()

    def lift_mode_limits(self, *, owner: str = "", session_id: str = "") -> None:
        """Lift the limits of a plugin that has gone, or of a session that has ended."""
        for key in [key for key in self._mode_limits if key[0] == owner or key[1] == session_id]:
            del self._mode_limits[key]
        self.apply_mode()

    def apply_mode(self) -> None:
        """Set the mode in force: the narrowest of the user's choice and the plugins' limits."""
        self.policy.mode = min([self.checkout.policy.mode, *self._mode_limits.values()], key=MODES.index)
        self.policy.mode_was_chosen = self.checkout.policy.mode_was_chosen
        self.policy.narrowed_by = ", ".join(map(short_name, self.narrowed_by))

    # Work beside the queue

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work for a plugin's context. It ends with the session at the latest."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    @property
    def has_background(self) -> bool:
        return bool(self._background)

    def interrupt(self) -> None:
        """Cancel the work whose turn it is. If there is none, cancel what skills' threads have started."""
        if self.queue.busy:
            self.queue.interrupt()
            return
        for task in self._background:
            task.cancel()

    async def cancel_background(self) -> None:
        for task in self._background:
            task.cancel()
        if self._background:
            await asyncio.wait(self._background)

    def when_idle(self, work: Callable[[], Awaitable[object]]) -> None:
        """Queue work that nobody waits for. Its failure becomes a warning."""
        if self.paths.copy_of:  # a copy is never idle: it has one run, outside its queue, and ends with that
            return

        def report(task: asyncio.Task[object]) -> None:
            if task.cancelled():
                return
            error = task.exception()
            if error:
                self.emit(Notice(self.checkout.clean(str(error) or repr(error)), "warning"))

        self.queue.submit(work).add_done_callback(report)
