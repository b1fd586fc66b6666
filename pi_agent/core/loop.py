"""The loop: ask the model, run its calls, repeat. Read this first."""

import asyncio
from itertools import groupby
from typing import Protocol

from pi_agent.core.events import Done
from pi_agent.core.messages import Assistant, ToolCall, ToolResult, text_of

TRUNCATED = ("max_tokens", "model_context_window_exceeded")
UNFINISHED = ("pause_turn", "compaction", "model_context_window_exceeded")
CUT_OFF = "This call did not run: the reply hit the token limit and was cut off. Send it again, in smaller parts."


class Host(Protocol):
    """What the loop needs. Any method can end the run by raising."""

    async def next_reply(self) -> Assistant:
        """Offer the tools as they are now, ask the model, and store its reply."""

    async def run_call(self, call: ToolCall) -> ToolResult:
        """Run one call and store its result. A tool's failure is a result, not an exception."""

    def is_read_only(self, call: ToolCall) -> bool: ...

    def has_queued_input(self) -> bool: ...


async def run_loop(host: Host) -> Done:
    answer = ""
    while True:
        reply = await host.next_reply()
        answer += text_of(reply.content)
        if reply.stop == "refusal":
            return Done("failed", reason=f"The model declined this request. {reply.stop_detail}".strip())
        if reply.calls:
            await run_calls(host, reply)
        elif reply.stop == "max_tokens":
            return Done("failed", answer, "The answer was cut off at the model's output limit.")
        elif reply.stop in UNFINISHED:
            continue
        elif not host.has_queued_input():
            return Done("finished", answer)
        answer = ""


async def run_calls(host: Host, reply: Assistant) -> None:
    """Neighbouring read-only calls run side by side, and all others in order."""
    if reply.stop in TRUNCATED:
        for call in reply.calls:
            call.problem = CUT_OFF
    for read_only, group in groupby(reply.calls, host.is_read_only):
        if read_only:
            await asyncio.gather(*map(host.run_call, group))
        else:
            for call in group:
                await host.run_call(call)
