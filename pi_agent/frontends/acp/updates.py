"""Translates the agent's events, history and questions into what an editor shows."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from acp import schema

from pi_agent.core import events
from pi_agent.core.dialects import in_our_shape
from pi_agent.core.messages import Assistant, Text, Thinking, ToolCall, ToolResult, User, text_of
from pi_agent.core.text import fenced, one_line, printable, well_formed, well_formed_json
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.extensions.skills.skill import describe
from pi_agent.frontends.acp.blocks import as_block, reply_chunk, verbatim
from pi_agent.frontends.acp.plans import Plan, is_checklist

STOP_REASONS: dict[events.Outcome, schema.StopReason] = {
    "finished": "end_turn",
    "limit": "max_turn_requests",
    "interrupted": "cancelled",
}
_TOOL_KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "bash": "execute",
    "job": "execute",
    "grep": "search",
    "find": "search",
    "ls": "search",
    "search_tools": "search",
    "web_search": "fetch",
    "web_fetch": "fetch",
}
_HUNK = re.compile(r"^@@ -(\d+).*((?:\n[ +-].*)*)", re.MULTILINE)  # its first old line, and its body
ANSWER = "answer"  # the one field of a form
_LIVE_OUTPUT = 4_000  # characters; each update replaces the one before


class Translator:
    """Makes the updates of one session. It remembers which calls and cards the editor already shows."""

    def __init__(self, cwd: Path, shows_notices: bool) -> None:
        self._cwd = cwd
        self._shows_notices = shows_notices
        self._calls: dict[str, ToolCall] = {}  # those that await a result
        self._output: dict[str, str] = {}  # of those that are running
        self._in_question: set[str] = set()  # those that the user is being asked about
        self._cards: set[str] = set()  # the panels and statuses that the editor has been sent
        self._plan = Plan()

    def live(self, event: events.Event) -> Iterator[Any]:
        """The updates for an event, as it happens."""
        if events.is_inside_subagent(event):
            return
        match event:
            case events.TextDelta(text):
                yield reply_chunk(text)
            case events.ThinkingDelta(text):
                yield schema.AgentThoughtChunk(content=as_block(Text(text)))
            case events.Reply(message):
                yield from map(self._announce, message.calls)
            case events.UserMessage(message) if message.sender:
                yield from self.replay(message)
            case events.Shown(skill, text, None):
                yield reply_chunk(f"\n\n{printable(text)}\n\n")
            case events.Shown(skill, text, key):
                yield from self._panel(f"panel-{skill}-{key}", skill, text)
            case events.SkillStatus(skill, text):
                yield self._card(f"status-{skill}", f"{skill}: {text}" if text else skill, "")
            case events.ToolStarted(call):
                if call.id not in self._calls:  # a skill or a sub-agent made it
                    yield self._announce(call)
                self._output[call.id] = ""
                yield schema.ToolCallProgress(tool_call_id=call.id, status="in_progress")
            case events.ToolProgress(call_id, text) if call_id in self._output.keys() - self._in_question:
                self._output[call_id] = (self._output[call_id] + text)[-_LIVE_OUTPUT:]
                yield schema.ToolCallProgress(tool_call_id=call_id, content=[verbatim(Text(self._output[call_id]))])
            case events.ToolFinished(result):
                yield from self.replay(result)
            case events.Done():
                yield from (schema.ToolCallProgress(tool_call_id=call_id, status="failed") for call_id in self._calls)
                self._calls = {}
                self._output = {}
            case events.Retry(reason, attempt, delay):
                yield self._notice(f"{reason} Retry {attempt} in {delay:g} s. The reply will start again.", "warning")
            case events.SkillChanged(status=status):
                yield self._notice(describe(event), "warning" if status == "failed" else "info")
            case events.Notice(text, level):
                yield self._notice(text, level)

    def replay(self, entry: object) -> Iterator[Any]:
        """The updates for an entry of the session's log."""
        if isinstance(entry, User) and entry.sender:
            yield self._notice(f"Message from the skill {entry.sender}\n{text_of(entry.content)}", "info")
        elif isinstance(entry, User):
            yield from (schema.UserMessageChunk(content=as_block(block)) for block in entry.content)
        elif isinstance(entry, Assistant):
            for block in entry.content:
                if isinstance(block, Text):
                    yield reply_chunk(block.text)
                elif isinstance(block, Thinking) and block.text:
                    yield from self.live(events.ThinkingDelta(block.text))
                elif isinstance(block, ToolCall):
                    yield self._announce(block)
        elif isinstance(entry, ToolResult) and entry.call_id in self._calls:
            call = self._calls.pop(entry.call_id)
            self._output.pop(call.id, None)
            yield schema.ToolCallProgress(
                tool_call_id=call.id,
                title=_title(call),
                status="failed" if entry.is_error else "completed",
                content=[*self._diffs(call, entry.diff), *map(verbatim, entry.content)],
            )

    @contextmanager
    def asking(self, question: events.Question, send: Callable[[Any], None]) -> Iterator[schema.ToolCallUpdate]:
        """Yield the call that a permission request is to be about, for as long as the question is open.

        The protocol asks only about tool calls, so any other question is shown as a call of its own, through `send`.
        """
        call = self._calls.get(question.call_id) if question.kind == "permission" else None
        title = one_line(question.title, 500)
        if call:
            call_id = call.id
        else:
            call_id = f"question-{question.id}"
            send(schema.ToolCallStart(tool_call_id=call_id, title=title, kind="other", status="pending"))
        self._in_question.add(call_id)  # or its output would take the place of what the user must judge
        try:
            yield schema.ToolCallUpdate(tool_call_id=call_id, title=title, content=self._detail(question, call))
        finally:
            self._in_question.discard(call_id)
            if not call:
                send(schema.ToolCallProgress(tool_call_id=call_id, status="completed"))

    def _detail(self, question: events.Question, call: ToolCall | None) -> list[Any]:
        """What the user must judge: the change to a file, or else the question's detail as text."""
        if call and question.syntax == "diff":
            diffs = self._diffs(call, question.detail)
            if diffs:
                return diffs
        if question.detail:
            return [verbatim(Text(question.detail), question.syntax)]
        return []

    def _announce(self, call: ToolCall) -> schema.ToolCallStart:
        call = in_our_shape(call)
        self._calls[call.id] = call
        return schema.ToolCallStart(
            tool_call_id=call.id,
            title=_title(call),
            kind=_TOOL_KINDS.get(call.name, "other"),
            status="pending",
            locations=self._locations(call),
            raw_input=well_formed_json(call.arguments),
        )

    def _panel(self, id: str, title: str, markdown: str) -> Iterator[Any]:
        """Show a skill's panel: a checklist in the plan, and anything else as a card. It may change between the two."""
        if is_checklist(markdown):
            self._plan.checklists[id] = markdown
            yield self._plan.update()
            markdown = ""
        elif self._plan.checklists.pop(id, None):
            yield self._plan.update()
        if markdown or id in self._cards:
            yield self._card(id, title, markdown)

    def _card(self, id: str, title: str, markdown: str) -> Any:
        """Show text that can be replaced later. The protocol has no panels, so a finished call stands in for one."""
        content: list[Any] = []
        if markdown:
            content.append(schema.ContentToolCallContent(content=as_block(Text(markdown))))
        if id in self._cards:
            return schema.ToolCallProgress(tool_call_id=id, title=title, content=content)
        self._cards.add(id)
        return schema.ToolCallStart(tool_call_id=id, title=title, kind="think", status="completed", content=content)

    def _path(self, call: ToolCall) -> str:
        """The absolute path that a built-in tool's call names, or nothing."""
        path = call.arguments.get("path")
        if call.name not in _TOOL_KINDS or not isinstance(path, str):
            return ""
        return well_formed(os.path.join(self._cwd, os.path.expanduser(path)))

    def _locations(self, call: ToolCall) -> list[schema.ToolCallLocation]:
        path = self._path(call)
        if not path:
            return []
        offset = call.arguments.get("offset")
        line = offset if isinstance(offset, int) and 0 < offset < 2**31 else None
        return [schema.ToolCallLocation(path=path, line=line)]

    def _diffs(self, call: ToolCall, diff: str) -> list[Any]:
        """Each hunk of a unified diff as its text before and after, which is what an editor wants."""
        path = self._path(call)
        if not path:
            return []
        diffs = []
        for start, body in _HUNK.findall(diff):
            is_new_file = int(start) == 0
            old = None if is_new_file else _side_of(body, "-")
            diffs.append(schema.FileEditToolCallContent(path=path, old_text=old, new_text=_side_of(body, "+")))
        return diffs

    def _notice(self, text: str, level: str) -> Any:
        if not self._shows_notices:
            return reply_chunk(f"\n\n{fenced(printable(text))}\n\n")
        title, _, more = well_formed(printable(text)).partition("\n")
        return schema.SessionUpdateNotice(severity=level, title=title, description=more or None)


