"""Builds the body of a Chat Completions request."""

from functools import partial

from pi_agent.core.messages import Content, Image, Json, ReplyBlock, Text, Thinking, ToolCall, ToolSpec, text_of
from pi_agent.core.provider import AssistantTurn, Request, ToolsTurn, Turn, UserTurn
from pi_agent.providers.openai_wire import arguments_text, data_url, function_of, removal_notice, result_text
from pi_agent.providers.table import nearest_effort
from pi_agent.providers.wire import ProviderAccess, cache_mark, encode_turns

# Gemini refuses a step whose first call has no signature. This one stands for a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def build_body(request: Request, access: ProviderAccess) -> Json:
    """The body, for msgspec to encode."""
    model = request.model
    body: Json = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
    effort = nearest_effort(model, request.effort)
    if effort:
        body["reasoning_effort"] = effort
    if request.cache and model.provider == "openrouter" and model.id.startswith(("anthropic/", "~anthropic/")):
        body["cache_control"] = cache_mark(access.cache_ttl)  # other makers cache unasked
    if access.max_output:
        body["max_tokens"] = access.max_output
    if request.tools:
        body["tools"] = [_tool(spec) for spec in request.tools]
    opening = []
    if request.system.strip():
        opening.append({"role": "system", "content": request.system})
    is_gemini = model.provider == "gemini" or model.id.startswith("gemini")
    body["messages"] = [*opening, *encode_turns(request.turns, partial(_messages, is_gemini=is_gemini))]
    return body


def _tool(spec: ToolSpec) -> Json:
    return {"type": "function", "function": function_of(spec)}


def _tool_changes(turn: ToolsTurn) -> list[Json]:
    """Announce new and removed tools in Kimi's form, which is the only one that this protocol has."""
    messages: list[Json] = []
    if turn.added:
        messages.append({"role": "system", "tools": [_tool(spec) for spec in turn.added]})
    if turn.removed:
        messages.append({"role": "system", "content": removal_notice(turn.removed)})
    return messages


def _messages(turn: Turn, is_gemini: bool) -> list[Json]:
    if isinstance(turn, AssistantTurn):
        return [_reply_message(turn.content, is_gemini)]
    if isinstance(turn, ToolsTurn):
        return _tool_changes(turn)
    assert isinstance(turn, UserTurn)
    return _user_messages(turn)


def _user_messages(turn: UserTurn) -> list[Json]:
    """One message for each result, then the user's. A result can hold only text, so its images go with the user's."""
    messages: list[Json] = []
    content: list[Content] = []
    for result in turn.results:
        messages.append({"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)})
        images = [block for block in result.content if isinstance(block, Image)]
        if images:
            content += [Text(f"The image from call {result.call_id}:"), *images]
    content += turn.content
    if any(isinstance(block, Image) for block in content):
        messages.append({"role": "user", "content": [_part(block) for block in content]})
    elif content:
        messages.append({"role": "user", "content": text_of(content)})
    return messages


def _part(block: Content) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    return {"type": "image_url", "image_url": {"url": data_url(block)}}


def _reply_message(blocks: list[ReplyBlock], is_gemini: bool) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks) or None}
    for block in blocks:
        if isinstance(block, Thinking):
            message |= block.raw or {block.signature: block.text}  # the signature names the field that it came in
        elif isinstance(block, ToolCall):
            calls = message.setdefault("tool_calls", [])
            function = {"name": block.name, "arguments": arguments_text(block)}
            call = {"id": block.id, "type": "function", "function": function}
            if block.raw:
                call |= block.raw
            elif is_gemini and not calls:
                call |= _UNSIGNED
            calls.append(call)
    return message
