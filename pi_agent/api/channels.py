"""What a channel's hooks hand to `pi-agent serve`."""

from msgspec import Struct, field

MAX_FILE_BYTES = 20_000_000  # in either direction


class ChatFile(Struct):
    """A file that came with a message. `id` is whatever `channel_fetch` needs to download it."""

    id: str
    name: str
    size: int = 0


class ChatMessage(Struct):
    """A message that has arrived.

    Attributes:
        id: It is unique in its chat. A message that is delivered again is dropped.
        chat: Where an answer goes.
        sender: Who wrote it, in a form that nobody else can take on. Pairing rests on this.
        name: What people call the sender.
        group: Whether others can read the chat.
        problem: Why the message cannot be read, if it cannot. The sender is told this.
    """

    id: str
    chat: str
    sender: str
    text: str = ""
    name: str = ""
    group: bool = False
    files: list[ChatFile] = field(default_factory=list)
    problem: str = ""


class Received(Struct):
    """What `channel_receive` returns. Its next call gets `cursor`, once the messages are safely stored."""

    messages: list[ChatMessage] = field(default_factory=list)
    cursor: str = ""
