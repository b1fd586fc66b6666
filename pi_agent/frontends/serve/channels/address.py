"""Names a chat or a sender among all channels."""

from typing import NamedTuple


class Address(NamedTuple):
    """`id` is what the channel's service calls the chat or the sender."""

    channel: str
    id: str

    def __str__(self) -> str:
        return f"{self.channel}:{self.id}"
