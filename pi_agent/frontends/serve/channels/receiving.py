"""Keeps each channel skill running, and takes in what it receives."""

import asyncio
import logging
from collections.abc import Callable

from pi_agent.api.channels import ChatMessage, Received
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Event, SkillChanged
from pi_agent.extensions.workers.proxy import SkillProxy
from pi_agent.frontends.serve.channels.channel import Channel, Retries, channel_skills
from pi_agent.frontends.serve.channels.shared import ChatServices

_LOOK_SECONDS = 1.0  # between looks at skills that are still loading
_EMPTY_POLL_SECONDS = 0.1  # keeps a channel that never waits from taking a whole core

log = logging.getLogger(__name__)


class Receivers:
    """Runs one loop for each channel, and follows the skills as they are added, changed and removed.

    Args:
        on_message: Gets a channel's name and a message, inside the transaction that stores how far it was read.
        on_change: Is called when channels may have started or ended.
    """

    def __init__(
        self, shared: ChatServices, on_message: Callable[[str, ChatMessage], None], on_change: Callable[[], None]
    ) -> None:
        self._shared = shared
        self._server = shared.server
        self._on_message = on_message
        self._on_change = on_change
        self._skills: dict[str, SkillProxy | None] = {}  # as `channel_skills` last gave them
        self._loops: dict[str, asyncio.Task[None]] = {}

    def start(self) -> None:
        self._server.host.listen(self._hear)
        self._follow_skills()

    def close(self) -> None:
        for channel in self._shared.channels.values():
            channel.close()

    def _hear(self, event: Event) -> None:
        if isinstance(event, SkillChanged) and not self._shared.is_closing:
            self._follow_skills()

    def _follow_skills(self) -> None:
        """Start the channels that are new or changed, and end those that have gone."""
        channels = self._shared.channels
        before = self._skills
        self._skills = dict(channel_skills(self._server.host))
        for name in list(channels):
            if self._skills.get(name) is not channels[name].proxy:
                channels.pop(name).close()
                self._loops.pop(name).cancel()
        for name, proxy in self._skills.items() - before.items():
            self._start_channel(name, proxy)
        self._on_change()
        if any(skill.status == "loading" for skill in self._server.host.skills):
            self._server.spawn(self._look_again())

    async def _look_again(self) -> None:
        """Look after a while, since no event announces a skill that was loaded in the background."""
        await asyncio.sleep(_LOOK_SECONDS)
        self._follow_skills()

    def _start_channel(self, name: str, proxy: SkillProxy | None) -> None:
        """Start to receive from a channel, or log why it stays off."""
        if not proxy:
            own = self._server.paths.home / "skills"
            log.warning("The channel %s is off: it must be among your own skills, in %s.", name, own)
            return
        try:
            channel = Channel(name, proxy, self._server.host)
        except AgentError as error:
            log.warning("The channel %s is off: %s", name, error)
            return
        self._shared.channels[name] = channel
        self._loops[name] = self._server.spawn(self._receive(channel))
        log.info("Listening on the channel %s.", name)

    async def _receive(self, channel: Channel) -> None:
        """Ask the channel for messages, again and again. Each call acknowledges the batch before, once it is stored."""
        inbox = self._shared.inbox
        retries = Retries(f"Receiving from {channel.name}")
        while True:
            cursor = inbox.cursor(channel.name)
            try:
                received = await channel.call("channel_receive", cursor=cursor) or Received(cursor=cursor)
            except AgentError as error:
                await asyncio.sleep(retries.failed(error))
                continue
            retries.succeeded()
            if not received.messages and received.cursor == cursor:
                await asyncio.sleep(_EMPTY_POLL_SECONDS)
                continue
            with self._server.database.transaction():
                for message in received.messages:
                    self._on_message(channel.name, message)
                inbox.move_cursor(channel.name, received.cursor)
