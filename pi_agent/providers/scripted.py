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
        step = next(self._steps, None)
        if step is None:
            raise ProviderError("The scripted model has no steps left.")
        if callable(step):
            results = last.results if isinstance(last := request.turns[-1], UserTurn) else []
            step = step("\n".join(text_of(result.content) for result in results))
        content: list[ReplyBlock] = []
        for part in [step] if isinstance(step, str | ToolCall) else step:
            content.append(Text(part) if isinstance(part, str) else part)
            if isinstance(part, ToolCall):
                emit(ToolCallBegun(part.name))
                continue
            for word in re.findall(r"\s*\S+\s*", part):
                emit(TextDelta(word))
                await asyncio.sleep(self._delay)
        stop = any(isinstance(block, ToolCall) for block in content)
        return Assistant(content, "tool_use" if stop else "end_turn", "scripted", request.model.id)

    async def close(self) -> None:
        pass
