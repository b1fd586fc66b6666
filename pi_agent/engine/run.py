"""One run, from a message to the answer. The loop in `core/loop.py` drives it."""

import asyncio

from pi_agent.api.tools import Output
from pi_agent.core import events
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Done, Event
from pi_agent.core.loop import run_loop
from pi_agent.core.messages import Assistant, Content, Text, ToolCall, ToolResult, User
from pi_agent.core.provider import KeyRejected, ProviderError
from pi_agent.engine import replies
from pi_agent.engine.budget import LimitReached
from pi_agent.engine.inbox import Message
from pi_agent.engine.scope import Scope
from pi_agent.engine.system_prompt import gather_sections, refresh_stale_sections
from pi_agent.engine.tool_call import ToolRun
from pi_agent.engine.tool_choice import allowed_tools, offered_tools
from pi_agent.extensions.plugin import short_name
from pi_agent.session.compaction import refuse_what_cannot_fit
from pi_agent.session.entries import Move, Note

MAX_SENT_BACK = 10  # how often `before_finish` hooks may reject a run's answer


class _SentBackTooOften(LimitReached):
    """A `before_finish` hook has rejected every answer."""

    def __init__(self, owner: str, answer: str) -> None:
        reason = f"The skill {short_name(owner)} rejected the answer again, after {MAX_SENT_BACK} more tries."
        super().__init__(f"{reason} That is the limit for before_finish. The session can be continued.")
        self.answer = answer


