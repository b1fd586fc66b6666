"""Decides what fits a model's window, and what a compaction keeps. The method is the same for every provider."""

import re

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Content, ToolResult, User, text_of
from pi_agent.core.provider import Model
from pi_agent.core.text import clip_middle
from pi_agent.session.entries import Compaction, Instructions, Note, Tools, TreeEntry
from pi_agent.session.history import History, estimate_tokens

KEEP_TOKENS = 20_000
_RESULT_CHARACTERS = 2_000
_SHORTEST_SUMMARY = 800  # characters that notes take up, with their frame, however little they say
_LONGEST_TOKEN = 6  # bytes. Prose and code average about four, so what is refused could not have fitted.


def refuse_what_cannot_fit(sections: dict[str, str], message: list[Content], model: Model) -> None:
    """Raise AgentError, naming the largest part, if the instructions and a message alone overfill the window."""
    sizes = {f"The instructions from {source} have": len(text.encode()) for source, text in sections.items()}
    sizes["The prompt, with what is attached to it, has"] = len(text_of(message).encode())
    if sum(sizes.values()) > model.context * _LONGEST_TOKEN:
        largest = max(sizes, key=sizes.__getitem__)
        raise AgentError(
            f"{largest} {sizes[largest]:,} bytes, which do not fit the {model.context:,} tokens of {model.name}. "
            "Nothing was sent. Shorten it, or save it and name the file, so that the model can search it."
        )


def is_too_full(history: History, model: Model) -> bool:
    """True when a reply would not fit, and a summary would change that."""
    if history.tokens + min(model.max_output, model.context // 5) <= model.context:
        return False
    freed = _tokens_to_free(history, model)
    return freed > model.context // 20 and history.tokens - freed < model.context


def could_fit(history: History, model: Model, refusal: str) -> bool:
    """Whether a summary could make room enough, after a server has refused the request as too long."""
    freed = _tokens_to_free(history, model)
    counts = re.search(r"(\d+) tokens > (\d+)", refusal)
    if counts:
        return freed >= int(counts[1]) - int(counts[2])
    return (history.tokens - freed) * 3 // 4 < model.context  # our estimates err on the high side


def split(history: History, model: Model) -> tuple[list[TreeEntry], list[TreeEntry]]:
    """What is summarised, and what stays verbatim: the current request and the recent steps."""
    entries: list[TreeEntry] = [item for item in history.visible if not isinstance(item, Instructions | Tools)]
    sizes = list(map(estimate_tokens, entries))
    room = min(KEEP_TOKENS, model.context // 5, sum(sizes) // 3)
    cut = len(entries)
    for index in reversed(range(len(entries))):
        room -= sizes[index]
        if room < 0 or isinstance(entries[index], Compaction):
            break
        if isinstance(entries[index], User | Assistant):  # never between a call and its result
            cut = index
    prompts = [index for index, item in enumerate(entries) if isinstance(item, User) and not item.steer]
    since_prompt = entries[max(prompts, default=0) : cut]
    request = [item for item in since_prompt if isinstance(item, User) and not (item.sender and item.steer)]
    kept = [*request, *entries[cut:]]
    if cut <= len(request):  # the request is all there is to summarise
        return [], kept
    return entries[:cut], kept


def would_shrink(history: History, model: Model) -> bool:
    """Whether there is more to summarise than the shortest summary would take."""
    return len(transcript(_replaced(history, model))) > _SHORTEST_SUMMARY


def transcript(entries: list[TreeEntry]) -> str:
    """The entries as text to summarise, with calls and results cut short."""
    return "\n\n".join(filter(None, map(_transcribe, entries)))


def _replaced(history: History, model: Model) -> list[TreeEntry]:
    """The entries that the model would no longer see after a compaction."""
    older, kept = split(history, model)
    staying = {entry.id for entry in kept}
    return [entry for entry in older if entry.id not in staying]


def _tokens_to_free(history: History, model: Model) -> int:
    return sum(map(estimate_tokens, _replaced(history, model)))


def _transcribe(entry: TreeEntry) -> str:
    """One entry as text. Empty for one that a summary does not need."""
    if isinstance(entry, User):
        speaker = f"The skill {entry.sender}, not the user" if entry.sender else "User"
        return f"{speaker}: {text_of(entry.content)}"
    if isinstance(entry, Assistant):
        calls = [f"Call of {call.name}: {_clip(msgspec.json.encode(call.arguments).decode())}" for call in entry.calls]
        return "\n".join([f"Agent: {text_of(entry.content)}", *calls])
    if isinstance(entry, ToolResult):
        kind = "Error" if entry.is_error else "Result"
        return f"{kind} from {entry.name}: {_clip(text_of(entry.content))}"
    if isinstance(entry, Compaction):
        return f"Notes on what came before: {entry.summary}"
    if isinstance(entry, Note):
        return f"Note: {_clip(entry.text)}"
    return ""


def _clip(text: str) -> str:
    return clip_middle(text, _RESULT_CHARACTERS)
