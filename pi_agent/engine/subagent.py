"""Runs a sub-agent, in a linked session of its own, under the same permissions and budget."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct, structs

from pi_agent.config.settings import checked_effort
from pi_agent.core import events
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Done, Event
from pi_agent.core.messages import Assistant, Text, ToolResult, Usage
from pi_agent.core.text import one_line
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.inbox import Message
from pi_agent.engine.prompts import supervise
from pi_agent.engine.run import Run
from pi_agent.engine.scope import Scope
from pi_agent.engine.tool_choice import find_tool
from pi_agent.session.entries import Spend, State, Subagent
from pi_agent.session.locate import SUBAGENTS
from pi_agent.session.session import Session
from pi_agent.session.subagents import TASK_CHARACTERS

MAX_AGENT_DEPTH = 2
_REASON_CHARACTERS = 500
_FORKED = "This call is the parent agent's, and still runs. You are a copy of that agent, with a task of your own."


class Assignment(Struct, frozen=True):
    """The parameters of `Context.run_agent`."""

    task: str
    tools: list[str] | None
    instructions: str
    model: str | None
    effort: str | None
    fork: bool
    isolated: bool


async def run_subagent(scope: Scope, assignment: Assignment, progress: Callable[[str], None]) -> str:
    """Return the sub-agent's answer, or raise AgentError. `progress` gets a line for each of its steps."""
    if scope.agent_depth >= MAX_AGENT_DEPTH:
        raise AgentError(f"Sub-agents may be only {MAX_AGENT_DEPTH} deep. Do the task yourself.")
    conversation = _new_conversation(scope, assignment)
    session = conversation.session
    child = replace(scope, conversation=conversation, nesting=0, agent_depth=scope.agent_depth + 1)
    parent = scope.conversation.session
    task = one_line(scope.live.checkout.clean(assignment.task), TASK_CHARACTERS)
    record = parent.append(Subagent(session.id, parent.head, scope.parent_call or "", task))
    started = time.monotonic()
    try:
        done = await _work(child, assignment, progress)
    finally:
        _close(scope, conversation)
    done.usage = session.usage
    parent.append(_ended(record, done, time.monotonic() - started))
    child.emit(done)
    if done.outcome == "interrupted":
        raise asyncio.CancelledError
    if done.outcome != "finished":
        raise AgentError(f"The sub-agent did not finish: {done.reason}")
    return done.text


async def _work(child: Scope, assignment: Assignment, progress: Callable[[str], None]) -> Done:
    """Do the task, in the project or in a copy. However that ends, the result is a Done."""
    message = Message(assignment.task)
    child.conversation.inbox.add(message)

    def report_step(event: Event) -> None:
        line = _step_line(event) if event.session == child.conversation.session.id else ""
        if line:
            progress(f"{line}\n")

    async def answer(where: Scope) -> Done:
        return await supervise(where, lambda: Run(where).answer(message, _instructions(assignment)))

    child.live.listeners.append(report_step)
    try:
        if not assignment.isolated:
            return await answer(child)
        from pi_agent.engine.attempts.isolated import run_isolated

        return await run_isolated(child, answer)
    except asyncio.CancelledError:
        return Done("interrupted", reason="Interrupted.")
    except (AgentError, OSError) as error:
        return Done("failed", reason=explain(error))
    finally:
        child.live.listeners.remove(report_step)


def _ended(record: Subagent, done: Done, seconds: float) -> Subagent:
    reason = one_line(done.reason.partition("\n\n")[0], _REASON_CHARACTERS)
    return structs.replace(record, outcome=done.outcome, reason=reason, seconds=round(seconds, 3), cost=done.usage.cost)


def _new_conversation(scope: Scope, assignment: Assignment) -> Conversation:
    """The sub-agent's conversation, which has its parent's model, tools and limits unless it was given others."""
    live = scope.live
    parent = scope.conversation
    model = live.host.models.resolve_known(assignment.model) if assignment.model else parent.model
    only_tools = parent.only_tools
    if assignment.tools is not None:
        only_tools = [find_tool(scope, name).spec.name for name in assignment.tools]
    folder = live.folder / SUBAGENTS if live.folder and parent.session.stored else None
    session = Session.create(folder, live.paths.project, origin=parent.session.id)
    effort = checked_effort(assignment.effort) or parent.effort
    if assignment.fork:
        _copy_branch(parent.session, session)
    else:  # a guard that keeps its rules in its state must find them here too
        for skill, value in parent.history.state.items():
            session.append(State(skill, value))
    conversation = Conversation(session, model, effort, only_tools)
    conversation.parent = parent.session.id
    conversation.tool_limits = dict(parent.tool_limits)
    conversation.keeps_offer = assignment.fork and bool(parent.history.tools)
    return conversation


def _copy_branch(parent: Session, session: Session) -> None:
    """Copy the current branch unchanged, so that the prompt cache serves the fork, and answer its open calls."""
    path = parent.path_to(parent.head)
    session.extend(list(path))
    session.usage = Usage()  # the parent has counted what these cost
    last_reply = next((entry for entry in reversed(path) if isinstance(entry, Assistant)), None)
    answered = {entry.call_id for entry in path if isinstance(entry, ToolResult)}
    for call in last_reply.calls if last_reply else ():
        if call.id not in answered:
            session.append(ToolResult(call.id, call.name, [Text(_FORKED)]))


def _instructions(assignment: Assignment) -> str:
    """A fork is offered all of its parent's tools, so it must be told which of them it may use."""
    if not assignment.fork or assignment.tools is None:
        return assignment.instructions
    allowed = ", ".join(assignment.tools) or "none"
    return f"{assignment.instructions}\nThe only tools that work from here on: {allowed}.".strip()


def _close(scope: Scope, conversation: Conversation) -> None:
    """Close the sub-agent's session, and pass its cost and its unread messages to its parent."""
    session = conversation.session
    session.close()
    scope.live.lift_mode_limits(session_id=session.id)
    if session.usage != Usage():
        scope.conversation.session.append(Spend(session.usage, session.id))
    for message in conversation.inbox.take_from_skills():  # they came too late for it
        scope.conversation.inbox.add(message)


def _step_line(event: Event) -> str:
    """A line for an event that is a step worth reporting, and otherwise nothing."""
    if isinstance(event, events.ToolStarted):
        return f"{event.call.name} {one_line(' '.join(map(str, event.call.arguments.values())))}"
    return f"Retrying: {event.reason}" if isinstance(event, events.Retry) else ""
