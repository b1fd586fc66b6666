"""What the agent asks of a model provider."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant, Content, ReplyBlock, ToolResult, ToolSpec, Usage

# How a conversation is written into a request. Thinking is signed over those bytes, so a conversation keeps the layout
# that it began in, until a compaction or a recovery changes its start anyway. Layout 2 has plain schemas, a model's own
# call ids, streamed arguments, appended tools beyond Anthropic, and for Responses the prompt as the first message.
FIRST_LAYOUT = 1
LAYOUT = 2

_CACHE_WRITE_PREMIUM = 1.25  # where the table gives no price for it

REPEATED = "It repeated one call without end."  # the `stop_detail` of a reply that was stopped for that


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens. A prompt longer than `long_after` costs `long_factor` times as much."""

    input: float
    output: float
    cache_read: float = 0.0
    cache_write: float | None = None
    long_after: int = 0
    long_factor: float = 1.0

    def of(self, usage: Usage) -> float:
        """The cost of these tokens."""
        write = self.cache_write
        if write is None:
            write = self.input * _CACHE_WRITE_PREMIUM
        prompt = usage.input * self.input + usage.cache_read * self.cache_read + usage.cache_write * write
        return (prompt + usage.output * self.output) / 1e6 * self.factor(usage)

    def factor(self, usage: Usage) -> float:
        return self.long_factor if usage.prompt > self.long_after else 1


@dataclass(frozen=True)
class Model:
    """A row of the model table. The defaults describe a model of which nothing is known."""

    provider: str
    id: str
    context: int = 128_000
    max_output: int = 8_192
    price: Price | None = None
    thinking: Literal["none", "adaptive", "budget"] = "none"
    efforts: tuple[str, ...] = ()
    inline_tools: bool = False  # tools can be added in mid-conversation
    binds_thinking: bool = False  # thinking is refused once anything before it has changed
    fallback: bool = False  # the server can hand a refused request to another model
    fallback_to: str = ""  # the model to hand it to, where the client has to do that
    inline_layout: int = FIRST_LAYOUT  # the first layout in which its tools are added that way
    redefines_tools: bool = True  # a tool that is added that way may replace one of the same name
    shares_thinking: bool = True  # the provider's other models can be sent this one's thinking and call ids
    reports_cost: bool = False  # each reply says what it cost, so no price is needed
    max_images: int = 100
    max_image_bytes: int = 18_000_000  # in one request, as base64

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"

    def can_read(self, provider: str, model_id: str) -> bool:
        """Whether a reply from that model can be sent to this one just as it came."""
        return provider == self.provider and (self.shares_thinking or model_id == self.id)


@dataclass(eq=False)
class Turn:
    """One message of a request. It never changes, so its provider may keep the encoded form in `wire`."""

    wire: Any = field(default=None, init=False, repr=False)


@dataclass(eq=False)
class UserTurn(Turn):
    """One result for each call of the turn before, in order, then anything else that the model is told."""

    results: list[ToolResult]
    content: list[Content]


@dataclass(eq=False)
class AssistantTurn(Turn):
    """Holds thinking, opaque blocks and `raw` fields only if they came from the provider that is being asked."""

    content: list[ReplyBlock]


@dataclass(eq=False)
class ToolsTurn(Turn):
    """Appears only with `Request.inline_tools`, and always straight after a user turn."""

    added: list[ToolSpec]
    removed: list[str]


@dataclass
class Request:
    """A conversation that is already repaired: no blank text, no unpaired call, no invalid id.

    Attributes:
        cache: Whether a later request will begin with this one, so that caching it pays.
        cache_key: The same for all requests that share a beginning.
    """

    model: Model
    system: str
    tools: list[ToolSpec]
    turns: list[Turn]
    effort: str | None = None
    inline_tools: bool = False
    layout: int = LAYOUT
    cache: bool = True
    cache_key: str = ""


Remedy = Literal["thinking", "inline_tools", "images"]
Failure = Literal["transient", "unreachable", "bad_reply", "overflow", "fatal"] | Remedy


class ProviderError(AgentError):
    """A failed attempt. `kind` says what to do about it.

    - `transient`: the server is busy or down. Wait, for minutes if need be.
    - `unreachable`: the same if the provider has answered before. Otherwise try only a few times.
    - `bad_reply`: the reply broke off or was of no use. Try a few times, as each one costs money.
    - `overflow`: compact. `fatal`: give up. A remedy: do without that part of the request.
    """

    def __init__(self, message: str, kind: Failure = "fatal", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.usage = Usage()  # what a broken reply had cost by then, as far as the server said


class KeyRejected(ProviderError):
    """No request can succeed until the user has mended the key."""


class Provider(Protocol):
    """A connection to one service."""

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        """Make one attempt, emitting deltas. Return a whole reply with its cost, or raise ProviderError."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class ProviderSource:
    """What `register_providers` returns. `name` is the prefix in `--model NAME/ID`.

    `connect` runs in a thread, once, before the first request: that is the place to import an SDK.
    `check` gives `needs`, and must neither import an SDK nor touch the network.
    `key_variable` names the key that the user may be asked for, if the provider takes one.
    """

    name: str
    connect: Callable[[], Provider]
    describe: Callable[[str], Model]
    model_ids: Sequence[str] = ()
    check: Callable[[], str] = str
    key_variable: str = ""

    @property
    def needs(self) -> str:
        """A sentence that says what the user must still set up. Empty once the provider is ready for use."""
        return self.check()
