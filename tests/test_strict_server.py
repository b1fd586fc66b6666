"""The other tests trust the loopback server to refuse what the API refuses. These show that it does."""

import copy
import json

import anthropic
import pytest

from tests.support import KEY, Call, Cut, EndEarly, Hangup, HttpError, Reply, Stall, StreamError, call, extends
from tests.support.messages_rules import BINDING_CONTROLS, FALLBACK, INLINE_TOOLS

MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
HANDOVER = {"type": "fallback", "from": {"model": "claude-opus-5-5"}, "to": {"model": "claude-opus-4-8"}}


def tool(name="read", **schema):
    return {"name": name, "description": "A tool.", "input_schema": {"type": "object", **schema}}


def turn(role, *blocks):
    return {"role": role, "content": [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]}


def use(id="a"):
    return {"type": "tool_use", "id": id, "name": "read", "input": {}}


def result(id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "done", **fields}


def add(definition):
    return turn("system", {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}})


def remove(name):
    return turn("system", {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}})


GO, CALLED = turn("user", "go"), turn("assistant", use())


def request(*messages, **fields):
    body = {"model": "claude-opus-5-5", "max_tokens": 2000, "system": "Be brief.", "tools": [tool()]}
    return {**body, "messages": list(messages or [GO]), **fields}


@pytest.fixture
def client(server):
    with anthropic.Anthropic(max_retries=0) as client:
        yield client


@pytest.fixture
def send(client):
    def send(body, betas=(INLINE_TOOLS,)):
        headers = {"anthropic-beta": ",".join(betas)}
        return client.post(
            "/v1/messages", content=json.dumps(body).encode(), cast_to=object, options={"headers": headers}
        )

    return send


@pytest.fixture
def refused(server, send):
    def refused(body, words, betas=(INLINE_TOOLS,)):
        with pytest.raises(anthropic.BadRequestError) as caught:
            send(body, betas)
        assert words in caught.value.api_message and "Traceback" not in caught.value.api_message
        assert caught.value.type == "invalid_request_error"
        assert server.rejected.pop() == caught.value.api_message

    return refused


