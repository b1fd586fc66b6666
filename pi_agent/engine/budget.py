"""The limits on replies, cost and time, shared by an agent, its sub-agents and its summaries."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pi_agent.config.settings import Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Emit, Notice, Question
from pi_agent.core.messages import Usage
from pi_agent.core.provider import Model
from pi_agent.engine.options import Options

MAX_WAKES = 20


class LimitReached(AgentError):
    """Ends a run with the outcome `limit`."""


class Budget:
    """Counts what a session spends, and ends a run that has reached a limit.

    Replies and wake-ups are counted from each of the user's prompts, time from the start of each run, and cost for as
    long as the agent is open.

    Attributes:
        usage: What the present run has used.
        refusals: How many of the present run's calls were refused.
    """

    def __init__(self, settings: Settings, options: Options, emit: Emit) -> None:
        self._meter = options.get("meter")
        self._timeout = options.get("timeout")
        if self._timeout is not None and not (isinstance(self._timeout, int | float) and self._timeout > 0):
            raise AgentError(f"timeout must be a number of seconds above zero, not {self._timeout!r}.")
        self._timeout_from = options.get("timeout_from")
        self._timer: asyncio.Timeout | None = None
        self._cost = 0.0
        self._unpriced: set[str] = set()
        self._asking = asyncio.Lock()
        self._emit = emit
        self.set_limits(settings)
        self.start_prompt()

    def set_limits(self, settings: Settings) -> None:
        """Take the limits on replies and cost from these settings."""
        self._max_turns = settings.max_turns
        self._max_cost = settings.max_cost
        self._cost_ceiling = settings.max_cost

    def start_prompt(self) -> None:
        self._turns = 0
        self._turn_ceiling = self._max_turns
        self._wakes: Counter[str] = Counter()
        self._declined = False
        self.start_run()

    def start_run(self) -> None:
        self.usage = Usage()
        self.refusals = 0

    @asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        """A run goes inside this. When its time is up, whatever it waits for is cancelled, and LimitReached raised."""
        if not self._timeout:
            yield
            return
        start = self._timeout_from or time.monotonic()
        try:
            async with asyncio.timeout(start + self._timeout - time.monotonic()) as self._timer:
                yield
        except TimeoutError:
            if not self.is_out_of_time:
                raise
            reason = f"Reached the time limit of {self._timeout:g} s (--timeout)."
            raise LimitReached(f"{reason} The session can be continued.") from None
        finally:
            self._timer = None

    @property
    def is_out_of_time(self) -> bool:
        """Whether it is the time limit, and not the user, that is cancelling the run."""
        return bool(self._timer and self._timer.expired())

    def allow_wake(self, skill: str) -> bool:
        """Count a skill's waking of the session. At the limit, tell the user and return False."""
        self._wakes[skill] += 1
        if self._wakes[skill] == MAX_WAKES + 1:
            reason = f"The skill {skill} has woken the session {MAX_WAKES} times since your last prompt"
            self._emit(Notice(f"{reason}, which is the limit. Its messages now wait for your next one.", "warning"))
        return self._wakes[skill] <= MAX_WAKES

    async def reserve(self, model: Model, ask: Ask | None) -> None:
        """Claim one reply before asking for it, so that sub-agents that run side by side cannot overshoot."""
        if not model.price and not model.reports_cost:
            self._warn_unpriced(model)
        await self.check_cost(ask)
        async with self._asking:
            if self._turns >= self._turn_ceiling:
                await self._ask_for_more(f"Reached the limit of {self._turn_ceiling} replies (--max-turns).", ask)
                self._turn_ceiling += self._max_turns
            refusal = self._meter.reserve(model) if self._meter else None
            if refusal:
                raise LimitReached(refusal)
            self._turns += 1

    async def check_cost(self, ask: Ask | None) -> None:
        """At the limit on cost, raise LimitReached unless the user allows as much again."""
        async with self._asking:
            if self._max_cost and self._cost_ceiling and self._cost >= self._cost_ceiling:
                await self._ask_for_more(f"Spent ${self._cost:.4f}, of ${self._cost_ceiling:g} (--max-cost).", ask)
                self._cost_ceiling = self._cost + self._max_cost

    def record(self, usage: Usage, model: Model) -> None:
        """Count what a request has cost."""
        self.usage += usage
        self._cost += usage.cost or 0
        if self._meter:
            self._meter.record(usage, model)
        if usage.cost is None:  # also when a server gives no counts
            self._warn_unpriced(model)

    def _warn_unpriced(self, model: Model) -> None:
        if self._max_cost and model.name not in self._unpriced:
            self._unpriced.add(model.name)
            self._emit(Notice(f"The cost of {model.name} is unknown, so --max-cost cannot apply to it.", "warning"))

    async def _ask_for_more(self, reason: str, ask: Ask | None) -> None:
        """Return if the user wants to go on. After one no, they are not asked again for the same prompt."""
        question = Question(f"{reason} Go on?", ["Go on", "Stop"], kind="limit", effects={"Stop": "reject_once"})
        if self._declined or not ask or await ask(question) != "Go on":
            self._declined = True
            raise LimitReached(f"{reason} The session can be continued.")
