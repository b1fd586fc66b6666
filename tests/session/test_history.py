"""Request building: whatever is stored, the strict server accepts the request."""

import itertools
import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_agent.core.messages import Assistant, Image, Text, Thinking, ToolCall, ToolResult, ToolSpec, User
from pi_agent.providers.anthropic_request import EAGER_INPUT, FALLBACK, build_body
from pi_agent.providers.table import look_up
from pi_agent.session.entries import Compaction, Instructions, Note, Recovery, Tools
from pi_agent.session.history import History
from pi_agent.session.session import Session
from pi_agent.session.turns import UNKNOWN_OUTCOME
from tests.support import extends, validate

SEEDED = settings(derandomize=True, max_examples=250, deadline=None, database=None)
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

texts = st.sampled_from(["", " \n", "words", "a\u2028b", "lone \ud800"])
ids = st.sampled_from(["a", "b", "call_1", "call_2", "", "odd|id", "odd.id", "x" * 200])
names = st.sampled_from(["one", "two", "three"])
specs = st.builds(ToolSpec, names, st.sampled_from(["Old.", "New."]), st.just({"type": "object"}))
contents = st.lists(st.builds(Text, texts) | st.just(Image("image/png", PIXEL)), max_size=2)
calls = st.builds(ToolCall, ids, names | st.sampled_from(["", "no such tool"]), st.just({}))
foreign = st.lists(st.builds(Text, texts) | calls | st.just(Thinking("hm", "theirs")), max_size=3)
own_calls = st.builds(ToolCall, st.sampled_from(["a", "b", "call_1", ""]), names, st.just({}))
own = st.lists(st.builds(Text, texts) | own_calls | st.just(Thinking("unsigned")), max_size=3)
stops = st.sampled_from(["end_turn", "tool_use", "max_tokens"])
messages = st.one_of(
    st.builds(User, contents),
    st.builds(Assistant, foreign, provider=st.just("openai")),
    st.builds(Assistant, own, stops, st.just("anthropic")),
    st.builds(ToolResult, ids, names, contents, st.booleans()),
    st.builds(Note, texts),
    st.builds(Tools, st.lists(specs, max_size=2), st.lists(names, max_size=2)),
    st.builds(Instructions, st.dictionaries(names, texts | st.none(), max_size=2)),
)
upheavals = st.one_of(
    st.builds(Recovery, st.sampled_from(["thinking", "inline_tools", "images", "last_turn"]), st.integers(0, 2)),
    st.builds(Compaction, texts, st.lists(st.integers(0, 20).map(str))),
)
models = st.sampled_from(["claude-opus-5-5", "claude-opus-4-8", "claude-sonnet-4-6"]).map(
    lambda id: look_up("anthropic", id)
) | st.just(look_up("vertex", "claude-opus-5-5", "anthropic"))


def body_of(history, model):
    body, betas = build_body(history.request(model), {FALLBACK, EAGER_INPUT})
    return json.loads(msgspec.json.encode(body)), betas


def stored(entries):
    session = Session.create(None, "/project")
    return [session.append(msgspec.structs.replace(entry, id=str(index))) for index, entry in enumerate(entries)]


@SEEDED
@given(st.lists(messages | messages | upheavals, max_size=20), models)
def test_any_damaged_history_is_accepted_and_is_a_function_of_the_path(entries, model):
    path, history = stored(entries), History()
    for entry in path:
        history.add(entry)
        validate(*body_of(history, model))
    assert body_of(history, model) == body_of(History(path), model)


@SEEDED
@given(st.lists(messages, max_size=20))
def test_every_request_that_was_answered_is_extended_by_the_next(entries):
    model = look_up("anthropic", "claude-opus-5-5")
    start = [
        Instructions({"base": "Be good."}),
        Tools([ToolSpec("read", "Read.", {"type": "object"})]),
        User([Text("go")]),
    ]
    history, answered = History(), []
    for entry in stored([*start, *entries, Assistant([Text("end")])]):
        if isinstance(entry, Assistant) and (
            entry.calls or any(getattr(b, "text", "") == "words" for b in entry.content)
        ):
            answered.append(body_of(history, model)[0])
        history.add(entry)
    answered.append(body_of(history, model)[0])
    assert all(extends(*pair) for pair in itertools.pairwise(answered))


def test_a_call_with_no_result_has_an_unknown_outcome():
    path = stored([User([Text("go")]), Assistant([ToolCall("a", "bash", {})]), User([Text("and?")])])
    result, text = body_of(History(path), look_up("anthropic", "claude-opus-5-5"))[0]["messages"][-1]["content"]
    assert (result["content"][0]["text"], text["text"]) == (UNKNOWN_OUTCOME, "and?")
