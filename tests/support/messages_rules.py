"""What the Messages API refuses. The rules come from its SDK and its documentation, not from the live service."""

import json
import re
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from tests.support.loopback import Refusal
from tests.support.messages_prompt import THINKING, Signature, blocks_of, chain, digest, parts

INLINE_TOOLS = "inline-tools-2026-09-15"
TOOLS_BY_REFERENCE = "mid-conversation-tool-changes-2026-07-01"
FALLBACK = "server-side-fallback-2026-07-01"
BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"
NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
EFFORTS = ("low", "medium", "high", "xhigh", "max")
MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")

FIELDS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "stream"),
    *("cache_control", "metadata", "stop_sequences", "service_tier", "speed", "diagnostics"),
    *("fallbacks", "context_management", "compaction"),
}
BLOCK_FIELDS = {  # the required ones, then the optional ones
    "text": ({"text"}, {"citations", "cache_control"}),
    "image": ({"source"}, {"cache_control"}),
    "thinking": ({"thinking", "signature"}, set()),
    "redacted_thinking": ({"data"}, set()),
    "tool_use": ({"id", "name", "input"}, {"caller", "cache_control"}),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "cache_control"}),
    "fallback": ({"from", "to"}, {"trigger"}),
    "tool_addition": ({"tool"}, {"cache_control"}),
    "tool_removal": ({"tool"}, {"cache_control"}),
}
BLOCK_TYPES = {
    "user": {"text", "image", "document", "tool_result"},
    "assistant": {"text", *THINKING, "tool_use", "fallback", "compaction", "server_tool_use", "web_search_tool_result"},
    "system": {"text", "tool_addition", "tool_removal"},
    "tool_result": {"text", "image", "document", "tool_reference"},
    "prompt": {"text"},
}


@dataclass(frozen=True)
class Traits:
    """Kept apart from the product's model table on purpose, so that a mistake in that table is caught."""

    thinking: tuple = ("adaptive", "disabled")
    efforts: tuple = EFFORTS
    inline: bool = False
    binds: bool = False
    context: int = 1_000_000
    max_output: int = 128_000


_NEWEST = Traits(("adaptive",), inline=True, binds=True)
MODELS = {
    **dict.fromkeys(["opus-5-6", "opus-5-5", "sonnet-5-6", "sonnet-5-5", "fable-5-2", "fable-5-1"], _NEWEST),
    "haiku-5-5": Traits(inline=True, binds=True),
    "fable-5": Traits(("adaptive",), inline=True),
    **dict.fromkeys(["opus-5", "opus-4-8"], Traits(inline=True)),
    **dict.fromkeys(["opus-4-7", "sonnet-5"], Traits()),
    **dict.fromkeys(["opus-4-6", "sonnet-4-6"], Traits(efforts=("low", "medium", "high", "max"))),
    "haiku-4-5": Traits(("enabled", "disabled"), efforts=(), context=200_000, max_output=64_000),
}


def traits(model):
    """Any other name is taken for a model behind a compatible endpoint."""
    name = re.sub(r"^claude-|-\d{8}$", "", model)
    return MODELS.get(name) or Traits(("adaptive", "enabled", "disabled"))


def require(condition, where, problem):
    if not condition:
        raise Refusal(f"{where}: {problem}")


def validate(body, betas=(), paused=False, issued_ids=()):
    """Raise a Refusal if the API would. `paused` says that the last reply stopped with pause_turn."""
    _check_options(body, betas)
    _check_order(body["messages"], paused)
    for block in blocks_of(body.get("system", [])):
        _check_block(block, "prompt", "system")
    for index, message in enumerate(body["messages"]):
        for block in blocks_of(message["content"]):
            if block["type"] == "tool_use" and block.get("id") in issued_ids:
                block = {**block, "id": "its_own"}
            _check_block(block, message["role"], f"messages.{index}")
    _check_pairing(body["messages"])
    _check_tools(body, betas)
    _check_limits(body)
    replay_thinking(body)


