"""Gives the outbox's messages to their channels, and tries again until each is sent or refused for good."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from pi_agent.core.errors import AgentError
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.channel import Channel, Retries, SendOutcome
from pi_agent.frontends.serve.channels.outbox import Outbox, Outgoing
from pi_agent.frontends.serve.channels.splitting import split

_LAST_SEND_SECONDS = 3.0  # that a send under way may still take when the server stops

log = logging.getLogger(__name__)


class Courier:
    """Empties the outbox. Each chat gets its messages in order, and no chat waits for another."""

    def __init__(
        self, outbox: Outbox, channels: Mapping[str, Channel], spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self._outbox = outbox
        self._channels = channels
        self._spawn = spawn
        self._under_way: set[Address] = set()

    def deliver(self, chat: Address) -> None:
        """Start to send what waits for a chat. Nothing is sent before this returns, so a transaction may be open."""
        if chat not in self._under_way:
            self._under_way.add(chat)
            self._spawn(self._send_all(chat))

    def deliver_all(self) -> None:
        for chat in self._outbox.chats():
            self.deliver(chat)

    async def _send_all(self, chat: Address) -> None:
        """Send a chat's messages, oldest first, for as long as its channel runs."""
        retries = Retries(f"Sending to {chat}")
        try:
            while chat.channel in self._channels:
                item = self._outbox.oldest(chat)
                if not item:
                    return
                attempt = asyncio.create_task(self._attempt(self._channels[chat.channel], item, retries))
                try:
                    pause = await asyncio.shield(attempt)
                except asyncio.CancelledError:  # a send that is cut off would be repeated at the next start
                    await asyncio.wait([attempt], timeout=_LAST_SEND_SECONDS)
                    attempt.cancel()
                    raise
                await asyncio.sleep(pause)
        finally:
            self._under_way.remove(chat)

    async def _attempt(self, channel: Channel, item: Outgoing, retries: Retries) -> float:
        """Try to send an item, and remove it unless it needs another try. Returns the seconds to wait."""
        try:
            outcome = await self._send(channel, item)
        except AgentError as error:
            return retries.failed(error)
        if isinstance(outcome, float):
            return outcome
        retries.succeeded()
        self._outbox.remove(item)
        if outcome:
            log.warning("A message to %s cannot be sent, and is dropped: %s", item.chat, outcome)
            if item.file is not None:
                self._outbox.put(item.chat, f"The file {item.text} could not be sent. {outcome}")
        return 0

    async def _send(self, channel: Channel, item: Outgoing) -> SendOutcome:
        """Send a file, or the parts of a text that have not gone yet. The buttons go with the last part."""
        chat = item.chat.id
        if item.file is not None:
            return await channel.send("channel_send_file", chat=chat, id=item.id, name=item.text, data=item.file)
        parts = split(item.text, await channel.limit())
        for index in range(item.parts_sent, len(parts)):
            is_last = index == len(parts) - 1
            buttons = item.buttons if is_last else {}
            part_id = f"{item.id}-{index}"
            outcome = await channel.send("channel_send", chat=chat, id=part_id, text=parts[index], buttons=buttons)
            if outcome or is_last:
                return outcome
            self._outbox.note_progress(item, index + 1)
        return None
