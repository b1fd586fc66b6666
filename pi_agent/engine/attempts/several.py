"""Starts several attempts at one prompt, from the session's present point. It must be the queue's turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Notice
from pi_agent.core.messages import Assistant, User
from pi_agent.core.provider import Model
from pi_agent.engine.attempts.one import AttemptRun, Shared
from pi_agent.engine.attempts.workplace import require_base, require_copyable
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.inbox import Message
from pi_agent.engine.run import Run
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills
from pi_agent.session.attempts import MAX_ATTEMPTS, Attempt, Branch, next_number
from pi_agent.session.drift import note_on_drift
from pi_agent.session.entries import Move, Note

Watch = Callable[[list[Attempt]], Awaitable[object]]

_CACHE_SECONDS = 300
_WORTH_A_WAIT = 10_000  # tokens
_LONGEST_WAIT = 20  # seconds


async def try_several(
    scope: Scope, message: Message, count: int, model_names: Sequence[str], check: str, watch: Watch | None
) -> list[Attempt]:
    """Run the attempts, and return them. The session stays where it is.

    When `watch` returns, the attempts that still run are interrupted.
    """
    live = scope.live
    models = _models(scope, count, model_names)
    require_copyable(live)
    if not message.text.strip():
        raise AgentError("The prompt is empty.")
    for connecting in [live.host.models.connect(model) for model in models]:
        await asyncio.shield(connecting)  # before the copying takes the processor, and before anything is stored
    live.budget.start_prompt()
    opening, start = await _store_prompt(scope, message, check)

    async def base() -> str:
        await live.checkpoints.settle()
        return require_base(live, live.session.checkpoints.get(opening.id))

    shared = Shared(scope, opening, check, base, _once_each(scope))
    runs = []
    for number, model in enumerate(models, next_number(live.session)):
        runs.append(AttemptRun(shared, Attempt(number, model.name, opening.id), _conversation(scope, start, model)))
    tasks = []
    for run in runs:
        tasks.append(asyncio.create_task(run.run(partial(_wait_for_cache, scope, run, runs))))
        run.attempt.stop = partial(_interrupt, tasks[-1])
    attempts = [run.attempt for run in runs]
    try:
        await asyncio.sleep(0)  # a task that is cancelled before it starts would record nothing
        await base()  # with no checkpoint, they all end here
        if watch:
            await watch(attempts)
        else:
            await asyncio.wait(tasks)
    finally:
        await _end_all(tasks)
    return attempts


def _models(scope: Scope, count: int, names: Sequence[str]) -> list[Model]:
    """A model for each attempt, taken in turn."""
    if not 1 <= count <= MAX_ATTEMPTS:
        raise AgentError(f"The number of attempts must be from 1 to {MAX_ATTEMPTS}.")
    if len(names) > count:
        raise AgentError(f"{len(names)} models need at least {len(names)} attempts, and {count} were asked for.")
    models = [scope.live.host.models.resolve(name) for name in names] or [scope.conversation.model]
    return list(islice(cycle(models), count))


async def _store_prompt(scope: Scope, message: Message, check: str) -> tuple[User, str]:
    """Store what all attempts share, and step back. Returns the prompt, and the entry at which they part."""
    conversation = scope.conversation
    session = conversation.session
    await load_skills(scope)
    conversation.stop_reason = ""
    has_moved = session.moved
    conversation.inbox.add_first(message)
    try:
        opening = await Run(scope).open(message)
    finally:
        conversation.inbox.remove(message)
    if not opening:
        raise AgentError("The prompt was taken back.")
    scope.live.checkpoints.begin(session, opening.id)
    if has_moved:
        drift = await note_on_drift(session, scope.live.checkpoints, opening)
        if drift:
            session.append(Note(scope.live.checkout.clean(drift), kind="drift"))
    text = "For this prompt you work in a copy of the project. Changes to files are kept, but commits are not."
    if check:
        text += f" This command then checks the result: {scope.live.checkout.clean(check)}"
    note = session.append(Note(text, kind="copy"))
    session.append(Move(opening.parent, with_files=True))
    conversation.follow_head()
    return opening, note.id


def _conversation(scope: Scope, start: str, model: Model) -> Conversation:
    parent = scope.conversation
    conversation = Conversation(Branch.of(parent.session, start), model, parent.effort, parent.only_tools)
    conversation.tool_limits = dict(parent.tool_limits)
    return conversation


async def _wait_for_cache(scope: Scope, run: AttemptRun, runs: list[AttemptRun]) -> None:
    """If a long prompt is not cached, wait until the first attempt with this model has begun to get its reply."""
    leader = next(other for other in runs if other.attempt.model == run.attempt.model)
    history = scope.conversation.history
    last = next((entry for entry in reversed(history.visible) if isinstance(entry, Assistant)), None)
    is_cached = last and time.time() - last.time < _CACHE_SECONDS and run.attempt.model.endswith(f"/{last.model}")
    if run is not leader and not is_cached and history.tokens > _WORTH_A_WAIT:
        with suppress(TimeoutError):
            await asyncio.wait_for(leader.answering.wait(), _LONGEST_WAIT)


def _once_each(scope: Scope) -> Callable[[str], None]:
    """A function that shows each warning only once, however many attempts give it."""
    shown = set()

    def warn(text: str) -> None:
        if text not in shown:
            shown.add(text)
            scope.emit(Notice(text, "warning"))

    return warn


def _interrupt(task: asyncio.Task[None]) -> None:
    """Cancel an attempt, but only once, or it would be cut off again while it stores its files."""
    if not task.cancelling():
        task.cancel()


async def _end_all(tasks: list[asyncio.Task[None]]) -> None:
    """Stop the attempts and wait for them, even through a cancel, so that no process or copy stays."""
    for task in tasks:
        _interrupt(task)
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