def joined(updates: list[Any]) -> Iterator[Any]:
    """The updates, with neighbouring pieces of the reply or of thinking as one. Each costs the editor a message."""
    for kind, neighbours in groupby(updates, type):
        if kind in (schema.AgentMessageChunk, schema.AgentThoughtChunk):
            yield kind(content=as_block(Text("".join(piece.content.text for piece in neighbours))))
        else:
            yield from neighbours


def permission_options(question: events.Question) -> list[schema.PermissionOption]:
    kinds = {label: question.effects.get(label, "allow_once") for label in question.options}
    return [schema.PermissionOption(option_id=label, name=label, kind=kind) for label, kind in kinds.items()]


def form(session_id: str, question: events.Question) -> tuple[str, schema.ElicitationFormSessionMode]:
    """The message and the form for a question whose answer is free text."""
    message = well_formed(printable(f"{question.title}\n\n{question.detail}".strip()))
    field = schema.ElicitationStringPropertySchema(title="Answer", default=well_formed(question.draft) or None)
    fields = schema.ElicitationSchema(type="object", properties={ANSWER: field}, required=[ANSWER])
    return message, schema.ElicitationFormSessionMode(session_id=session_id, requested_schema=fields)


def commands(agent: InterfaceAgent) -> schema.AvailableCommandsUpdate:
    hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint="text"))
    known = agent.commands.values()
    listed = [schema.AvailableCommand(name=item.name, description=item.description, input=hint) for item in known]
    return schema.AvailableCommandsUpdate(available_commands=listed)


def usage(agent: InterfaceAgent) -> schema.UsageUpdate:
    dollars = agent.session.usage.cost
    cost = None if dollars is None else schema.Cost(amount=dollars, currency="USD")
    return schema.UsageUpdate(used=agent.history.tokens, size=agent.model.context, cost=cost)


def _title(call: ToolCall) -> str:
    subject = call.arguments.get("command") or call.arguments.get("path", "")
    return well_formed(one_line(f"{call.name} {subject}", 200))


def _side_of(hunk: str, sign: str) -> str:
    """The text of a hunk before its change, for "-", or after it, for "+"."""
    return "".join(f"{line[1:]}\n" for line in hunk.split("\n") if line.startswith((" ", sign)))