@pytest.fixture
def converse(server, send):
    """A request that holds three rounds of signed thinking, a call and its result."""

    def converse(**fields):
        body = request(thinking={"type": "adaptive"}, **fields)
        for _ in range(3):
            server.script(call("read", path="a"))
            content = send(body)["content"]
            body["messages"] += [turn("assistant", *content), turn("user", result(content[-1]["id"]))]
        server.default = "ok"
        return copy.deepcopy(body)

    return converse


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (request(GO, CALLED, GO), "without `tool_result`"),
        (request(GO, turn("assistant", use(), use("b")), turn("user", result())), "without `tool_result`"),
        (request(GO, CALLED, turn("user", "first", result())), "without `tool_result` blocks first"),
        (request(turn("user", result())), "unexpected `tool_use_id`"),
        (request(GO, CALLED, turn("user", result(), result())), "single result"),
        (request(GO, CALLED, turn("user", result()), CALLED, turn("user", result())), "ids must be unique"),
        (request(GO, turn("assistant", use("a.b")), turn("user", result("a.b"))), "tool_use.id"),
        (request(GO, CALLED, turn("user", result(content=[IMAGE], is_error=True))), "is_error"),
        (request(GO, CALLED, turn("user", result(content=[{"type": "text", "text": ""}]))), "non-whitespace"),
        (request(turn("user", " \n")), "non-whitespace"),
        (request(system=[{"type": "text", "text": ""}]), "non-whitespace"),
        (request(turn("user")), "non-empty content"),
        (request(turn("user", "\ud83d")), "surrogate"),
        (request(turn("user", {"type": "text", "text": "a", "raw": 1})), "Extra inputs"),
        (request(turn("user", use())), "not allowed here"),
        (request(turn("user", {**IMAGE, "source": {**IMAGE["source"], "media_type": "image/bmp"}})), "media_type"),
        (request(turn("user", *[IMAGE] * 601)), "more than 600 images"),
        (request(tools=[tool("a b")]), "should match pattern"),
        (request(GO, add(tool("a\n"))), "should match pattern"),
        (request(tools=[tool(), tool()]), "must be unique"),
        (request(tools=[tool(type="string")]), "should be 'object'"),
        (request(tools=[tool(anyOf=[])]), "at the top level"),
        (request(tools=[tool(properties={"a": {"$ref": "#/$defs/A"}})]), "not in $defs"),
        (request(tools=[{**tool(), "defer_loading": True}]), "must not be deferred"),
        (request(temperature=0), "temperature"),
        (request(max_tokens=128_001), "max_tokens"),
        (request(tool_choice={"type": "any"}), "forced"),
        (request(GO, turn("assistant", "Well,")), "prefill"),
        (request(add(tool("new")), GO), "system message must"),
        (request(GO, add(tool("new")), GO), "system message must"),
        (request(GO, CALLED, add(tool("new")), turn("user", result())), "system message must"),
        (request(GO, add(tool("new")), model="claude-sonnet-5"), "not supported"),
        (request(GO, turn("system", "Note."), model="claude-sonnet-5"), "not supported"),
        (request(GO, remove("absent")), "tool_reference_unresolved"),
        (request(fallbacks="default"), FALLBACK),
        (request(GO, turn("assistant", use(), HANDOVER), turn("user", result())), "before a fallback"),
        (request(thinking={"type": "disabled"}), "thinking.type"),
        (request(thinking={"type": "adaptive"}, model="claude-haiku-4-5"), "thinking.type"),
        (request(thinking={"type": "enabled", "budget_tokens": 2000}, model="claude-haiku-4-5"), "budget_tokens"),
        (request(thinking={"type": "adaptive", "block_binding": {}}), BINDING_CONTROLS),
        (request(output_config={"effort": "xhigh"}, model="claude-opus-4-6"), "effort"),
        (request(turn("user", *[{"type": "text", "text": "a", **MARK}] * 4), **MARK), "maximum of 4"),
        (request(GO, turn("assistant", {"type": "thinking", "thinking": "", "signature": "x"}), GO), "`signature`"),
    ],
)
def test_refuses(refused, body, words):
    refused(body, words)


def test_tool_changes_need_their_beta_and_an_endpoint_that_knows_them(server, send, refused):
    spare = {**tool("spare"), "defer_loading": True}
    body = request(GO, add(tool("new")), turn("assistant", "ok"), GO, remove("read"), tools=[tool(), spare])
    refused(body, INLINE_TOOLS, betas=[FALLBACK])
    server.script("ok")
    send(body)
    assert server.tool_names() == ["new"]
    server.inline_tools = False
    with pytest.raises(anthropic.BadRequestError, match="tool_addition"):
        send(body)


def test_a_trailing_assistant_turn_is_accepted_only_after_a_pause(server, send, refused):
    server.script(Reply("Searching.", stop="pause_turn"), "Found.")
    body = request(GO, turn("assistant", *send(request())["content"]))
    assert send(body)["stop_reason"] == "end_turn"
    refused(body, "prefill")


def strip_thinking(body, *rounds):
    for number in rounds:
        del body["messages"][1 + 2 * number]["content"][0]


BREAKS = {
    "system": lambda body: body.update(system="Be thorough."),
    "tools": lambda body: body["tools"].append(tool("new")),
    "an old result": lambda body: body["messages"][2]["content"][0].update(content="shortened"),
    "middle thinking": lambda body: strip_thinking(body, 1),
    "a summary before kept turns": lambda body: body.update(messages=[turn("user", "So far"), *body["messages"][3:]]),
}
PRESERVES = {
    "a new tool": lambda body: body["messages"].append(add(tool("new"))),
    "a breakpoint": lambda body: body["messages"][2]["content"][0].update(MARK),
    "effort": lambda body: body.update(output_config={"effort": "max"}, max_tokens=5000),
    "a deferred tool": lambda body: body["tools"].append({**tool("spare"), "defer_loading": True}),
    "no oldest thinking": lambda body: strip_thinking(body, 0),
    "no newest thinking": lambda body: strip_thinking(body, 2),
    "no thinking": lambda body: strip_thinking(body, 0, 1, 2),
    "a branch": lambda body: body.update(messages=body["messages"][:3]),
    "another model": lambda body: body.update(model="claude-sonnet-5-5"),
}


