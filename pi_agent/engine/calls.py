"""The path of every tool call, whoever makes it: guards, permission, the tool, and the cleaning of its result."""

from __future__ import annotations

import asyncio
import base64
import copy
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pi_agent.api.functions import describe_exception
from pi_agent.api.tools import Output, Tool
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Question, ToolProgress
from pi_agent.core.images import fit_image
from pi_agent.core.messages import Content, Image, Json, Text, ToolCall, text_of
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.output import cap
from pi_agent.engine.runtime import Runtime
from pi_agent.engine.toolbox import Toolbox
from pi_agent.extensions.registry import call_hook
from pi_agent.extensions.skills.loader import describe
from pi_agent.session.entries import State

T = TypeVar("T")
MAX_NESTING = 8
_GUARD_ADVICE = "If that stops you from mending it, the user must edit the skill, or run `pi-agent skills remove`."

Delegate = Callable[[Json, Callable[[str], None]], Awaitable[str]]


class Caller:
    """`delegate` runs a sub-agent, given the parameters of `Context.run_agent` and a way to show progress."""

    def __init__(self, runtime: Runtime, conversation: Conversation, emit: Emit, delegate: Delegate) -> None:
        self.runtime = runtime
        self.conversation = conversation
        self.toolbox = Toolbox(runtime.registry, conversation)
        self.emit = emit
        self.delegate = delegate

    async def execute(self, call: ToolCall, *, tool: Tool | None = None, within: RunningCall | None = None) -> Output:
        """Any failure of the tool becomes an error result."""
        try:
            if call.problem:
                raise AgentError(call.problem)
            if is_too_deep(call.arguments):
                raise AgentError(f"This call did not run: its arguments are {TOO_DEEP}.")
            tool = tool or self.toolbox.get(call.name)
            self.runtime.secrets.watch(call.arguments.values())
            if tool.limited_by != "itself" and not tool.read_only:
                self.runtime.secrets.check_arguments(call.arguments)
            await self._ask_guards(call)
            await self.runtime.consent.require(self.runtime.policy.for_tool(tool, call.arguments))
        except AgentError as error:
            return Output.error(self.runtime.clean(str(error)))
        if not tool.read_only:
            await self.runtime.checkpoints.before_change()
        running = RunningCall(self, within.id if within else call.id, tool.owner, within.depth + 1 if within else 0)
        try:
            output = await running.keeping_state(tool.run(call.arguments, running))
            if tool.limited_by != "itself":
                await _fit_images(output)
        except Exception as error:
            output = Output.error(explain(error) if isinstance(error, OSError) else describe_exception(error))
        output = self._cleaned(await self._let_hooks_change(call, output), capped=tool.limited_by != "itself")
        if not tool.read_only:
            self.runtime.skills.vetting.authorship.note(call)
            if not within:  # a reload could end the very skill that is calling
                output.content += await self._reload_skills(call, tool)
        return output

    async def _ask_guards(self, call: ToolCall) -> None:
        for owner, hook in self.runtime.registry.implementations("before_tool_call"):
            try:
                reason = await call_hook(hook, name=call.name, arguments=call.arguments)
            except Exception as error:
                reason = (
                    f"its guard failed, so the call cannot be judged.\n{describe_exception(error)}\n{_GUARD_ADVICE}"
                )
            if reason:
                raise AgentError(f"Blocked by {owner}: {reason}")

    async def _let_hooks_change(self, call: ToolCall, output: Output) -> Output:
        for owner, hook in self.runtime.registry.implementations("after_tool_call"):
            result = self.runtime.clean(text_of(output.content))
            try:
                text = await call_hook(
                    hook, name=call.name, arguments=call.arguments, result=result, is_error=output.is_error
                )
            except Exception as error:
                problem = f"The call ran, but its result is withheld, as after_tool_call of {owner} failed:"
                return Output.error(f"{problem}\n{describe_exception(error)}")
            if text is not None:
                output.content = [Text(str(text)), *(block for block in output.content if isinstance(block, Image))]
        return output

    def _cleaned(self, output: Output, *, capped: bool) -> Output:
        def clean(text: str) -> Text:
            return Text(cap(self.runtime.clean(text), self.runtime.paths) if capped else self.runtime.clean(text))

        images = [block for block in output.content if isinstance(block, Image)]
        return Output([clean(text_of(output.content)), *images], output.is_error, self.runtime.clean(output.diff))

    async def _reload_skills(self, call: ToolCall, tool: Tool) -> list[Content]:
        changes = await self.runtime.skills.refresh(call, tool.owner)
        if changes:
            await self.runtime.housekeeping.clean_if_due()
        self.toolbox.wanted.update(name for change in changes[:10] for name in change.tools)
        report = "\n\n".join(filter(None, [*map(describe, changes), self.runtime.skills.misplaced(call)]))
        return [Text(cap(self.runtime.clean(report), self.runtime.paths))] if report else []


async def _fit_images(output: Output) -> None:
    for index, block in enumerate(output.content):
        if isinstance(block, Image):
            try:
                output.content[index] = await asyncio.to_thread(fit_image, base64.b64decode(block.data))
            except (AgentError, ValueError) as error:  # the call itself has succeeded, and must not be repeated
                output.content[index] = Text(f"[An image was left out: {error}]")


class RunningCall:
    """The agent's side of a tool's or a command's context."""

    def __init__(self, caller: Caller, call_id: str, owner: str, depth: int = 0) -> None:
        self.id = call_id
        self.depth = depth
        self.session_id = caller.conversation.session.id
        self.project = caller.runtime.paths.project
        self._caller = caller
        self._skill = owner.rpartition(":")[2]  # its state stays with it when it moves into a pack
        self._stored = caller.conversation.history.state.get(self._skill, {})
        self.state = copy.deepcopy(self._stored)

    async def keeping_state(self, work: Awaitable[T]) -> T:
        """Only the keys that this call changed are stored, so calls that overlap do not undo each other."""
        result = await work
        if self.state != self._stored:
            conversation = self._caller.conversation
            latest = conversation.history.state.get(self._skill, {})
            kept = {key: value for key, value in latest.items() if key in self.state or key not in self._stored}
            changed = {key: value for key, value in self.state.items() if (key, value) not in self._stored.items()}
            conversation.append(State(self._skill, kept | changed))
        return result

    def progress(self, text: str) -> None:
        self._caller.emit(ToolProgress(self.id, self._caller.runtime.clean(text)))

    async def serve(self, method: str, parameters: Json) -> Any:
        if method == "progress":
            return self.progress(parameters["text"])
        if method == "ask":
            ask = self._caller.runtime.consent.ask
            return (
                await ask(Question(f"{self._skill} asks: {parameters['question']}", parameters["options"]))
                if ask
                else None
            )
        if method == "run_agent":
            return await self._caller.delegate(parameters, self.progress)
        if self.depth >= MAX_NESTING:
            raise AgentError(f"Tools may call each other only {MAX_NESTING} deep.")
        call = ToolCall(os.urandom(6).hex(), parameters["name"], parameters["arguments"])
        output = await self._caller.execute(call, within=self)
        if output.is_error:
            raise AgentError(text_of(output.content))
        return text_of(output.content)
