"""Chooses a model, connects to its provider, and sees a request through passing faults."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from pi_agent.core.errors import AgentError, nearest, suggest
from pi_agent.core.events import Emit, Retry
from pi_agent.core.loading import load_in_thread
from pi_agent.core.messages import Assistant, Usage
from pi_agent.core.provider import Model, Provider, ProviderError, ProviderSource, Request
from pi_agent.providers.table import base_id

RETRIES = 5
FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0


class Models:
    def __init__(self, sources: dict[str, ProviderSource]) -> None:
        self.sources = sources
        self._connections: dict[str, asyncio.Task[Provider]] = {}

    def resolve(self, name: str) -> Model:
        """`PROVIDER/ID`, or an id alone, which is Anthropic's unless another provider lists it."""
        provider, slash, model_id = name.strip().partition("/")
        if not slash:
            listing = [source.name for source in self.sources.values() if provider in source.model_ids]
            provider, model_id = next(iter(listing), "anthropic"), provider
        if provider not in self.sources:
            raise AgentError(f"There is no provider {provider!r}. {suggest(provider, list(self.sources))}")
        if not model_id:
            raise AgentError(f"{name!r} names no model. `pi-agent models` lists them.")
        return self.sources[provider].describe(model_id)

    def resolve_known(self, name: str) -> Model:
        """`resolve`, for a skill, whose slip nobody would notice. An id alone must be one that is listed."""
        model = self.resolve(name)
        if "/" not in name and (doubt := self.doubt_about(model)):
            raise AgentError(f"{doubt} To use an id that is not listed, write {model.name!r}.")
        return model

    def doubt_about(self, model: Model) -> str:
        """A warning about an id that is not listed, which may be a new model or a slip."""
        listed = list(self.sources[model.provider].model_ids)
        if not listed or base_id(model.id) in map(base_id, listed):
            return ""
        closest = nearest(model.id, listed, 0)
        return f"{model.id!r} is not a known model of {model.provider}. The nearest is {closest!r}."

    def connect(self, model: Model) -> asyncio.Task[Provider]:
        """Loads the SDK in a thread, so a caller may start this early and stay responsive."""
        if model.provider not in self._connections:
            connecting = load_in_thread(self.sources[model.provider].connect)
            self._connections[model.provider] = asyncio.create_task(connecting)
        return self._connections[model.provider]

    async def complete(self, request: Request, emit: Emit, wasted: Callable[[Usage], Awaitable[None]]) -> Assistant:
        """`wasted` gets the cost of each broken attempt, and may end the retries by raising."""
        provider = await asyncio.shield(self.connect(request.model))
        for attempt in range(1, RETRIES + 1):
            try:
                return await provider.complete(request, emit)
            except ProviderError as error:
                if error.kind != "transient":
                    raise
                if error.usage.prompt:
                    await wasted(error.usage)
                delay = error.retry_after
                if delay is None or delay > LONGEST_WAIT:
                    delay = round(FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.8, 1.2), 1)
                emit(Retry(str(error), attempt, delay))
                await asyncio.sleep(delay)
        return await provider.complete(request, emit)

    async def close(self) -> None:
        """The next request connects again, with whatever key there is by then."""
        connections, self._connections = self._connections, {}
        for provider in await asyncio.gather(*connections.values(), return_exceptions=True):
            if not isinstance(provider, BaseException):
                await provider.close()
