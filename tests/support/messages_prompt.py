"""A Messages request as the model reads it: one sequence of blocks, which caching and thinking signatures rest on."""

import hashlib
import json
from dataclasses import dataclass

THINKING = ("thinking", "redacted_thinking")
CHARS_PER_TOKEN = 4
IMAGE_TOKENS = 1600


def digest(*parts):
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def unmarked(block):
    """A block, a tool or a message without its cache breakpoints, which may move freely."""
    return {
        key: [unmarked(inner) for inner in value] if key == "content" and isinstance(value, list) else value
        for key, value in block.items()
        if key != "cache_control"
    }


def parts(body):
    """(role, block) for the tools, the system prompt and the messages. A deferred tool counts once it is named."""
    deferred = {tool["name"]: tool for tool in body.get("tools", ()) if tool.get("defer_loading")}
    yield from (("tools", tool) for tool in body.get("tools", ()) if not tool.get("defer_loading"))
    yield from (("prompt", block) for block in blocks_of(body.get("system", [])))
    for message in body["messages"]:
        for block in blocks_of(message["content"]):
            yield message["role"], block
            if block["type"] == "tool_addition" and block["tool"].get("name") in deferred:
                yield message["role"], deferred[block["tool"]["name"]]


def chain(before, role, block):
    return digest(before, role, sorted(unmarked(block).items()))


def tokens(block):
    if block.get("type") == "image":
        return IMAGE_TOKENS
    if block.get("type") == "tool_result":
        return 10 + sum(map(tokens, blocks_of(block.get("content", []))))
    return len(json.dumps(unmarked(block), ensure_ascii=False)) // CHARS_PER_TOKEN


def extends(earlier, later):
    """Whether the later request repeats the earlier one exactly, cache breakpoints aside, and only appends."""

    def encoded(content):
        return [json.dumps(unmarked(item)) for item in blocks_of(content)]

    def conversation(body):
        return [(turn["role"], block) for turn in body["messages"] for block in encoded(turn["content"])]

    def listed(body, key):
        """A deferred tool counts only where a message names it, so more of them may follow."""
        items = encoded(body.get(key, []))
        known = len(earlier.get(key, []))
        return items[:known] + [item for item in items[known:] if not json.loads(item).get("defer_loading")]

    start = conversation(earlier)
    return (
        earlier["model"] == later["model"]
        and encoded(earlier.get("system", [])) == encoded(later.get("system", []))
        and listed(earlier, "tools") == listed(later, "tools")
        and conversation(later)[: len(start)] == start
    )


@dataclass
class Signature:
    """It carries all that is needed to check it, so a session stays valid from one server to the next."""

    model: str
    text: str  # a digest of the thinking
    prefix: str  # a digest of everything before its turn, thinking aside
    previous: str  # a digest of the thinking block before it

    def encode(self):
        fields = [self.model, self.text, self.prefix, self.previous]
        return "|".join([*fields, digest(*fields)])

    @classmethod
    def of(cls, block):
        """None unless the block is just as it was signed."""
        *fields, seal = block.get("signature", block.get("data", "")).split("|")
        genuine = seal == digest(*fields) and fields[1] == digest(block.get("thinking", ""))
        return cls(*fields) if genuine else None


class PromptCache:
    """Prefixes are stored at breakpoints, and found again up to 20 positions before one."""

    LOOKBACK = 20

    def __init__(self):
        self._stored = set()

    def usage(self, body):
        prefix, total, position, last_type = body["model"], 0, 0, None
        seen, marks = [], []
        for role, block in parts(body):
            prefix, total = chain(prefix, role, block), total + tokens(block)
            position += not (block.get("type") == last_type and last_type in ("tool_use", "tool_result"))
            last_type = block.get("type")
            seen.append((position, prefix, total))
            if block.get("cache_control"):
                marks.append(seen[-1])
        if body.get("cache_control"):
            marks.append(seen[-1])
        hits = [(at, size) for at, prefix, size in seen if prefix in self._stored]
        read = max((size for at, size in hits for mark in marks if 0 <= mark[0] - at <= self.LOOKBACK), default=0)
        cached = max(read, marks[-1][2]) if marks else 0
        self._stored.update(prefix for _, prefix, _ in marks)
        return {
            "input_tokens": total - cached,
            "cache_creation_input_tokens": cached - read,
            "cache_read_input_tokens": read,
        }
