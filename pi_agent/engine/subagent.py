"""Runs a sub-agent, in a linked session of its own, under the same permissions and budget."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct

from pi_agent.config.settings import checked_effort
from pi_agent.core import events
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Done, Event
from pi_agent.core.messages import Assistant, Text, ToolResult, Usage
from pi_agent.core.text import one_line
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.inbox import Message
from pi_agent.engine.prompts import supervise
from pi_agent.engine.run import Run
from pi_agent.engine.scope import Scope
from pi_agent.engine.tool_choice import find_tool
from pi_agent.session.entries import Spend, State
from pi_agent.session.locate import SUBAGENTS
from pi_agent.session.session import Session

MAX_AGENT_DEPTH = 2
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
    message = Message(assignment.task)
    conversation.inbox.add(message)

    def report_step(event: Event) -> None:
        if event.session == session.id and (line := _step_line(event)):
            progress(f"{line}\n")

    async def work(where: Scope) -> Done:
        return await supervise(where, lambda: Run(where).answer(message, _instructions(assignment)))

    scope.live.listeners.append(report_step)
    try:
        if assignment.isolated:
            from pi_agent.engine.attempts.isolated import run_isolated

            done = await run_isolated(child, work)
        else:
            done = await work(child)
    finally:
        scope.live.listeners.remove(report_step)
        _close(scope, conversation)
    done.usage = session.usage
    child.emit(done)
    if done.outcome == "interrupted":
        raise asyncio.CancelledError
    if done.outcome != "finished":
        raise AgentError(f"The sub-agent did not finish: {done.reason}")
    return done.text


def _new_conversation(scope: Scope, assignment: Assignment) -> Conversation:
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
    if not assignment.fork or assignment.tools is None:
        return assignment.instructions
    allowed = ", ".join(assignment.tools) or "none"
    return f"{assignment.instructions}\nThe only tools that work from here on: {allowed}.".strip()


def _close(scope: Scope, conversation: Conversation) -> None:
    session = conversation.session
    session.close()
    scope.live.lift_mode_limits(session_id=session.id)
    if session.usage != Usage():
        scope.conversation.session.append(Spend(session.usage, session.id))
    for message in conversation.inbox.take_from_skills():  # they came too late for it
        scope.conversation.inbox.add(message)


def _step_line(event: Event) -> str:
    if isinstance(event, events.ToolStarted):
        return f"{event.call.name} {one_line(' '.join(map(str, event.call.arguments.values())))}"
    return f"Retrying: {event.reason}" if isinstance(event, events.Retry) else ""
