"""Chooses a model, connects to its provider, and sees a request through passing faults."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable

from pi_agent.core.errors import AgentError, nearest, suggest
from pi_agent.core.events import Emit, Retry
from pi_agent.core.loading import load_in_thread
from pi_agent.core.messages import Assistant, Usage
from pi_agent.core.provider import Model, Provider, ProviderError, ProviderSource, Request
from pi_agent.providers.table import base_id

OUTAGE_RETRIES = 20  # their waits add up to at least six minutes
FEW_RETRIES = 5  # for a fault that costs money each time, or that is more likely a wrong address
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
LONGEST_STATED_WAIT = 600.0


class Models:
    """The providers of one process. Each is connected when it is first needed."""

    def __init__(self, sources: dict[str, ProviderSource]) -> None:
        self.sources = sources
        self._connections: dict[str, asyncio.Task[Provider]] = {}
        self._reached: set[str] = set()  # the providers that have answered

    def resolve(self, name: str) -> Model:
        """Find a model by `PROVIDER/ID`, or by an id alone, which is Anthropic's unless another provider lists it."""
        provider, slash, model_id = name.strip().partition("/")
        if not slash:
            model_id = provider
            listing = (source.name for source in self.sources.values() if model_id in source.model_ids)
            provider = next(listing, "anthropic")
        if provider not in self.sources:
            raise AgentError(f"There is no provider {provider!r}. {suggest(provider, list(self.sources))}")
        if not model_id:
            raise AgentError(f"{name!r} names no model. `pi-agent models` lists them.")
        return self.sources[provider].describe(model_id)

    def resolve_known(self, name: str) -> Model:
        """Find a model for a skill, whose slip nobody would notice. An id alone must be one that is listed."""
        model = self.resolve(name)
        doubt = self.doubt_about(model)
        if doubt and "/" not in name:
            raise AgentError(f"{doubt} To use an id that is not listed, write {model.name!r}.")
        return model

    def doubt_about(self, model: Model) -> str:
        """A warning about an id that is not listed, which may be a new model or a slip."""
        listed = list(self.sources[model.provider].model_ids)
        if not listed or base_id(model.id) in map(base_id, listed):
            return ""
        longer_forms = [other for other in listed if model.id in other]
        closest = nearest(model.id, longer_forms, 0) or nearest(model.id, listed)
        advice = f"The nearest is {closest!r}." if closest else "`pi-agent models` lists them."
        return f"{model.id!r} is not a known model of {model.provider}. {advice}"

    def connect(self, model: Model) -> asyncio.Task[Provider]:
        """Start to connect to a model's provider. Its SDK loads in a thread, so the caller stays responsive."""
        name = model.provider

        def forget_failure(task: asyncio.Task[Provider]) -> None:
            if (task.cancelled() or task.exception()) and self._connections.get(name) is task:
                del self._connections[name]

        if name not in self._connections:
            self._connections[name] = asyncio.create_task(load_in_thread(self.sources[name].connect))
            self._connections[name].add_done_callback(forget_failure)
        return self._connections[name]

    async def complete(self, request: Request, emit: Emit, wasted: Callable[[Usage], Awaitable[None]]) -> Assistant:
        """Get a reply, waiting out passing faults. `wasted` gets the cost of each broken attempt, and may raise."""
        name = request.model.provider
        provider = await asyncio.shield(self.connect(request.model))
        failures: Counter[str] = Counter()
        while True:
            try:
                reply = await provider.complete(request, emit)
            except ProviderError as error:
                if error.kind != "unreachable":
                    self._reached.add(name)
                if error.kind not in ("transient", "unreachable", "bad_reply"):
                    raise
                if error.usage.prompt:
                    await wasted(error.usage)
                is_outage = error.kind != "bad_reply" and name in self._reached
                failures["outage" if is_outage else "other"] += 1
                if failures["outage"] > OUTAGE_RETRIES or failures["other"] > FEW_RETRIES:
                    raise
                delay = _delay(error, failures.total())
                emit(Retry(_as_sentence(error), failures.total(), delay))
                await asyncio.sleep(delay)
            else:
                self._reached.add(name)
                return reply

    async def close(self) -> None:
        """Close the connections. The next request connects again, with whatever key there is by then."""
        connections = self._connections
        self._connections = {}
        for provider in await asyncio.gather(*connections.values(), return_exceptions=True):
            if not isinstance(provider, BaseException):
                await provider.close()


def _as_sentence(error: ProviderError) -> str:
    return f"{str(error).rstrip('.')}."


def _delay(error: ProviderError, attempt: int) -> float:
    """The seconds to wait. Raises ProviderError if the server asks for more than a run should wait."""
    backoff = min(FIRST_WAIT * 2.0 ** (attempt - 1), LONGEST_WAIT)
    backoff = round(backoff * random.uniform(0.8, 1.2), 1)
    stated = error.retry_after
    if stated is None:
        return backoff
    if stated > LONGEST_STATED_WAIT:
        wait = f"It asks for a wait of {stated:.0f} s (about {stated / 60:,.0f} minutes)"
        raise ProviderError(f"{_as_sentence(error)} {wait}, so the run stops here. Continue the session then.")
    if stated and attempt > FEW_RETRIES:  # short waits that have not helped would use up the retries in seconds
        return max(stated, backoff)
    return stated