def _check_options(body, betas):
    for key in ("model", "max_tokens", "messages"):
        require(key in body, key, "Field required")
    for key in body:
        require(key in FIELDS, key, "Extra inputs are not permitted")
    model = traits(body["model"])
    require(0 <= body["max_tokens"] <= model.max_output, "max_tokens", f"must be at most {model.max_output}")
    require("fallbacks" not in body or FALLBACK in betas, "fallbacks", f"requires the beta {FALLBACK}")
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not (forced and model.binds), "tool_choice", "forced tool use is not supported on this model")
    effort = body.get("output_config", {}).get("effort")
    require(effort in (None, *model.efforts), "output_config.effort", f"{effort!r} is not supported on this model")
    if thinking := body.get("thinking"):
        kind = thinking["type"]
        require(kind in model.thinking, "thinking.type", f"{kind!r} is not supported on this model")
        fits = kind != "enabled" or 1024 <= thinking.get("budget_tokens", 0) < body["max_tokens"]
        require(fits, "thinking.budget_tokens", "must be at least 1024, and less than max_tokens")
        if "block_binding" in thinking:
            require(BINDING_CONTROLS in betas, "thinking.block_binding", f"requires the beta {BINDING_CONTROLS}")
            require(kind != "disabled", "thinking.block_binding", "is invalid with thinking disabled")


def _check_order(messages, paused):
    require(messages, "messages", "at least one message is required")
    roles = [None, *(message["role"] for message in messages), None]
    for index, message in enumerate(messages):
        where, (before, role, after) = f"messages.{index}", roles[index : index + 3]
        require(role in ("user", "assistant", "system"), where, f"unexpected role {role!r}")
        require(message["content"] or "output_config" in message, where, "all messages must have non-empty content")
        if role == "system":
            placed = before == "user" and after in ("assistant", None)
            require(placed, where, "a system message must follow a user turn, and be last or precede an assistant turn")
    prefill = roles[-2] == "assistant" and not paused
    require(not prefill, "messages", "This model does not support assistant message prefill.")


def _check_block(block, holder, where):
    kind = block["type"]
    require(kind in BLOCK_TYPES[holder], where, f"a block of type {kind!r} is not allowed here")
    if kind in BLOCK_FIELDS:
        required, optional = BLOCK_FIELDS[kind]
        require(required <= set(block), where, f"{kind}: Field required: {sorted(required - set(block))}")
        extra = set(block) - required - optional - {"type"}
        require(not extra, where, f"{kind}: Extra inputs are not permitted: {sorted(extra)}")
    if kind == "text":
        require(block["text"].strip(), where, "text content blocks must contain non-whitespace text")
    elif kind == "image":
        require(block["source"]["media_type"] in MEDIA_TYPES, where, f"media_type must be one of {MEDIA_TYPES}")
        require(0 < len(block["source"]["data"]) <= 10 * 2**20, where, "image is empty or exceeds 10 MB maximum")
    elif kind == "tool_use":
        require(NAME.fullmatch(block["id"]), where, f"tool_use.id: String should match pattern {NAME.pattern}")
        require(block["name"], where, "tool_use.name: String should have at least 1 character")
        require(isinstance(block["input"], dict), where, "tool_use.input: Input should be a valid dictionary")
    elif kind == "tool_result":
        content = blocks_of(block.get("content") or [])
        for inner in content:
            _check_block(inner, "tool_result", where)
        only_text = {inner["type"] for inner in content} == {"text"}
        require(
            only_text or not block.get("is_error"), where, "content must be text, and not empty, if is_error is true"
        )


def _check_pairing(messages):
    waiting, used = [], set()
    for role, run in groupby(enumerate(messages), lambda item: item[1]["role"]):
        run = list(run)  # the API joins neighbouring messages of one role
        where, blocks = f"messages.{run[0][0]}", [block for _, turn in run for block in blocks_of(turn["content"])]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        for answered in results:
            require(answered in waiting, where, f"unexpected `tool_use_id` found in `tool_result` blocks: {answered}")
        require(len(set(results)) == len(results), where, "each tool_use must have a single result")
        first = list(takewhile(lambda block: block["type"] == "tool_result", blocks))
        require(len(first) == len(waiting), where, "`tool_use` ids were found without `tool_result` blocks first")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in waiting:
            require(call_id not in used, where, f"`tool_use` ids must be unique: {call_id}")
            used.add(call_id)
        if role == "assistant":
            _check_fallback([blocks_of(turn["content"]) for _, turn in run], where)
    require(not waiting, "messages", "`tool_use` ids were found without `tool_result` blocks first")


def _check_fallback(contents, where):
    for blocks in contents:
        kinds = [block["type"] for block in blocks]
        last = max((at for at, kind in enumerate(kinds) if kind == "fallback"), default=0)
        stale = {*THINKING, "tool_use"}.intersection(kinds[:last])
        require(not stale, where, f"{sorted(stale)} blocks before a fallback block must be left out")


