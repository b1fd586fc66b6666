"""What one branch of a session amounts to: its prompt, tools, state and messages, and so the next request."""

from collections.abc import Iterable

import msgspec

from pi_agent.core.messages import Assistant, Image, Json, Text, ToolResult, ToolSpec, User
from pi_agent.core.provider import Model, Request
from pi_agent.session.entries import Compaction, Instructions, ModelChange, Recovery, State, Tools, TreeEntry
from pi_agent.session.turns import TurnBuilder, apply_tools

_IMAGE_TOKENS = 2_500


class History:
    """A fold over the path from the root. Adding an entry, and building the next request, cost only what is new."""

    def __init__(self, path: Iterable[TreeEntry] = ()) -> None:
        self.sections: dict[str, str] = {}
        self.tools: dict[str, ToolSpec] = {}
        self.state: dict[str, Json] = {}
        self.model: ModelChange | None = None
        self.visible: list[TreeEntry] = []  # what follows the system prompt, since the last compaction
        self._system = ""
        self._first_tools: list[ToolSpec] | None = None
        self._inline_refused = False
        # Positions in `visible`.
        self._thinking_from = self._images_from = self._tools_changed_at = self._built = 0
        self._measured = (0, 0)  # a position, and the size that the server counted up to it
        self._builder: tuple[Model, TurnBuilder] | None = None
        for entry in path:
            self.add(entry)

    def add(self, entry: TreeEntry) -> None:
        if isinstance(entry, Instructions):
            self._add_instructions(entry)
        elif isinstance(entry, Tools):
            self._add_tools(entry)
        elif isinstance(entry, ModelChange):
            self.model = entry
        elif isinstance(entry, State):
            self.state[entry.skill] = entry.value
        elif isinstance(entry, Recovery):
            self._recover(entry)
        elif isinstance(entry, Compaction):
            self._compact(entry)
        else:
            self.visible.append(entry)
            if isinstance(entry, Assistant) and entry.usage.prompt:
                self._measured = len(self.visible), entry.usage.prompt + entry.usage.output

    def request(self, model: Model, effort: str | None = None) -> Request:
        inline = self._first_tools if self._is_inline(model) else None
        if not self._builder or self._builder[0] != model:
            self._builder, self._built = (model, TurnBuilder(model.provider, inline)), 0
        builder = self._builder[1]
        # A rewritten tool list voids the signatures before it, and the oldest thinking may always be left out.
        voided = self._tools_changed_at if model.binds_thinking and not inline else 0
        for index in range(self._built, len(self.visible)):
            thinking = index >= max(self._thinking_from, voided)
            builder.add(self.visible[index], thinking=thinking, images=index >= self._images_from)
        self._built = len(self.visible)
        return Request(model, self._system, inline or list(self.tools.values()), builder.turns(), effort, bool(inline))

    @property
    def tokens(self) -> int:
        """The size of the next request: the server's last count, and an estimate of what came after it."""
        position, counted = self._measured
        counted = counted or estimate_tokens(self._system) + estimate_tokens(self._first_tools)
        return counted + sum(map(estimate_tokens, self.visible[position:]))

    def _is_inline(self, model: Model) -> bool:
        return model.inline_tools and not self._inline_refused and bool(self._first_tools)

    def _add_instructions(self, entry: Instructions) -> None:
        self.sections = {source: text for source, text in (self.sections | entry.sections).items() if text}
        if self.visible and self._system:
            self.visible.append(entry)
        else:
            self._system = "\n\n".join(self.sections.values())
            self._thinking_from, self._builder = len(self.visible), None

    def _add_tools(self, entry: Tools) -> None:
        apply_tools(self.tools, entry)
        if self.visible and self._first_tools is not None:
            self.visible.append(entry)
            self._tools_changed_at = len(self.visible)
            if self._builder and not self._is_inline(self._builder[0]):
                self._builder = None
        else:
            self._first_tools = list(self.tools.values())
            self._thinking_from, self._builder = len(self.visible), None

    def _recover(self, entry: Recovery) -> None:
        # Every remedy changes the prefix, so no earlier thinking can stay.
        self._thinking_from, self._builder = len(self.visible), None
        self._inline_refused |= entry.without == "inline_tools"
        if entry.without == "images":
            self._images_from = len(self.visible)

    def _compact(self, entry: Compaction) -> None:
        """The cache is lost anyway, so instructions and tools that came later move to the front, whole."""
        kept = set(entry.kept)
        messages = [item for item in self.visible if item.id in kept and not isinstance(item, Instructions | Tools)]
        self._images_from = sum(item.id in kept for item in self.visible[: self._images_from]) + 1
        self.visible = [entry, *messages]
        self._system = "\n\n".join(self.sections.values())
        self._first_tools = list(self.tools.values()) or None
        self._thinking_from, self._tools_changed_at = len(self.visible), 0
        self._measured, self._builder = (0, 0), None


def estimate_tokens(value: object) -> int:
    """Errs on the high side: a token is seldom shorter than three bytes."""
    if isinstance(value, User | ToolResult):
        return 10 + sum(map(estimate_tokens, value.content))
    if isinstance(value, Text):
        return len(value.text.encode()) // 3
    return _IMAGE_TOKENS if isinstance(value, Image) else len(msgspec.json.encode(value)) // 3
