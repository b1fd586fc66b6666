"""A channel skill, as `serve` calls it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import sha256
from typing import Any

from pi_agent.api.hooks import SPECS
from pi_agent.config.keys import is_bot_token
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import locked
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.workers.proxy import SkillProxy

DEFAULT_LIMIT = 4_000
MIN_LIMIT = 100
FIRST_RETRY_SECONDS = 1.0
LAST_RETRY_SECONDS = 60.0

SendOutcome = float | str | None
"""None if it was sent, else the seconds to wait before the next try, or why it can never be sent."""

log = logging.getLogger(__name__)


class Channel:
    """One version of a channel skill. It gets its tokens only as an argument, so they are in no environment."""

    def __init__(self, name: str, proxy: SkillProxy, host: InterfaceAgent) -> None:
        self.name = name
        self.proxy = proxy
        self._host = host
        self._limit = 0
        self._tokens = {}
        for variable in filter(is_bot_token, proxy.bundle.needs().env):
            token = host.key(variable)
            if not token:
                raise AgentError(f"{variable} is not set.")
            self._tokens[variable] = token
        self._held = ExitStack()
        self._claim_account()

    def close(self) -> None:
        self._held.close()

    def has(self, hook: str) -> bool:
        return hook in self.proxy.manifest.hooks

    async def call(self, hook: str, **arguments: Any) -> Any:
        """Call a hook, and return its answer. Every failure is raised as an AgentError with no token in it."""
        if not self.has(hook):
            raise AgentError(f"The channel {self.name} has no {hook}.")
        arguments["tokens"] = self._tokens
        taken = {name: arguments[name] for name in self.proxy.manifest.hooks[hook].parameters}
        try:
            return SPECS[hook].usable(await self.proxy.runner.run_hook(hook, taken, None))
        except (AgentError, OSError) as error:
            raise AgentError(self._host.clean(explain(error))) from None

    async def send(self, hook: str, **arguments: Any) -> SendOutcome:
        """Call a hook that sends a text or a file."""
        outcome: SendOutcome = await self.call(hook, **arguments)
        if isinstance(outcome, str):
            return self._host.clean(outcome)
        return outcome

    async def limit(self) -> int:
        """The bytes that one message may hold."""
        if not self.has("channel_limit"):
            return DEFAULT_LIMIT
        if not self._limit:
            stated = await self.call("channel_limit")
            self._limit = max(stated or DEFAULT_LIMIT, MIN_LIMIT)
        return self._limit

    def _claim_account(self) -> None:
        """Lock the bot's account. Two projects that both read it would take each other's messages."""
        account = sha256(repr((self.name, self._tokens)).encode()).hexdigest()[:16]
        try:
            self._held.enter_context(locked(self._host.paths.serve.parent / f"channel-{account}.lock", wait=False))
        except BlockingIOError:
            raise AgentError("another project's `pi-agent serve` is using this bot.") from None


def channel_skills(host: InterfaceAgent) -> Iterator[tuple[str, SkillProxy | None]]:
    """The name and proxy of each channel skill. Only the user's own may run, so any other comes with None."""
    for skill in host.skills:
        if skill.proxy and "channel_receive" in skill.proxy.manifest.hooks:
            is_own = skill.found.root.rank is Rank.USER
            yield skill.found.name, skill.proxy if is_own else None


class Retries:
    """Waits longer after each failure in a row, and logs a cause only once."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._seconds = 0.0
        self._cause = ""

    def failed(self, error: AgentError) -> float:
        """Count a failure, and return the seconds to wait before the next try."""
        if str(error) != self._cause:
            self._cause = str(error)
            log.warning("%s failed, and is tried again: %s", self._doing, error)
        doubled = max(2 * self._seconds, FIRST_RETRY_SECONDS)
        self._seconds = min(doubled, LAST_RETRY_SECONDS)
        return self._seconds

    def succeeded(self) -> None:
        if self._cause:
            log.info("%s works again.", self._doing)
        self._seconds = 0.0
        self._cause = ""