class Run:
    """Gives the loop its steps: it stores what is said, asks the model, and runs the calls."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._live = scope.live
        self._conversation = scope.conversation
        self._is_subagent = scope.agent_depth > 0
        self._streamed: list[str] = []
        self._not_begun: list[ToolCall] = []  # of the last reply's calls
        self._begun: list[tuple[ToolCall, ToolRun]] = []
        self._drift_prompt: User | None = None  # the prompt, until its files were compared with the branch's
        self._from_skills: list[Message] = []  # those that joined this run
        self._has_moved = False
        self._replies = 0
        self._sent_back = 0

    async def answer(self, message: Message, instructions: str = "") -> Done:
        """Run to the answer. The message must be in the inbox. `instructions` are a sub-agent's, from its parent."""
        conversation = self._conversation
        conversation.stop_reason = ""
        self._has_moved = conversation.session.moved
        opening = await self.open(message, instructions)
        if not opening:
            return Done("interrupted", reason="The prompt was taken back.")
        checkpoints = self._live.checkpoints
        if not self._is_subagent:
            checkpoints.begin(conversation.session, opening.id)
            self._drift_prompt = opening
        try:
            return await self.go_on(opening)
        finally:
            end = conversation.session.head
            if not self._is_subagent and end and end not in (opening.id, opening.parent):
                if checkpoints.may_have_changed:
                    conversation.ends_of_changing_run = (opening.id, end)
                checkpoints.begin(conversation.session, end, or_reuse=opening.id)

    async def go_on(self, opening: User) -> Done:
        """Run to the answer to a message that is stored already."""
        try:
            return await run_loop(self)
        except _SentBackTooOften as limit:
            return Done("limit", limit.answer, str(limit))
        except replies.DoesNotFit:
            self._withdraw(opening)
            raise
        except ProviderError as error:
            if self._will_be_resent(opening, error) and not self._replies:
                self._withdraw(opening)
                self._give_back_skills_messages()
            raise
        except asyncio.CancelledError:
            self._record_interruption()
            raise

    # What the loop calls

    async def next_reply(self) -> Assistant:
        """Store what the model must hear and the tools as they are now, ask the model, and store its reply."""
        conversation = self._conversation
        await refresh_stale_sections(self._scope)
        await self._tell_of_drift()
        conversation.record_held_notes()
        await self._take_messages()
        offered = await offered_tools(self._scope)
        self._stop_if_told()
        conversation.record_model()
        conversation.record_tools(offered)
        reply = await replies.next_reply(self._scope, self._watch)
        return await self.take_reply(conversation.append(reply))

    async def take_reply(self, reply: Assistant) -> Assistant:
        """Take up a reply that has just been stored, and tell the listeners of it."""
        self._replies += 1
        self._streamed.clear()
        self._not_begun = reply.calls
        self._scope.emit(events.Reply(reply))
        replies.follow_up(self._scope, reply)
        filled = reply.stop == "model_context_window_exceeded" and not reply.calls
        if filled and not await replies.compact(self._scope):
            raise AgentError("The answer was cut off, because it filled the model's context window.")
        return reply

    async def run_call(self, call: ToolCall) -> ToolResult:
        self._not_begun = [other for other in self._not_begun if other is not call]
        tool_run = ToolRun(self._scope, call)
        self._begun.append((call, tool_run))
        self._scope.emit(events.ToolStarted(tool_run.call))
        output = await tool_run.execute()
        self._begun.remove((call, tool_run))
        return self._store_result(call, output)

    def is_read_only(self, call: ToolCall) -> bool:
        tool = self._live.registry.tools.get(call.name)
        return bool(tool and tool.read_only)

    def is_final(self, result: ToolResult) -> bool:
        tool = self._live.registry.tools.get(result.name)
        return bool(tool and tool.final) and not result.is_error

    async def goes_on(self, answer: str) -> bool:
        """Whether the run goes on after this answer, because a message waits or a hook sends it back."""
        self._stop_if_told()
        if self._has_message():
            return True
        with self._scope.naming_slow_skills("before_finish"):
            outcome = await self._scope.call_hook("before_finish", {"text": answer, "subagent": self._is_subagent})
        self._stop_if_told()
        if not outcome.value:
            return self._has_message()
        if self._sent_back == MAX_SENT_BACK:
            raise _SentBackTooOften(outcome.owner, answer)
        self._sent_back += 1
        self._conversation.inbox.add(self._live.message_from(short_name(outcome.owner), outcome.value))
        return True

    # Messages

    async def open(self, message: Message, instructions: str = "") -> User | None:
        """Store the instructions, the tools and the message. Nothing is stored unless they can fit the model."""
        conversation = self._conversation
        content = await self._content_of(message)
        sections = await gather_sections(self._scope)
        if instructions:
            sections["the parent agent"] = instructions
        offered = await offered_tools(self._scope)
        self._stop_if_told()
        refuse_what_cannot_fit(sections, content, conversation.model)
        conversation.record_model()
        conversation.record_instructions(sections)
        conversation.record_tools(offered)
        conversation.record_held_notes()
        opening = self._store_message(message, content, steer=False)
        if opening and not message.sender:
            conversation.inbox.release()
        return opening

    async def _take_messages(self) -> None:
        conversation = self._conversation
        for message in conversation.inbox.due("now"):
            content = await self._content_of(message)
            refuse_what_cannot_fit({}, content, conversation.model)
            if not self._store_message(message, content, steer=True):
                continue
            if message.sender:
                self._from_skills.append(message)
            else:
                conversation.stop_reason = ""  # the user has stepped in

    async def _tell_of_drift(self) -> None:
        """Name the files that are not as the branch left them. Only after a move does the first request wait for it."""
        prompt = self._drift_prompt
        if prompt and (self._replies or self._has_moved):
            from pi_agent.session.drift import note_on_drift

            self._drift_prompt = None
            note = await note_on_drift(self._conversation.session, self._live.checkpoints, prompt)
            if note:
                self._conversation.append(Note(self._live.checkout.clean(note), kind="drift"))

    def _has_message(self) -> bool:
        """Whether a message should keep a run going that has its answer. For a skill, that counts as waking."""
        inbox = self._conversation.inbox
        users_first = sorted(inbox.due("now"), key=lambda message: bool(message.sender))
        return any(self._live.may_wake(message, inbox) for message in users_first)

    async def _content_of(self, message: Message) -> list[Content]:
        """A message as it will be stored: changed by the `transform_input` hooks, and with its secrets blanked."""
        text = message.text
        if not message.sender and not self._is_subagent:
            text = (await self._scope.call_hook("transform_input", {"text": text})).value
        blocks = list(message.attachments)
        if text:
            blocks.insert(0, Text(text))
        clean = self._live.checkout.clean
        return [Text(clean(block.text)) if isinstance(block, Text) else block for block in blocks]

    def _store_message(self, message: Message, content: list[Content], *, steer: bool) -> User | None:
        """Move a message from the inbox to the log, unless the user has taken it back meanwhile."""
        inbox = self._conversation.inbox
        if message not in inbox:
            return None
        typed = self._live.checkout.clean(message.typed)
        entry = self._conversation.append(User(content, steer, message.sender, typed))
        inbox.remove(message)
        self._scope.emit(events.UserMessage(entry))
        return entry

    def _will_be_resent(self, opening: User, error: ProviderError) -> bool:
        """Whether the editor will send this prompt again, once the user has signed in."""
        if opening.sender or self._is_subagent or not self._live.options.get("resends_after_login"):
            return False
        source = self._live.host.models.sources[self._conversation.model.provider]
        return isinstance(error, KeyRejected) or bool(source.needs)

    def _withdraw(self, opening: User) -> None:
        """Leave a prompt that got no reply on a branch of its own, so that no later request holds it."""
        if not self._replies:
            self._conversation.session.append(Move(opening.parent, with_files=True))
            self._conversation.follow_head()

    def _give_back_skills_messages(self) -> None:
        """Have the messages that were withdrawn with a prompt join the next one."""
        for message in self._from_skills:
            message.when = "next_prompt"
            self._conversation.inbox.add(message)

    # Stopping, streaming and storing results

    def _stop_if_told(self) -> None:
        if self._conversation.stop_reason:
            raise AgentError(self._conversation.stop_reason)

    def _watch(self, event: Event) -> None:
        """Pass on an event of the reply as it streams, and keep its text in case the run is interrupted."""
        if isinstance(event, events.TextDelta):
            self._streamed.append(event.text)
        elif isinstance(event, events.Retry):
            self._streamed.clear()
        elif isinstance(event, events.ToolCallBegun):
            self._get_ready_for(event.name)
        if not (self._is_subagent and isinstance(event, events.TextDelta | events.ThinkingDelta)):
            self._scope.emit(event)

    def _get_ready_for(self, tool_name: str) -> None:
        """Start what a call will need, while its arguments still stream."""
        live = self._live
        if tool_name in ("write", "edit"):
            live.checkout.skills.expect_change()
        elif tool_name == "bash" and tool_name in allowed_tools(self._scope):
            live.launcher.warm_up()

    def _store_result(self, call: ToolCall, output: Output) -> ToolResult:
        result = self._conversation.append(ToolResult(call.id, call.name, output.content, output.is_error, output.diff))
        self._scope.emit(events.ToolFinished(result))
        return result

    def _record_interruption(self) -> None:
        """Store a result for each open call, and any text that had streamed, so that the session can go on."""
        who = "The time limit" if self._live.budget.is_out_of_time else "The user"
        for call, tool_run in self._begun:
            text = f"{who} interrupted while this call ran, so it may have done part of its work."
            if tool_run.output_so_far:
                text = f"{tool_run.output_so_far}\n[{text}]"
            self._store_result(call, Output.error(text))
        for call in self._not_begun:
            self._store_result(call, Output.error(f"{who} interrupted before this call ran."))
        said = "".join(self._streamed)
        if said.strip():
            model = self._conversation.model
            self._conversation.append(Assistant([Text(said)], provider=model.provider, model=model.id))
            self._conversation.append(Note(f"{who} interrupted that reply.", title="Interrupted"))