@pytest.mark.parametrize("change", BREAKS)
def test_thinking_is_bound_to_what_came_before(converse, send, refused, change):
    body = converse()
    BREAKS[change](body)
    refused(body, "bound to a different conversation")
    body["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    assert send(body, [BINDING_CONTROLS])["input_transformations"]


@pytest.mark.parametrize("change", PRESERVES)
def test_thinking_survives(converse, send, change):
    body = converse()
    PRESERVES[change](body)
    assert "input_transformations" not in send(body)


def test_an_older_model_checks_the_thinking_but_not_its_prefix(converse, send, refused):
    body = converse(model="claude-opus-4-7")
    body["system"] = "Be thorough."
    send(body)
    body["messages"][1]["content"][0]["thinking"] += " "
    refused(body, "Invalid `signature`")


def test_only_an_exact_extension_is_read_from_the_cache(server, converse, send):
    body = converse(**MARK)
    assert extends(server.requests[0], server.requests[2]) and not extends(server.requests[2], server.requests[0])
    first, second, _ = server.usages
    assert second["cache_read_input_tokens"] == first["cache_creation_input_tokens"] > 0
    assert server.results()[0].text == "done"
    changed = {**body, "system": "Be thorough.", "messages": [GO]}
    assert send(changed)["usage"]["cache_read_input_tokens"] == 0
    assert not extends(changed, body)


def test_a_wrong_key_a_long_prompt_and_an_empty_script(server, client, send):
    with pytest.raises(anthropic.AuthenticationError):
        client.with_options(api_key=f"not-{KEY}").messages.create(**request())
    with pytest.raises(anthropic.BadRequestError, match="script has run out"):
        send(request())
    server.context_limit = 100
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 100 maximum"):
        send(request(turn("user", "word " * 100)))


def test_the_sdk_assembles_a_streamed_reply_that_can_be_replayed(server, client, send):
    text = "A line.\u2028" * 20
    server.script(lambda body: [{"type": "redacted_thinking"}, body["system"], call("write", name=text)], "ok")
    with client.messages.stream(**request()) as stream:
        hidden, said, called = stream.get_final_message().content
    assert (said.text, called.input) == ("Be brief.", {"name": text})
    assert send(request(GO, turn("assistant", hidden.to_dict(), use()), turn("user", result())))["content"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (HttpError(429, "rate_limit_error", headers={"retry-after": 1}), anthropic.RateLimitError),
        (Hangup(), anthropic.APIConnectionError),
        (Cut(), anthropic.APIConnectionError),
        (Stall(), anthropic.APITimeoutError),
        (StreamError(), anthropic.APIStatusError),
    ],
)
def test_faults(server, client, fault, error):
    server.script(fault)
    with pytest.raises(error):
        list(client.messages.create(**request(), stream=True, timeout=0.3 if isinstance(fault, Stall) else 60))


def test_streams_that_end_early_or_hold_broken_json(server, client):
    raw = b'event: message_stop\ndata: {"type": "message_stop"}\n\n'
    server.script(EndEarly(), Reply(Call("write", '{"path": "a'), stop="max_tokens"), raw)
    early, cut_off, as_given = (list(client.messages.create(**request(), stream=True)) for _ in range(3))
    assert early[-1].type == "content_block_delta"
    assert (cut_off[-4].delta.partial_json, cut_off[-2].delta.stop_reason) == ('{"path": "a', "max_tokens")
    assert [event.type for event in as_given] == ["message_stop"]
