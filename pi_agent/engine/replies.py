"""Gets the next reply of a conversation, compacting or repairing it when the server will not take it as it is."""

from pi_agent.core.events import Emit, Event, Notice, Retry, Status
from pi_agent.core.messages import Assistant, Image, Usage
from pi_agent.core.provider import ProviderError, Remedy, Request, UserTurn
from pi_agent.engine.conversation import Conversation
from pi_agent.engine.runtime import Runtime
from pi_agent.session import compaction
from pi_agent.session.entries import Compaction, Recovery, Spend, TreeEntry

_COMPACTIONS_PER_REQUEST = 3
_RECOVERIES = {
    "thinking": "The server refused earlier thinking, so it is left out from here on.",
    "inline_tools": "This endpoint cannot add tools in mid-conversation, so the tool list is rewritten instead.",
    "images": "The server refused an image, so earlier images are left out from here on.",
}


async def next_reply(runtime: Runtime, conversation: Conversation, emit: Emit) -> Assistant:
    if compaction.is_too_full(conversation.history, conversation.model):
        await compact(runtime, conversation)
    await runtime.budget.reserve(conversation.model, runtime.consent.ask)
    tried: list[str] = []
    while True:
        request = conversation.request()
        try:
            reply = await _complete(runtime, conversation, request, emit)
        except ProviderError as error:
            if error.kind == "overflow":
                if tried.count(error.kind) == _COMPACTIONS_PER_REQUEST or not await compact(runtime, conversation):
                    advice = "The prompt and the instructions alone do not fit this model. Shorten them."
                    raise ProviderError(f"{advice} {error}") from None
            elif (remedy := _remedy(error, request)) and remedy not in tried:
                conversation.append(Recovery(remedy))
                emit(Notice(_RECOVERIES[remedy]))
            else:
                raise
            tried.append(error.kind)
        else:
            return reply


async def _complete(runtime: Runtime, conversation: Conversation, request: Request, emit: Emit) -> Assistant:
    async def wasted(usage: Usage) -> None:
        runtime.budget.record(usage, request.model)
        conversation.session.append(Spend(usage))
        await runtime.budget.check_cost(runtime.consent.ask)

    reply = await runtime.models.complete(request, emit, wasted)
    runtime.budget.record(reply.usage, request.model)
    return reply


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


async def compact(runtime: Runtime, conversation: Conversation, focus: str = "") -> bool:
    """False if there is nothing that a summary could replace."""
    older, kept = compaction.split(conversation.history, conversation.model)
    if not older:
        return False
    before = conversation.history.tokens
    summary = await summarise(runtime, conversation, older, "Compacting the conversation", focus)
    conversation.append(Compaction(summary, [entry.id for entry in kept]))
    runtime.emit(Notice(f"Compacted the conversation from about {before:,} to {conversation.history.tokens:,} tokens."))
    return True


async def summarise(
    runtime: Runtime, conversation: Conversation, entries: list[TreeEntry], title: str, focus: str = ""
) -> str:
    def show_retries(event: Event) -> None:
        if isinstance(event, Retry):
            runtime.emit(event)

    async def complete(request: Request) -> Assistant:
        await runtime.budget.reserve(request.model, runtime.consent.ask)
        reply = await _complete(runtime, conversation, request, show_retries)
        conversation.session.append(Spend(reply.usage))
        return reply

    runtime.emit(Status(title))
    try:
        return await compaction.summarise(entries, conversation.model, complete, focus)
    finally:
        runtime.emit(Status(""))
