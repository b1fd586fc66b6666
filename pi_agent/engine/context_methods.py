"""What each method of a plugin's `Context` does. A function here is served, under its own name, to every plugin.

Its parameters are checked against its annotations. One that has to wait is `async def`.
"""

import asyncio
import os
from dataclasses import replace
from typing import Any

import msgspec

from pi_agent.api.context import When
from pi_agent.config.settings import checked_effort, checked_mode
from pi_agent.core import events
from pi_agent.core.errors import AgentError, Refused
from pi_agent.core.events import Event, Notice, Question
from pi_agent.core.messages import Assistant, Json, Text, ToolCall, ToolResult, User, text_of
from pi_agent.core.provider import ProviderError, Request, UserTurn
from pi_agent.engine import moves, replies
from pi_agent.engine.plugin_call import PluginCall, served
from pi_agent.engine.prompts import wake
from pi_agent.engine.tool_call import ToolRun
from pi_agent.engine.tool_choice import allowed_tools
from pi_agent.session.entries import Spend, State, Successor

MAX_NESTING = 8
_ROLES = {Assistant: "assistant", ToolResult: "tool", User: "user"}
_LEFT_OUT: Any = object()


# The user


@served
def progress(call: PluginCall, text: str) -> None:
    call.progress(text)


@served
def show(call: PluginCall, text: str, key: str | None) -> None:
    call.live.display.show(call.owner, call.clean(text), key)


@served
def status(call: PluginCall, text: str | None) -> None:
    call.live.display.status(call.owner, call.clean(text or ""))


@served
def warn(call: PluginCall, text: str) -> None:
    call.scope.emit(Notice(call.clean(text), "warning"))


@served
async def ask(
    call: PluginCall, question: str, options: list[str], timeout: float | None, detail: str, draft: str, refusal: str
) -> str | None:
    """Ask the user. The answer is None if there is nobody, or if the time runs out."""
    ask_user = call.live.consent.ask
    if not ask_user:
        return None
    title = call.clean(f"{call.skill} asks: {question}")
    asked = Question(title, options, call.clean(detail), kind="skill", draft=draft)
    if refusal:
        asked.effects = {refusal: "reject_once"}
    asked.session = call.session_id
    asked.call_id = call.id
    try:
        async with asyncio.timeout(timeout):
            return await ask_user(asked)
    except TimeoutError:
        return None


# The model


@served
def send(call: PluginCall, text: str, when: When) -> None:
    """Leave a message for the model. One for now goes to a running sub-agent, and any other to the session."""
    if not text.strip():
        raise AgentError("context.send was given no text.")
    message = call.live.message_from(call.skill, text, when)
    if when == "now" and call.conversation.parent:
        call.conversation.inbox.add(message)
        return
    call.live.conversation.inbox.add(message)
    if when != "next_prompt":
        wake(call.scope.top)


@served
def refresh_instructions(call: PluginCall) -> None:
    call.conversation.stale_instructions.add(call.owner)


@served
async def call_tool(call: PluginCall, name: str, arguments: Json) -> str:
    """Run a tool through the usual guards. A tool that replaces a built-in reaches it by its own name."""
    if call.scope.nesting >= MAX_NESTING:
        raise AgentError(f"Tools may call each other only {MAX_NESTING} deep.")
    registry = call.live.registry
    holder = allowed_tools(call.scope).get(name)
    built_in = None
    if holder and holder.owner == call.owner:
        built_in = registry.replaced.get(name)
    scope = replace(call.scope_below(), nesting=call.scope.nesting + 1)
    nested = ToolCall(os.urandom(6).hex(), name, arguments)
    scope.emit(events.ToolStarted(msgspec.structs.replace(nested, arguments=call.clean_json(arguments)), call.skill))
    run = ToolRun(scope, nested, tool=built_in, nested=True)
    result = ToolResult(nested.id, name, [Text("This call was interrupted.")], is_error=True)
    try:
        with call.live.tracker.paused(call.id):
            output = await run.execute()
        result = ToolResult(nested.id, name, output.content, output.is_error, output.diff)
    finally:
        scope.emit(events.ToolFinished(result))
    if run.was_refused:
        raise Refused(text_of(result.content))
    if result.is_error:
        raise AgentError(text_of(result.content))
    return text_of(result.content)


@served
async def run_agent(
    call: PluginCall,
    task: str,
    tools: list[str] | None,
    instructions: str,
    model: str | None,
    effort: str | None,
    fork: bool,
    isolated: bool,
) -> str:
    """Run a sub-agent, and return its answer."""
    from pi_agent.engine.subagent import Assignment, run_subagent

    assignment = Assignment(task, tools, call.clean(instructions), model, effort, fork, isolated)
    with call.live.tracker.paused(call.id):
        return await run_subagent(call.scope_below(), assignment, call.progress)


