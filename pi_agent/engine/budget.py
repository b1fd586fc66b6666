"""The limits on replies and cost, shared by an agent, its sub-agents and its summaries."""

import asyncio
from collections import Counter

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Emit, Notice, Question
from pi_agent.core.messages import Usage
from pi_agent.core.provider import Model
from pi_agent.engine.options import Meter

MAX_WAKES = 20


class LimitReached(AgentError):
    pass


class Budget:
    """Replies and wake-ups are counted from each of the user's prompts, and cost for as long as the agent is open."""

    def __init__(self, max_turns: int, max_cost: float | None, emit: Emit, meter: Meter | None = None) -> None:
        self._meter = meter
        self._max_turns = max_turns
        self._max_cost = max_cost
        self._cost_ceiling = max_cost
        self._cost = 0.0
        self._unpriced: set[str] = set()
        self._asking = asyncio.Lock()
        self._emit = emit
        self.start_prompt()

    def start_prompt(self) -> None:
        self._turns = 0
        self._turn_ceiling = self._max_turns
        self._wakes: Counter[str] = Counter()
        self._declined = False
        self.start_run()

    def start_run(self) -> None:
        self.usage = Usage()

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
            if self._meter and (refusal := self._meter.reserve(model)):
                raise LimitReached(refusal)
            self._turns += 1

    async def check_cost(self, ask: Ask | None) -> None:
        async with self._asking:
            if self._max_cost and self._cost_ceiling and self._cost >= self._cost_ceiling:
                await self._ask_for_more(f"Spent ${self._cost:.4f}, of ${self._cost_ceiling:g} (--max-cost).", ask)
                self._cost_ceiling = self._cost + self._max_cost

    def record(self, usage: Usage, model: Model) -> None:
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
        question = Question(f"{reason} Go on?", ["Go on", "Stop"], kind="limit", effects={"Stop": "reject_once"})
        if self._declined or not ask or await ask(question) != "Go on":
            self._declined = True
            raise LimitReached(f"{reason} The session can be continued.")
