"""Gets the next reply of a conversation, compacting or repairing it when the server will not take it as it is."""

import re
from collections.abc import Collection

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Notice, Retry, Status
from pi_agent.core.messages import Assistant, Usage, text_of
from pi_agent.core.provider import Model, ProviderError, Remedy, Request
from pi_agent.engine.scope import Scope
from pi_agent.session import compaction
from pi_agent.session.entries import Compaction, Recovery, Spend, TreeEntry

_COMPACTIONS_PER_REQUEST = 3
_RETRIES_FOR_A_CALL = 2
_BLAMES_BYTES = re.compile(r"answered 413|request_too_large|too many images|\d bytes", re.I)
RECOVERIES = {
    "thinking": "The server refused earlier thinking, so it is left out from here on.",
    "inline_tools": "This endpoint cannot add tools in mid-conversation, so the tool list is rewritten instead.",
    "images": "The server refused an image, so earlier images are left out from here on.",
}
# How a call begins in the common chat templates, or a bare JSON object, and then the tool's name.
_CALL_AS_TEXT = re.compile(
    r"""(?:<\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|\A(?:```(?:json)?)?(?=[\s\[]{0,9}\{))"""
    r"""[\s\[{]{0,20}(?:["']name["']\s?:\s?["']|<function=|call:)?([\w-]{1,64})"""
)


class DoesNotFit(AgentError):
    """No summary would make the request short enough."""


async def next_reply(scope: Scope, emit: Emit) -> Assistant:
    """Ask the model, and mend a request that the server refuses. `emit` gets the deltas, and word of retries."""
    conversation = scope.conversation
    _fit_images(scope, emit)
    if compaction.is_too_full(conversation.history, conversation.model):
        await compact(scope)
    await scope.live.budget.reserve(conversation.model, scope.live.consent.ask)
    tried: list[str] = []
    while True:
        request = conversation.request()
        try:
            return await _complete_with_real_calls(scope, request, emit)
        except ProviderError as error:
            images = len(conversation.history.image_sizes)
            if error.kind == "overflow" and images > 1 and _BLAMES_BYTES.search(str(error)):
                _keep_images(scope, images // 2, emit)
                continue
            remedy = remedy_for(error, request, images)
            if error.kind == "overflow":
                await _make_room(scope, error, tried.count("overflow"))
            elif remedy and remedy not in tried:
                conversation.append(Recovery(remedy))
                emit(Notice(RECOVERIES[remedy]))
            else:
                raise
            tried.append(error.kind)


async def _complete_with_real_calls(scope: Scope, request: Request, emit: Emit) -> Assistant:
    """Send a request, and send it again if the reply is nothing but a call written as text.

    Such text is never run, as it may be a quotation. Nor is it kept: a small model repeats it, even when told not to.
    """
    for attempt in range(1, _RETRIES_FOR_A_CALL + 1):
        reply = await complete(scope, request, emit)
        if not is_only_a_call_as_text(reply, scope.conversation.history.tools):
            return reply
        scope.conversation.session.append(Spend(reply.usage))
        await scope.live.budget.check_cost(scope.live.consent.ask)
        emit(Retry("The model wrote a call as text.", attempt, 0))
    return await complete(scope, request, emit)


def is_only_a_call_as_text(reply: Assistant, tools: Collection[str]) -> bool:
    """Whether a finished reply spells out a call, with no words before or after it."""
    if reply.calls or reply.stop != "end_turn":
        return False
    text = text_of(reply.content).strip()
    start = _CALL_AS_TEXT.match(text)
    return bool(start and start[1] in tools and text.endswith(("}", "]", ">", "```")))


def follow_up(scope: Scope, reply: Assistant) -> None:
    """Do what a stored reply calls for, beside running its calls."""
    conversation = scope.conversation
    if reply.stop == "refusal":  # sent again, it would get every later prompt refused too
        conversation.append(Recovery("last_turn"))
    elif warning := call_as_text(reply, conversation.history.tools):
        scope.emit(Notice(warning, "warning"))


def call_as_text(reply: Assistant, tools: Collection[str]) -> str:
    """A warning, if the reply has no call but spells one out near its start or its end."""
    if reply.calls:
        return ""
    text = text_of(reply.content).strip()
    for name in _CALL_AS_TEXT.findall(text[:2_000]) + _CALL_AS_TEXT.findall(text[2_000:][-20_000:]):
        if name in tools:
            return (
                f"The model wrote a call of {name} as text, so it did not run. The server's chat template probably "
                "does not handle this model's tool calls. For llama.cpp, use --jinja or --chat-template-file."
            )
    return ""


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


def _fit_images(scope: Scope, emit: Emit) -> None:
    """Leave out the oldest images, if there are more than a request may hold."""
    history = scope.conversation.history
    model = scope.conversation.model
    fitting = _newest_that_fit(history.image_sizes, model, share=1)
    if fitting < len(history.image_sizes):
        # This loses the cache, so it makes room for many more, but not at the cost of an image that is still unseen.
        roomy = _newest_that_fit(history.image_sizes, model, share=0.5)
        _keep_images(scope, max(roomy, min(fitting, history.unseen_images)), emit)


def _newest_that_fit(sizes: list[int], model: Model, share: float) -> int:
    """How many of the newest images fit into this share of what the model allows."""
    count = 0
    room = model.max_image_bytes * share
    for size in reversed(sizes):
        room -= size
        if room < 0 or count >= model.max_images * share:
            break
        count += 1
    return count


def _keep_images(scope: Scope, keep: int, emit: Emit) -> None:
    total = len(scope.conversation.history.image_sizes)
    scope.conversation.append(Recovery("images", keep))
    emit(Notice(f"One request cannot hold all {total} images, so only the newest {keep} are sent from here on."))


def remedy_for(error: ProviderError, request: Request, images: int) -> Remedy | None:
    """The part of a request to do without, after this error.

    Only a part that the request has can be to blame, whatever words the server used.
    """
    present: dict[Remedy, bool] = {
        "thinking": len(request.turns) > 1,
        "inline_tools": request.inline_tools,
        "images": images > 0,
    }
    return next((remedy for remedy in present if present[remedy] and remedy == error.kind), None)
