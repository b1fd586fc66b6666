"""What a conversation is made of, in a form that belongs to no provider. The session file stores these as they are."""

from __future__ import annotations

import base64
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]

Stop = Literal[
    "end_turn",
    "stop_sequence",
    "tool_use",
    "max_tokens",
    "pause_turn",
    "refusal",
    "model_context_window_exceeded",
    "compaction",
]


class Block(Struct, tag_field="type", omit_defaults=True, gc=False):
    """A part of a message."""


class Text(Block, tag="text"):
    """Plain text."""

    text: str


class Image(Block, tag="image"):
    """A picture, as base64. A tool returns one with `Image.from_bytes(data)`."""

    media_type: str
    data: str

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str = "image/png") -> Image:
        return cls(media_type, base64.b64encode(data).decode())


class Thinking(Block, tag="thinking"):
    """Reasoning. `signature` and `raw` are replayed untouched, and only to the provider that made them."""

    text: str
    signature: str = ""
    raw: Json | None = None


class ToolCall(Block, tag="tool_call"):
    """The model's call of a tool. `problem` says why it must not run. `raw` holds what its provider wants echoed."""

    id: str
    name: str
    arguments: Json
    problem: str | None = None
    raw: Json | None = None


class Opaque(Block, tag="opaque"):
    """A block that only its provider understands, such as a fallback marker."""

    raw: Json


Content = Text | Image
ReplyBlock = Text | Thinking | ToolCall | Opaque


class ToolSpec(Struct, gc=False):
    """A tool as the model sees it."""

    name: str
    description: str
    schema: Json


class Usage(Struct, omit_defaults=True, gc=False):
    """Tokens, and their cost in US dollars, which is None when the price is unknown."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = 0.0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


class Entry(Struct, tag_field="type", omit_defaults=True, kw_only=True, gc=False):
    """A node of the session tree. The session fills these fields in when it stores the entry."""

    id: str = ""
    parent: str | None = None
    time: float = 0.0


class User(Entry, tag="user"):
    """A prompt or, with `steer`, words that the user added while the agent worked on one.

    With a `sender`, it comes from that skill, and not from the user. `typed` is the slash command that wrote it, if one
    did, and is shown to the user in its place.
    """

    content: list[Content]
    steer: bool = False
    sender: str = ""
    typed: str = ""


class Assistant(Entry, tag="assistant"):
    """A reply. `layout` is that of the request which it answers: see `core.provider.LAYOUT`."""

    content: list[ReplyBlock]
    stop: Stop = "end_turn"
    provider: str = ""
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    stop_detail: str = ""
    layout: int = 1

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]


class ToolResult(Entry, tag="tool_result"):
    """What a call came to. `diff` is for people; the model is not sent it."""

    call_id: str
    name: str
    content: list[Content]
    is_error: bool = False
    diff: str = ""


def text_of(blocks: list[Content] | list[ReplyBlock]) -> str:
    return "\n\n".join(block.text for block in blocks if isinstance(block, Text))
