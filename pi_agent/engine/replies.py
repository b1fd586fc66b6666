"""Gets the next reply of a conversation, compacting or repairing it when the server will not take it as it is."""

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Notice, Status
from pi_agent.core.messages import Assistant, Image, Usage
from pi_agent.core.provider import ProviderError, Remedy, Request, UserTurn
from pi_agent.engine.scope import Scope
from pi_agent.session import compaction
from pi_agent.session.entries import Compaction, Recovery, Spend, TreeEntry

_COMPACTIONS_PER_REQUEST = 3
_RECOVERIES = {
    "thinking": "The server refused earlier thinking, so it is left out from here on.",
    "inline_tools": "This endpoint cannot add tools in mid-conversation, so the tool list is rewritten instead.",
    "images": "The server refused an image, so earlier images are left out from here on.",
}


class DoesNotFit(AgentError):
    """No summary would make the request short enough."""


async def next_reply(scope: Scope, emit: Emit) -> Assistant:
    """`emit` gets the reply's deltas, and word of retries."""
    conversation = scope.conversation
    if compaction.is_too_full(conversation.history, conversation.model):
        await compact(scope)
    await scope.live.budget.reserve(conversation.model, scope.live.consent.ask)
    tried: list[str] = []
    while True:
        request = conversation.request()
        try:
            return await complete(scope, request, emit)
        except ProviderError as error:
            if error.kind == "overflow":
                await _make_room(scope, error, tried.count("overflow"))
            elif (remedy := _remedy(error, request)) and remedy not in tried:
                conversation.append(Recovery(remedy))
                emit(Notice(_RECOVERIES[remedy]))
            else:
                raise
            tried.append(error.kind)


async def complete(scope: Scope, request: Request, emit: Emit) -> Assistant:
    """Send one request, and count its cost, with that of any attempt that broke off."""
    budget = scope.live.budget

    async def count_wasted(usage: Usage) -> None:
        budget.record(usage, request.model)
        scope.conversation.session.append(Spend(usage))
        await budget.check_cost(scope.live.consent.ask)

    reply = await scope.live.host.models.complete(request, emit, count_wasted)
    budget.record(reply.usage, request.model)
    return reply


async def compact(scope: Scope, focus: str = "") -> bool:
    """Replace older turns with a summary. Returns False if they are too few to gain from one."""
    conversation = scope.conversation
    if not compaction.would_shrink(conversation.history, conversation.model):
        return False
    older, kept = compaction.split(conversation.history, conversation.model)
    before = conversation.history.tokens
    summary = await summarise(scope, older, "Compacting the conversation", focus)
    conversation.append(Compaction(summary, [entry.id for entry in kept]))
    scope.emit(Notice(f"Compacted the conversation from about {before:,} to {conversation.history.tokens:,} tokens."))
    return True


async def summarise(scope: Scope, entries: list[TreeEntry], title: str, focus: str = "") -> str:
    """Get a summary from the `before_compact` hooks, the last of which asks the model."""
    scope.emit(Status(title))
    try:
        outcome = await scope.call_hook(
            "before_compact", {"transcript": compaction.transcript(entries), "focus": focus}
        )
    finally:
        scope.emit(Status(""))
    if not outcome.value:
        raise AgentError("There was nothing to summarise, so nothing was changed.")
    return scope.live.checkout.clean(outcome.value)


async def _make_room(scope: Scope, overflow: ProviderError, compactions: int) -> None:
    """Compact, unless that would be paid for in vain."""
    history = scope.conversation.history
    hopeful = compaction.could_fit(history, scope.conversation.model, str(overflow))
    if compactions == _COMPACTIONS_PER_REQUEST or not hopeful or not await compact(scope):
        raise DoesNotFit(f"The prompt and the instructions alone do not fit this model. Shorten them. {overflow}")


def _remedy(error: ProviderError, request: Request) -> Remedy | None:
    """Only a part that the request has can be to blame, whatever words the server used."""
    turns = [turn for turn in request.turns if isinstance(turn, UserTurn)]
    contents = [turn.content for turn in turns] + [result.content for turn in turns for result in turn.results]
    present: dict[Remedy, bool] = {
        "thinking": len(request.turns) > 1,
        "inline_tools": request.inline_tools,
        "images": any(isinstance(block, Image) for content in contents for block in content),
    }
    return next((remedy for remedy in present if present[remedy] and remedy == error.kind), None)
