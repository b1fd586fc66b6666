"""What a scripted model can be told to do, in terms of no wire protocol.

A step of a script is one of:

- a string (text), a `call(...)`, a dict (a block in the server's own protocol), or a list of these
- a `Reply`, for control of the stop reason, the usage and the pace
- a fault: `HttpError`, `Hangup`, `Cut`, `EndEarly`, `Stall` or `StreamError`
- bytes, sent as the event stream just as they are
- a function that takes the request's body and returns any of the above
"""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Call:
    """`arguments` may be a string, which is sent as it is: `Call("write", '{"path": "a')` is cut-off JSON."""

    name: str
    arguments: dict | str
    id: str | None = None

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def call(name, /, **arguments):
    return Call(name, arguments)


@dataclass
class Reply:
    """`stop` is named as in the Messages API, and follows from the blocks unless it is given."""

    blocks: Any = ()
    stop: str | None = None
    usage: dict = field(default_factory=dict)  # replaces the computed figures, key by key
    stop_details: dict | None = None
    model: str | None = None  # the model that answers, if it is not the one that was asked
    thinking: str | None = "Scripted thinking."  # opens the reply of a model that thinks; None leaves it out
    delay: float = 0.0  # seconds before each event
    chunk: int = 24  # characters in a delta

    def __post_init__(self):
        self.blocks = list(self.blocks) if isinstance(self.blocks, list | tuple) else [self.blocks]
        self.stop = self.stop or ("tool_use" if any(isinstance(block, Call) for block in self.blocks) else "end_turn")

    @classmethod
    def of(cls, step):
        return step if isinstance(step, cls) else cls(step)

    def pieces(self, text):
        return [text[start : start + self.chunk] for start in range(0, len(text), self.chunk)]


@dataclass
class HttpError(Exception):
    """An error response. A server may also raise one while it checks a request."""

    status: int
    type: str = "api_error"
    message: str = "A scripted failure."
    headers: dict = field(default_factory=dict)


class Hangup:
    """Close the connection without answering."""


@dataclass
class BrokenStream:
    """A 200 whose stream holds only `events[:after]` of `reply`. By default it breaks inside the last block."""

    reply: Any = "A partial reply"
    after: int = -3


class Cut(BrokenStream):
    """Then the connection drops."""


class EndEarly(BrokenStream):
    """Then the response ends as if all were well."""


@dataclass
class Stall(BrokenStream):
    """Then nothing comes, until the time is up or the server stops."""

    seconds: float = 600.0


@dataclass
class StreamError(BrokenStream):
    """Then an error event comes."""

    type: str = "overloaded_error"
    message: str = "Overloaded"


@dataclass
class Result:
    """A tool result, as a server received it."""

    id: str
    text: str
    is_error: bool = False
    images: list = field(default_factory=list)
