"""The one place where history is repaired: any run of entries becomes turns that a provider accepts."""

import re

from msgspec.structs import replace

from pi_agent.core.messages import (
    Assistant,
    Content,
    Image,
    ReplyBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    User,
    text_of,
)
from pi_agent.core.provider import FIRST_LAYOUT, AssistantTurn, Model, ToolsTurn, Turn, UserTurn
from pi_agent.session.entries import Compaction, Instructions, Note, Tools, TreeEntry
from pi_agent.session.schemas import plain_spec

UNKNOWN_OUTCOME = "The agent stopped before this call's result was stored. It may or may not have run: check first."
IMAGE_LEFT_OUT = "(an image, left out)"
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


class TurnBuilder:
    """Takes entries one at a time. A turn that a reply has followed never changes again."""

    def __init__(self, model: Model, layout: int, inline_tools: list[ToolSpec] | None) -> None:
        """`inline_tools` is the request's own list if changes to it are to become turns, and otherwise None."""
        self._model = model
        self._first_layout = layout == FIRST_LAYOUT
        self._inline = inline_tools is not None
        self._tools = {spec.name: spec for spec in inline_tools or ()}
        self._announced = dict(self._tools)
        self._closed: list[Turn] = []
        self._call_ids: set[str] = set()
        self._paused = False
        # The user turn that is still open. Each call stands with the id under which it is stored.
        self._calls: list[tuple[str, ToolCall]] = []
        self._results: dict[str, ToolResult] = {}
        self._content: list[Content] = []

    def add(self, entry: TreeEntry, *, thinking: bool = True) -> None:
        """Take the next entry. Without `thinking`, a reply is sent without its own."""
        if isinstance(entry, Assistant):
            self._add_reply(entry, thinking)
        elif isinstance(entry, ToolResult):
            self._add_result(entry)
        elif isinstance(entry, User) and entry.sender:
            self._content.append(_from_skill(entry))
        elif isinstance(entry, User):
            self._content += _presentable(entry.content, images=True)
        elif isinstance(entry, Tools):
            apply_tools(self._tools, entry)
        elif note := note_for(entry):
            self._content.append(Text(f"<system-note>\n{note}\n</system-note>"))

    def turns(self) -> list[Turn]:
        return self._closed + self._open_turns()

    def _open_turns(self) -> list[Turn]:
        """What has come since the last reply: a result for each of its calls, then messages, then changes of tools."""
        results = [
            self._results.get(call.id) or ToolResult(call.id, call.name, [Text(UNKNOWN_OUTCOME)], is_error=True)
            for _, call in self._calls
        ]
        content = list(self._content)
        if not results and not content:
            if self._paused:
                return []
            content = [Text("Continue.")]
        turns: list[Turn] = [UserTurn(results, content)]
        if self._inline and self._tools != self._announced:
            turns.append(self._tool_changes())
        return turns

    def _tool_changes(self) -> ToolsTurn:
        added = [spec for name, spec in self._tools.items() if self._announced.get(name) != spec]
        if not self._first_layout:
            added = [plain_spec(spec) for spec in added]
        return ToolsTurn(added, [name for name in self._announced if name not in self._tools])

    def _add_reply(self, reply: Assistant, thinking: bool) -> None:
        """Close the open user turn, and add the reply. One with nothing to send is left out."""
        if self._first_layout:
            own = reply.provider == self._model.provider
        else:
            own = self._model.can_read(reply.provider, reply.model)
        blocks = [block for block in reply.content if _is_replayable(block, own, thinking)]
        while blocks and isinstance(blocks[-1], Thinking):
            blocks.pop()
        if not blocks:
            return
        opened = self._open_turns()
        if opened:
            self._closed += opened
            self._announced = dict(self._tools)
        self._calls = []
        self._results = {}
        self._content = []
        blocks = [self._open_call(block, own, thinking) if isinstance(block, ToolCall) else block for block in blocks]
        self._closed.append(AssistantTurn(blocks))
        self._paused = own and reply.stop == "pause_turn"

    def _open_call(self, call: ToolCall, own: bool, thinking: bool) -> ToolCall:
        """The call as it is sent, with a valid name and an id that is valid and unique. It then awaits its result.

        A model's own ids are kept where they can be, as it may depend on their form.
        """
        call_id = call.id
        if self._first_layout or not own or not call_id:
            call_id = _NOT_IN_NAMES.sub("_", call_id)[:64] or "call"
        serial = len(self._call_ids)
        while call_id in self._call_ids:
            call_id = f"call_{serial}"
            serial += 1
        self._call_ids.add(call_id)
        name = _NOT_IN_NAMES.sub("_", call.name)[:64] or "unnamed"
        sent = replace(call, id=call_id, name=name, raw=call.raw if own and thinking else None)
        self._calls.append((call.id, sent))
        return sent

    def _add_result(self, result: ToolResult) -> None:
        """Pair a result with its call. One that answers no open call is left out."""
        for stored_id, call in self._calls:
            if stored_id == result.call_id and call.id not in self._results:
                content = _presentable(result.content, images=not result.is_error) or [Text("(no output)")]
                self._results[call.id] = replace(result, call_id=call.id, name=call.name, content=content)
                return


def apply_tools(tools: dict[str, ToolSpec], change: Tools) -> None:
    """Bring a table of tools up to date with an entry that changes them."""
    for name in change.removed:
        tools.pop(name, None)
    tools.update((spec.name, spec) for spec in change.added)


def note_for(entry: TreeEntry) -> str:
    """What the model is told about an entry that is not a message."""
    if isinstance(entry, Instructions):
        return "\n\n".join(
            f"The instructions from {source} no longer apply."
            if text is None
            else f"Instructions from {source}, in place of any earlier ones from there:\n{text}"
            for source, text in entry.sections.items()
        )
    if isinstance(entry, Compaction):
        return f"The conversation so far was replaced by this summary.\n\n{entry.summary}"
    return entry.text.strip() if isinstance(entry, Note) and not entry.silent else ""


def _from_skill(message: User) -> Text:
    """Mark a skill's message as such, in a frame that its text cannot close."""
    text = re.sub(r"(?i)<(?=\s*/?\s*(skill-message|system-note))", "&lt;", text_of(message.content))
    sender = re.sub(r'["<>\n]', "_", message.sender)
    return Text(f'<skill-message from="{sender}" note="automatic, not from the user">\n{text}\n</skill-message>')


def _is_replayable(block: ReplyBlock, own: bool, thinking: bool) -> bool:
    """Whether a block can be sent back. `own` says that the model which gets it can read its private parts."""
    if isinstance(block, Text):
        return bool(block.text.strip())
    if isinstance(block, Thinking):
        return own and thinking and bool(block.signature or block.raw)
    return isinstance(block, ToolCall) or (own and thinking)


def _presentable(content: list[Content], *, images: bool) -> list[Content]:
    """The content without empty text, which providers refuse, and with or without its images."""
    blocks = [block for block in content if isinstance(block, Image) or block.text.strip()]
    return [Text(IMAGE_LEFT_OUT) if isinstance(block, Image) and not images else block for block in blocks]
