"""One prompt, from the user's words to the answer: the host that the loop drives."""

import asyncio
from collections import Counter
from collections.abc import Callable

from pi_agent.api.tools import Output
from pi_agent.core import events
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Done, Emit, Event
from pi_agent.core.loop import run_loop
from pi_agent.core.messages import Assistant, Content, Json, Text, ToolCall, ToolResult, Usage, User
from pi_agent.core.text import one_line
from pi_agent.engine import replies
from pi_agent.engine.calls import Caller
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.instructions import context_files, gather_sections, touched_folders
from pi_agent.engine.runtime import Runtime
from pi_agent.extensions.registry import call_hook
from pi_agent.session.entries import Note, Spend
from pi_agent.session.locate import SUBAGENTS
from pi_agent.session.session import Session

WARN_AFTER_FAILURES, STOP_AFTER_FAILURES = 3, 5
MAX_AGENT_DEPTH = 2

Input = tuple[str, list[Content]]  # what the user typed, and what they attached


class Run:
    def __init__(
        self, runtime: Runtime, conversation: Conversation, emit: Emit, steering: list[Input], depth: int = 0
    ) -> None:
        self.caller = Caller(runtime, conversation, emit, self._delegate)
        self._runtime = runtime
        self._conversation = conversation
        self._emit = emit
        self._steering = steering
        self._depth = depth
        self._streamed: list[str] = []
        self._unanswered: dict[int, tuple[ToolCall, bool]] = {}  # the calls of the last reply, and if each began
        self._failures: Counter[str] = Counter()
        self._visited: set[object] = set()

    async def answer(self, prompt: Input, instructions: str = "") -> Done:
        conversation, runtime = self._conversation, self._runtime
        offered = self.caller.toolbox.offered()
        sections = await gather_sections(runtime, conversation.history.sections, offered)
        conversation.record_model()
        conversation.record_instructions(sections | {"the parent agent": instructions} if instructions else sections)
        conversation.record_tools(offered)
        conversation.record_held_notes()
        message = await self._add_input(prompt, steer=False)
        if not self._depth:
            runtime.checkpoints.begin(conversation.session, message.id)
        try:
            return await run_loop(self)
        except asyncio.CancelledError:
            self._record_interruption()
            raise
        finally:
            if not self._depth and (end := conversation.session.head) and end != message.id:
                runtime.checkpoints.begin(conversation.session, end, or_reuse=message.id)

    async def next_reply(self) -> Assistant:
        conversation = self._conversation
        if max(self._failures.values(), default=0) >= STOP_AFTER_FAILURES and not self._steering:
            raise AgentError(f"Stopped, because the model made the same failing call {STOP_AFTER_FAILURES} times.")
        conversation.record_held_notes()
        while self._steering:
            await self._add_input(self._steering.pop(0), steer=True)
            self._failures.clear()
        conversation.record_model()
        conversation.record_tools(self.caller.toolbox.offered())
        reply = conversation.append(await replies.next_reply(self._runtime, conversation, self._watch))
        self._streamed.clear()
        self._unanswered = {id(call): (call, False) for call in reply.calls}
        self._emit(events.Reply(reply))
        filled = reply.stop == "model_context_window_exceeded" and not reply.calls
        if filled and not await replies.compact(self._runtime, conversation):
            raise AgentError("The answer was cut off, because it filled the model's context window.")
        return reply

    async def run_call(self, call: ToolCall) -> ToolResult:
        self._unanswered[id(call)] = call, True
        self._emit(events.ToolStarted(call))
        output = await self.caller.execute(call)
        self._count_failures(call, output)
        result = self._store_result(call, output)
        if folders := [item for item in touched_folders(self._runtime, call.arguments) if item not in self._visited]:
            self._visited.update(folders)
            stored = self._conversation.history.sections
            self._conversation.record_instructions(stored | context_files(self._runtime, folders, stored))
        return result

    def is_read_only(self, call: ToolCall) -> bool:
        tool = self._runtime.registry.tools.get(call.name)
        return bool(tool and tool.read_only)

    def has_queued_input(self) -> bool:
        return bool(self._steering)

    def _watch(self, event: Event) -> None:
        if isinstance(event, events.TextDelta):
            self._streamed.append(event.text)
        elif isinstance(event, events.Retry):
            self._streamed.clear()
        elif isinstance(event, events.ToolCallBegun) and event.name in ("write", "edit") and self._runtime.skills.roots:
            self._runtime.skills.workers.warm_up()  # it may be a skill, and the model is slower than a worker's start
        self._emit(event)

    async def _add_input(self, given: Input, *, steer: bool) -> User:
        text, attachments = given
        for owner, hook in self._runtime.registry.implementations("transform_input") if not self._depth else ():
            try:
                text = text if (changed := await call_hook(hook, text=text)) is None else str(changed)
            except Exception as error:
                raise AgentError(f"The prompt was not sent, as transform_input of {owner} failed: {error}") from None
        blocks: list[Content] = [Text(text), *attachments] if text else attachments
        content = [Text(self._runtime.clean(block.text)) if isinstance(block, Text) else block for block in blocks]
        message = self._conversation.append(User(content, steer))
        self._emit(events.UserMessage(message))
        return message

    def _count_failures(self, call: ToolCall, output: Output) -> None:
        """A change clears the count, as the same test may rightly fail after each of several edits."""
        if not output.is_error:
            if not self.is_read_only(call):
                self._failures.clear()
            return
        self._failures[key := repr((call.name, call.arguments))] += 1
        if (count := self._failures[key]) >= WARN_AFTER_FAILURES:
            output.content.append(Text(f"This same call has failed {count} times. Change course, or the run stops."))

    def _store_result(self, call: ToolCall, output: Output) -> ToolResult:
        result = self._conversation.append(ToolResult(call.id, call.name, output.content, output.is_error, output.diff))
        self._unanswered.pop(id(call), None)
        self._emit(events.ToolFinished(result))
        return result

    def _record_interruption(self) -> None:
        for call, began in list(self._unanswered.values()):
            outcome = "while this call ran, so it may have done part of its work" if began else "before this call ran"
            self._store_result(call, Output.error(f"The user interrupted {outcome}."))
        if (text := "".join(self._streamed)).strip():
            model = self._conversation.model
            self._conversation.append(Assistant([Text(text)], provider=model.provider, model=model.id))
            self._conversation.append(Note("The user interrupted that reply."))

    async def _delegate(self, request: Json, progress: Callable[[str], None]) -> str:
        """Run a sub-agent, in a linked session of its own, under the same permissions and budget."""
        runtime, parent = self._runtime, self._conversation
        if self._depth >= MAX_AGENT_DEPTH:
            raise AgentError(f"Sub-agents may be only {MAX_AGENT_DEPTH} deep. Do the task yourself.")

        def relay(event: Event) -> None:
            if isinstance(event, events.ToolStarted):
                progress(f"{event.call.name} {one_line(' '.join(map(str, event.call.arguments.values())))}\n")
            elif isinstance(event, events.Retry):
                progress(f"Retrying: {event.reason}\n")

        only = parent.only_tools
        if request["tools"] is not None:
            only = [self.caller.toolbox.get(name).spec.name for name in request["tools"]]
        folder = runtime.session_folder / SUBAGENTS if runtime.session_folder and parent.session.stored else None
        session = Session.create(folder, runtime.paths.project, origin=parent.session.id)
        try:
            child = Run(runtime, Conversation(session, parent.model, parent.effort, only), relay, [], self._depth + 1)
            done = await child.answer((request["task"], []), request["instructions"])
        finally:
            session.close()
            if session.usage != Usage():
                parent.session.append(Spend(session.usage, session.id))
        if done.outcome != "finished":
            raise AgentError(f"The sub-agent did not finish: {done.reason}")
        return done.text