@served
async def ask_model(call: PluginCall, text: str, instructions: str) -> Json:
    """Send one request with no tools, outside the conversation."""

    def show_retries(event: Event) -> None:
        if isinstance(event, events.Retry):
            call.scope.emit(event)

    model = call.conversation.model
    request = Request(model, call.clean(instructions), [], [UserTurn([], [Text(call.clean(text))])], cache=False)
    await call.live.budget.reserve(model, call.live.consent.ask)
    try:
        reply = await replies.complete(call.scope, request, show_retries)
    except ProviderError as error:
        if error.kind != "overflow":
            raise
        return {"text": "", "stop": "too_long"}
    call.conversation.session.append(Spend(reply.usage))
    return {"text": text_of(reply.content), "stop": "end_turn" if reply.stop == "stop_sequence" else reply.stop}


# The session


@served
def state(call: PluginCall, changed: Json, removed: list[str]) -> Json:
    """Apply a skill's changes to its state, and return all of it.

    State is kept under the skill's short name, so that it stays with a skill that moves into a pack.
    """
    conversation = call.conversation
    stored = conversation.history.state.get(call.skill, {})
    latest = {key: value for key, value in stored.items() if key not in removed} | changed
    if changed or removed:
        conversation.append(State(call.skill, latest))
    return latest


@served
def session(call: PluginCall) -> Json:
    """The facts of the session, for its read-only view."""
    conversation = call.conversation
    return {
        "id": conversation.session.id,
        "name": conversation.session.name,
        "parent": conversation.parent,
        "model": conversation.model.name,
        "effort": conversation.effort,
        "permissions": call.live.policy.mode,
        "usage": msgspec.structs.asdict(conversation.session.usage),
        "context_used": conversation.history.tokens,
        "context_window": conversation.model.context,
        "max_output": conversation.model.max_output,
        "tools": [name for name, tool in allowed_tools(call.scope).items() if not tool.hidden],
        "interactive": call.live.consent.ask is not None,
    }


@served
def messages(call: PluginCall) -> list[Json]:
    """The messages of the current branch, oldest first."""
    stored = call.conversation.session
    found = []
    for entry in stored.path_to(stored.head):
        if isinstance(entry, User | Assistant | ToolResult):
            role = "skill" if isinstance(entry, User) and entry.sender else _ROLES[type(entry)]
            found.append(msgspec.to_builtins(entry) | {"role": role, "text": text_of(entry.content)})
    return found


@served
def tools(call: PluginCall) -> list[Json]:
    listed = [tool for tool in allowed_tools(call.scope).values() if not tool.hidden]
    return [msgspec.to_builtins(tool.spec) | {"read_only": tool.read_only} for tool in listed]


@served
async def skills(call: PluginCall) -> list[Json]:
    rows: list[Json] = call.clean_json(await call.live.checkout.skill_manager().rows_with_failures())
    return rows


@served
def configure(
    call: PluginCall,
    model: str = _LEFT_OUT,
    effort: str | None = _LEFT_OUT,
    tools: list[str] | None = _LEFT_OUT,
    permissions: str | None = _LEFT_OUT,
) -> None:
    """Change the model, the effort, the tools or the permissions. Everything is checked before anything changes."""
    conversation = call.conversation
    new_model = conversation.model
    if model is not _LEFT_OUT:
        new_model = call.live.host.models.resolve_known(model)
    new_effort = conversation.effort
    if effort is not _LEFT_OUT:
        new_effort = checked_effort(effort)
    mode = None
    if permissions not in (None, _LEFT_OUT):
        mode = checked_mode(permissions)

    if tools is None:
        conversation.tool_limits.pop(call.owner, None)
    elif tools is not _LEFT_OUT:
        conversation.tool_limits[call.owner] = set(tools)
    if permissions is not _LEFT_OUT:
        call.live.limit_mode(call.owner, call.session_id, mode)
    conversation.model = new_model
    conversation.effort = new_effort


@served
def stop(call: PluginCall, reason: str) -> None:
    call.conversation.stop_reason = call.clean(reason) or f"The skill {call.skill} stopped the run."


@served
def compact(call: PluginCall, focus: str) -> None:
    top = call.scope.top

    async def compact_if_still_here() -> None:
        if call.is_open:
            await replies.compact(top, focus)

    call.live.when_idle(compact_if_still_here)


@served
def new_session(call: PluginCall, text: str) -> None:
    """Switch to a new session once this one is idle, and send it the text."""
    live = call.live
    top = call.scope.top

    async def start_it() -> None:
        if not (call.is_open and live.budget.allow_wake(call.skill)):
            return
        successor = live.new_session()
        live.session.append(Successor(successor.id))
        await moves.switch(top, successor)
        top.emit(Notice(f"The skill {call.skill} has started a new session, {live.session.id}."))
        if text.strip():
            live.conversation.inbox.add(live.message_from(call.skill, text))
            wake(top)

    live.when_idle(start_it)
