"""Holds a run to the schema that its caller gave. Nothing imports this until there is one."""

from collections.abc import Awaitable, Callable

from pi_agent.builtin.answers.plugin import StructuredAnswers
from pi_agent.builtin.answers.schemas import Mismatch, Schema
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Done
from pi_agent.engine.scope import Scope
from pi_agent.extensions.rank import Rank

_PLUGIN = "the output schema"


async def answer_to_schema(scope: Scope, schema: Schema, work: Callable[[], Awaitable[Done]]) -> Done:
    """Do a run's work. It ends with an answer that fits, or with no answer at all."""
    answers = StructuredAnswers(schema)
    scope.live.registry.add(_PLUGIN, answers, Rank.BUILT_IN)
    try:
        done = await work()
    finally:
        scope.live.registry.remove(_PLUGIN)
    if done.outcome != "finished":
        return Done(done.outcome, reason=done.reason)
    try:
        answer = answers.read(done.text)
    except Mismatch as mismatch:  # a slash command's result, which no hook judges
        raise AgentError(f"The result does not fit the schema:\n{mismatch}") from None
    return Done("finished", answer.text, output=answer.value)
