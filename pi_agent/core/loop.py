"""The loop: ask the model, run its calls, repeat. Read this first."""

import asyncio
from itertools import groupby
from typing import Protocol

from pi_agent.core.events import Done
from pi_agent.core.messages import Assistant, ToolCall, ToolResult, text_of
from pi_agent.core.provider import REPEATED

TRUNCATED = ("max_tokens", "model_context_window_exceeded")  # the reply stopped at a token limit
UNFINISHED = ("pause_turn", "compaction", "model_context_window_exceeded")  # the model goes on, if it is asked again
CUT_OFF = "This call did not run: the reply hit the token limit and was cut off. Send it again, in smaller parts."
MOST_RUNAWAYS = 3  # replies in one run that repeat a call without end


class Steps(Protocol):
    """What the loop needs. Any method can end the run by raising."""

    async def next_reply(self) -> Assistant:
        """Offer the tools as they are now, ask the model, and store its reply."""

    async def run_call(self, call: ToolCall) -> ToolResult:
        """Run one call and store its result. A tool's failure is a result, not an exception."""

    def is_read_only(self, call: ToolCall) -> bool:
        """Whether this call changes nothing, so that it may run beside others."""

    def is_final(self, result: ToolResult) -> bool:
        """Whether this result is the run's answer."""

    async def goes_on(self, answer: str) -> bool:
        """Whether the model has more to hear, though it has given this answer."""


async def run_loop(steps: Steps) -> Done:
    """Ask the model and run its calls, until it gives an answer that stands or the run fails."""
    answer = ""
    runaways = 0
    while True:
        reply = await steps.next_reply()
        answer += text_of(reply.content)
        if reply.stop == "refusal":
            return Done("failed", reason=_declined(reply))
        if reply.calls:
            results = await run_calls(steps, reply)
            finals = [result for result in results if steps.is_final(result)]
            if reply.stop_detail == REPEATED:
                runaways += 1
            if runaways == MOST_RUNAWAYS:
                return Done("failed", reason=f"In {runaways} replies, the model repeated one call without end.")
            if not finals:
                answer = ""
                continue
            answer = text_of(finals[-1].content)
        elif reply.stop == "max_tokens":
            return Done("failed", answer, "The answer was cut off at the model's output limit.")
        elif reply.stop in UNFINISHED:
            continue
        if not await steps.goes_on(answer):
            return Done("finished", answer)
        answer = ""


def _declined(reply: Assistant) -> str:
    """The reason to give for a run that ends in the model's refusal."""
    reason = "The model declined this request."
    if reply.stop_detail:
        reason += f" {reply.stop_detail.rstrip('.')}."
    return f"{reason} What it declined is left out of later requests."


async def run_calls(steps: Steps, reply: Assistant) -> list[ToolResult]:
    """Run a reply's calls: neighbours that are read-only side by side, and all others in order."""
    if reply.stop in TRUNCATED:
        for call in reply.calls:
            if call.problem or call is reply.content[-1]:  # the last may be cut, even if its arguments parse
                call.problem = CUT_OFF
    results: list[ToolResult] = []
    for read_only, group in groupby(reply.calls, steps.is_read_only):
        if read_only:
            results += await asyncio.gather(*map(steps.run_call, group))
        else:
            results += [await steps.run_call(call) for call in group]
    return results