def _check_tools(body, betas):
    tools = body.get("tools", [])
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools", "Tool names must be unique.")
    changes = list(tool_changes(body))
    if changes:
        named_only = TOOLS_BY_REFERENCE in betas and not any("definition" in change["tool"] for change in changes)
        require(
            named_only or INLINE_TOOLS in betas,
            "messages",
            f"tool_addition and tool_removal require the beta {INLINE_TOOLS}",
        )
        require(traits(body["model"]).inline, "messages", "tool_addition and tool_removal are not supported here")
    if tools or changes:
        require(any(not tool.get("defer_loading") for tool in tools), "tools", "At least one must not be deferred.")
    system = any(message["role"] == "system" for message in body["messages"])
    require(not system or traits(body["model"]).inline, "messages", "role 'system' is not supported on this model")
    for tool in [*tools, *(change["tool"]["definition"] for change in changes if "definition" in change["tool"])]:
        where = f"tools.{tool['name']}"
        require(NAME.fullmatch(tool["name"]), where, f"name: String should match pattern {NAME.pattern}")
        if tool.get("type", "custom") == "custom":
            schema = tool.get("input_schema", {})
            require(schema.get("type") == "object", where, "input_schema.type: Input should be 'object'")
            combined = {"anyOf", "oneOf", "allOf"} & set(schema)
            require(not combined, where, "input_schema does not support oneOf, allOf, or anyOf at the top level")
            for name in re.findall(r'"\$ref": "#/\$defs/([^"/]+)', json.dumps(schema)):
                require(name in schema.get("$defs", ()), where, f"input_schema refers to {name}, which is not in $defs")
    tools_in_effect(body)


def tool_changes(body):
    return (block for _, block in parts(body) if block.get("type") in ("tool_addition", "tool_removal"))


def tools_in_effect(body):
    """The definitions, by name, of the tools that the model can call at the end of the request."""
    known = {tool["name"]: tool for tool in body.get("tools", ())}
    live = {name: tool for name, tool in known.items() if not tool.get("defer_loading")}
    for change in tool_changes(body):
        if definition := change["tool"].get("definition"):
            known[definition["name"]] = definition
        name = (definition or change["tool"])["name"]
        require(name in known, "messages", f"tool_reference_unresolved: {change['type']} names no known tool: {name}")
        if change["type"] == "tool_addition":
            live[name] = known[name]
        else:
            live.pop(name, None)
    return live


def _check_limits(body):
    blocks = [block for _, block in parts(body)]
    results = [block for block in blocks if block.get("type") == "tool_result"]
    blocks += [inner for result in results for inner in blocks_of(result.get("content") or [])]
    marks = sum(bool(item.get("cache_control")) for item in [body, *blocks])
    require(marks <= 4, "cache_control", f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    lives = [item["cache_control"].get("ttl", "5m") for item in [*blocks, body] if item.get("cache_control")]
    require(set(lives) <= {"5m", "1h"} and lives == sorted(lives), "cache_control.ttl", "1h must come before 5m")
    most = 600 if traits(body["model"]).context > 200_000 else 100
    require(sum(block.get("type") == "image" for block in blocks) <= most, "messages", f"more than {most} images")
    lone = re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False))
    require(not lone, "body", "The request body is not valid JSON: no low surrogate in string")


@dataclass
class Replay:
    """What the next thinking block is bound to, and the places of the blocks that were dropped on the way."""

    prefix: str = ""
    previous: str = ""
    dropped: list = field(default_factory=list)


def replay_thinking(body):
    """Check each thinking block. The oldest or the newest ones may be missing, but none from the middle."""
    binding = body.get("thinking", {}).get("block_binding", {})
    replay, running = Replay(), ""
    places = {
        id(block): f"messages.{index}.content.{at}"
        for index, message in enumerate(body["messages"])
        for at, block in enumerate(blocks_of(message["content"]))
        if block["type"] in THINKING
    }
    for role, block in parts(body):
        if block.get("type") not in THINKING:
            running = chain(running, role, block)
            replay.prefix = replay.prefix if role == "assistant" else running
            continue
        where, signature = places[id(block)], Signature.of(block)
        require(signature, where, f"Invalid `signature` in `{block['type']}` block")
        bound = traits(body["model"]).binds and traits(signature.model).binds
        if bound and (signature.prefix != replay.prefix or replay.previous not in ("", signature.previous)):
            problem = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
            require(binding.get("prefix_mismatch_behavior") == "drop_block", where, problem)
            replay.dropped.append(where)
        else:
            replay.previous = digest(signature.encode())
    return replay
