"""A model that plays a script, for the demo and for testing skills without a key."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from pi_agent.api.decorators import hookimpl
from pi_agent.core.events import Emit, TextDelta, ToolCallBegun
from pi_agent.core.messages import Assistant, ReplyBlock, Text, ToolCall, text_of
from pi_agent.core.provider import Model, ProviderError, ProviderSource, Request, UserTurn

Step = str | ToolCall | Sequence[str | ToolCall]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A step in which the scripted model calls a tool."""
    return ToolCall(f"call_{os.urandom(6).hex()}", name, arguments)


class ScriptedModel:
    """Gives one reply for each step: a text, a `call(...)`, or a list of those.

    A step can also be a function, which gets the text of the last tool results and returns the step.

    Attributes:
        requests: Every request that it was sent.
    """

    name = "scripted/script"

    def __init__(self, *steps: Step | Callable[[str], Step], delay: float = 0.0) -> None:
        """`delay` is the pause, in seconds, after each word."""
        self.requests: list[Request] = []
        self._steps = iter(steps)
        self._delay = delay

    @hookimpl
    def register_providers(self) -> list[ProviderSource]:
        return [ProviderSource("scripted", lambda: self, lambda model_id: Model("scripted", model_id))]

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        self.requests.append(request)
        content: list[ReplyBlock] = []
        for part in self._next_step(request):
            if isinstance(part, ToolCall):
                emit(ToolCallBegun(part.name))
                content.append(part)
            else:
                await self._stream(part, emit)
                content.append(Text(part))
        has_calls = any(isinstance(block, ToolCall) for block in content)
        return Assistant(content, "tool_use" if has_calls else "end_turn", "scripted", request.model.id)

    def _next_step(self, request: Request) -> Sequence[str | ToolCall]:
        step = next(self._steps, None)
        if step is None:
            raise ProviderError("The scripted model has no steps left.")
        if callable(step):
            last = request.turns[-1]
            results = last.results if isinstance(last, UserTurn) else []
            step = step("\n".join(text_of(result.content) for result in results))
        if isinstance(step, str | ToolCall):
            return [step]
        return step

    async def _stream(self, text: str, emit: Emit) -> None:
        for word in re.findall(r"\s*\S+\s*", text):
            emit(TextDelta(word))
            await asyncio.sleep(self._delay)

    async def close(self) -> None:
        pass
