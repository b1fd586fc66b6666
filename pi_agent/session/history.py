"""What one branch of a session amounts to: its prompt, tools, state and messages, and so the next request."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pi_agent.core.messages import Assistant, Content, Image, Json, Text, ToolResult, ToolSpec, User
from pi_agent.core.provider import FIRST_LAYOUT, LAYOUT, Model, Request
from pi_agent.session.entries import Compaction, Instructions, ModelChange, Note, Recovery, State, Tools, TreeEntry
from pi_agent.session.schemas import plain_spec
from pi_agent.session.turns import IMAGE_LEFT_OUT, TurnBuilder, apply_tools

_IMAGE_TOKENS = 2_500
_IMAGE_OVER_BUDGET = "(an image, left out to keep the request small: ask for it again if you need it)"
_RESULT_REFUSED = "(left out, because the model declined the request that held this result)"


class _Draft(Struct):
    """The request to one model, as far as it is built. Positions are those in `History.visible`."""

    model: Model
    layout: int
    tools: list[ToolSpec]
    inline: bool
    builder: TurnBuilder
    tools_from: int  # earlier changes are already in `tools`
    thinking_from: int
    built: int = 0


class History:
    """The state of one branch, built up entry by entry. Each entry and each request costs only what is new."""

    def __init__(self, path: Iterable[TreeEntry] = ()) -> None:
        self.sections: dict[str, str] = {}
        self.tools: dict[str, ToolSpec] = {}
        self.state: dict[str, Json] = {}
        self.model: ModelChange | None = None
        self.visible: list[TreeEntry] = []  # what follows the system prompt, since the last compaction
        self.image_sizes: list[int] = []  # of each image in `visible`, as base64
        self._system = ""
        self._root = ""
        self._first_tools: list[ToolSpec] | None = None
        self._inline_refused = False
        self._layouts: dict[tuple[str, str], int] = {}  # by the provider and the model that replied
        self._thinking_from = 0  # a position in `visible`
        self._measured = (0, 0)  # a position, and the size that the server counted up to it
        self._draft: _Draft | None = None
        for entry in path:
            self.add(entry)

    def add(self, entry: TreeEntry) -> None:
        """Take in the next entry of the branch."""
        self._root = self._root or entry.id
        if isinstance(entry, Assistant):
            self._add_reply(entry)
        elif isinstance(entry, User | ToolResult):
            self.visible.append(entry)
            self.image_sizes += _image_sizes(entry)
        elif isinstance(entry, Instructions):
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

    def request(self, model: Model, effort: str | None = None) -> Request:
        """The next request to this model. It extends the one before, unless an entry has changed the prefix."""
        layout = self.layout(model)
        draft = self._draft
        if not draft or draft.model != model or draft.layout != layout:
            draft = self._draft = self._new_draft(model, layout)
        for index in range(draft.built, len(self.visible)):
            entry = self.visible[index]
            if index >= draft.tools_from or not isinstance(entry, Tools):
                draft.builder.add(entry, thinking=index >= draft.thinking_from)
        draft.built = len(self.visible)
        turns = draft.builder.turns()
        return Request(model, self._system, draft.tools, turns, effort, draft.inline, layout, cache_key=self._root)

    def layout(self, model: Model) -> int:
        """The layout in which this model has read the conversation, or the newest if it has not."""
        for (provider, model_id), layout in self._layouts.items():
            if model.can_read(provider, model_id):
                return layout
        return LAYOUT

    def appends_tools(self, model: Model) -> bool:
        """Whether a change to the tools leaves the start of the request as it is."""
        allowed = model.inline_tools and self.layout(model) >= model.inline_layout
        return allowed and not self._inline_refused and bool(self._first_tools)

    @property
    def tokens(self) -> int:
        """The size of the next request: the server's last count, and an estimate of what came after it."""
        position, counted = self._measured
        counted = counted or estimate_tokens(self._system) + estimate_tokens(self._first_tools)
        return counted + sum(map(estimate_tokens, self.visible[position:]))

    @property
    def unseen_images(self) -> int:
        """How many of the newest images no reply has followed."""
        return sum(len(_image_sizes(entry)) for entry in self.visible[self._unanswered_from() :])

    # Building a request

    def _new_draft(self, model: Model, layout: int) -> _Draft:
        inline = self.appends_tools(model)
        tools, tools_from = self._listed_tools(model, inline)
        builder = TurnBuilder(model, layout, tools if inline else None)
        if layout != FIRST_LAYOUT:
            tools = [plain_spec(spec) for spec in tools]
        # A rewritten tool list voids the signatures before it, and the oldest thinking may always be left out.
        thinking_from = self._thinking_from
        if model.binds_thinking:
            thinking_from = max(thinking_from, tools_from)
        return _Draft(model, layout, tools, inline, builder, tools_from, thinking_from)

    def _listed_tools(self, model: Model, inline: bool) -> tuple[list[ToolSpec], int]:
        """The tools as of the last change that cannot be appended, and the position that follows that change."""
        listed = self._first_tools or []
        position = 0
        current = {spec.name: spec for spec in listed}
        defined = dict(current)
        for index, entry in enumerate(self.visible):
            if not isinstance(entry, Tools):
                continue
            apply_tools(current, entry)
            redefines = any(defined.setdefault(spec.name, spec) != spec for spec in entry.added)
            if not inline or (redefines and not model.redefines_tools):
                listed = list(current.values())
                position = index + 1
                defined = dict(current)
        return listed, position

    # Adding an entry

    def _add_reply(self, reply: Assistant) -> None:
        self.visible.append(reply)
        self._layouts.setdefault((reply.provider, reply.model), reply.layout)
        if reply.usage.prompt and reply.stop != "refusal":
            self._measured = len(self.visible), reply.usage.prompt + reply.usage.output

    def _add_instructions(self, entry: Instructions) -> None:
        self.sections = {source: text for source, text in (self.sections | entry.sections).items() if text}
        if self.visible and self._system:
            self.visible.append(entry)
        else:
            self._system = "\n\n".join(self.sections.values())
            self._change_prefix()

    def _add_tools(self, entry: Tools) -> None:
        apply_tools(self.tools, entry)
        if self.visible and self._first_tools is not None:
            self.visible.append(entry)
            if self._draft and not (self._draft.inline and self._draft.model.redefines_tools):
                self._draft = None
        else:
            self._first_tools = list(self.tools.values())
            self._change_prefix()

    def _recover(self, entry: Recovery) -> None:
        if entry.without == "last_turn":
            self._leave_out_last_turn()
        elif entry.without == "images":
            self._leave_out_images(entry.keep)
        else:
            self._inline_refused |= entry.without == "inline_tools"
            self._change_prefix()

    def _leave_out_last_turn(self) -> None:
        """Take back what the model declined. No reply has followed it, so the prefix stays."""
        for index in range(self._unanswered_from(), len(self.visible)):
            entry = self.visible[index]
            if isinstance(entry, User):
                self.visible[index] = Note("A message that the model declined.", silent=True, id=entry.id)
            elif isinstance(entry, ToolResult):
                self.visible[index] = replace(entry, content=[Text(_RESULT_REFUSED)])
        self._draft = None
        self._count_images()

    def _leave_out_images(self, keep: int) -> None:
        """Replace all but the newest `keep` images with a few words."""
        surplus = len(self.image_sizes) - keep
        if not keep or (surplus > 0 and len(self.image_sizes) > self.unseen_images):
            self._change_prefix()
        stand_in = Text(_IMAGE_OVER_BUDGET if keep else IMAGE_LEFT_OUT)
        for index, entry in enumerate(self.visible):
            if surplus <= 0 or not isinstance(entry, User | ToolResult):
                continue
            content: list[Content] = list(entry.content)
            for place, block in enumerate(content):
                if surplus > 0 and isinstance(block, Image):
                    content[place] = stand_in
                    surplus -= 1
            self.visible[index] = replace(entry, content=content)
        self._draft = None
        self._count_images()

    def _compact(self, entry: Compaction) -> None:
        """Start again from a summary. The cache is lost anyway, so all instructions and tools move to the front."""
        kept = set(entry.kept)
        messages = [item for item in self.visible if item.id in kept and not isinstance(item, Instructions | Tools)]
        self.visible = [entry, *messages]
        self._system = "\n\n".join(self.sections.values())
        self._first_tools = list(self.tools.values()) or None
        self._measured = (0, 0)
        self._count_images()
        self._change_prefix()

    def _change_prefix(self) -> None:
        """Note that the request's start has changed. Earlier thinking is then void, and the newest layout applies."""
        self._thinking_from = len(self.visible)
        self._layouts.clear()
        self._draft = None

    def _count_images(self) -> None:
        self.image_sizes = [size for entry in self.visible for size in _image_sizes(entry)]

    def _unanswered_from(self) -> int:
        """The position after the last reply that said something."""
        for index in reversed(range(len(self.visible))):
            entry = self.visible[index]
            if isinstance(entry, Assistant) and entry.stop != "refusal":
                return index + 1
        return 0


def _image_sizes(entry: TreeEntry) -> list[int]:
    if not isinstance(entry, User | ToolResult):
        return []
    return [len(block.data) for block in entry.content if isinstance(block, Image)]


def estimate_tokens(value: object) -> int:
    """The size of an entry or any other value. It errs on the high side: a token is seldom under three bytes."""
    if isinstance(value, User | ToolResult):
        return 10 + sum(map(estimate_tokens, value.content))
    if isinstance(value, Text):
        return len(value.text.encode()) // 3
    if isinstance(value, Image):
        return _IMAGE_TOKENS
    return len(msgspec.json.encode(value)) // 3
