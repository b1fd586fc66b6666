"""What only some protocols or platforms do, and the shapes that streams and errors come in."""

import asyncio
import json
from dataclasses import replace

import httpx2
import pytest

from pi_agent import events
from pi_agent.core.messages import Text
from pi_agent.core.provider import Request, UserTurn
from pi_agent.providers.anthropic_request import build_body
from pi_agent.providers.failures import http_failure, stream_failure
from pi_agent.providers.table import look_up
from pi_agent.providers.transport import read_events
from tests.support import EndEarly, HttpError, Reply, call
from tests.support.loopback import sse

REFUSED = Reply([], stop="refusal", thinking=None, usage={"input_tokens": 0, "cache_creation_input_tokens": 0})


@pytest.mark.parametrize("name", ["bedrock", "vertex", "foundry"])
def test_a_cloud_hands_a_refused_request_to_another_model(talk, providers, name):
    server = providers.serve(name)
    usage = {"input_tokens": 1000, "output_tokens": 0, "cache_creation_input_tokens": 0}
    server.script(REFUSED, Reply(call("read", path="."), usage=usage), "Done.")
    seen = talk(name)
    assert [body["model"] for body in server.requests] == ["claude-opus-5-5", "claude-opus-4-8", "claude-opus-5-5"]
    assert seen.done.text == "Done."
    assert any("claude-opus-4-8 is answering" in notice.text for notice in seen.of(events.Notice))
    assert seen.replies[0].usage.cost == 0.005


def test_a_gateway_that_does_not_know_fallbacks_is_asked_without(talk, providers):
    server = providers.serve("anthropic")
    server.script(HttpError(400, "invalid_request_error", "fallbacks: Extra inputs are not permitted"), "One.", "Two.")
    assert talk("anthropic", "1", "2").done.text == "Two."
    assert ["fallbacks" in body for body in server.requests] == [True, False, False]


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "my-messages"])
def test_the_whole_of_a_request_is_cached_for_the_next(talk, providers, name):
    providers.serve(name).script(call("read", path="."), call("read", path=".."), "Done.")
    usages = [reply.usage for reply in talk(name).replies]
    assert [usage.cache_read for usage in usages[1:]] == [usage.prompt for usage in usages[:-1]]


def test_bedrock_signs_with_aws_credentials(talk, providers, monkeypatch):
    server = providers.serve("bedrock")
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", server.key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a dummy secret")
    server.script("Signed.")
    assert talk("bedrock").done.text == "Signed."
    assert server.headers[0]["authorization"].startswith("AWS4-HMAC-SHA256")


def test_vertex_says_why_it_has_no_credentials(talk, providers, monkeypatch, home):
    providers.serve("vertex")
    monkeypatch.delenv("VERTEX_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(home / "absent.json"))  # which ends Google's search
    assert "absent.json was not found" in talk("vertex").done.reason


def test_a_reply_without_usage_has_an_unknown_cost(talk, providers):
    providers.serve("gemini").script(EndEarly("Whole.", after=-2))
    done = talk("gemini").done
    assert (done.text, done.usage.cost) == ("Whole.", None)


def test_pieces_of_calls_without_an_index_or_an_id_are_put_together(talk, providers):
    parts = [{"name": "read", "arguments": '{"path":'}, {"arguments": '"a"}'}, {"name": "read", "arguments": "{}"}]
    chunks = [{"delta": {"tool_calls": [{"id": "", "function": part}]}} for part in parts] + [{"finish_reason": "stop"}]
    providers.serve("my-chat").script(b"".join(sse({"choices": [chunk]}) for chunk in chunks), "Done.")
    assert [made.arguments for made in talk("my-chat").replies[0].calls] == [{"path": "a"}, {}]


@pytest.mark.parametrize("name", ["anthropic", "openai", "my-chat"])
@pytest.mark.parametrize("stream", [b"data: {oops\n\n", b'data: {"type": 1}\n\n', b'data: {"a": "\xff"}\n\n'])
def test_a_malformed_stream_is_asked_for_again(talk, providers, name, stream):
    providers.serve(name).script(stream, "Whole.")
    seen = talk(name)
    assert "malformed" in seen.of(events.Retry)[0].reason and seen.done.text == "Whole."


def test_a_page_in_place_of_a_stream_points_at_the_url(talk, providers):
    server = providers.serve("my-chat")
    server.script(HttpError(200))
    assert "Check the base URL" in talk("my-chat").done.reason


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_events_are_read_however_the_network_splits_them(line_end, size):
    text = ': hi\n\nevent: a\ndata: {"a": "é\u2028"}\n\ndata:{"b":\ndata: 2}\nid: 7\n\ndata: [DONE]\n\ndata: {"torn'
    data = text.replace("\n", line_end).encode()

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def read():
        return [event async for batch in read_events(httpx2.Response(200, content=chunks())) for event in batch]

    assert asyncio.run(read()) == [{"a": "é\u2028"}, {"b": 2}]


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (429, {"code": "insufficient_quota", "message": "You exceeded your current quota."}, "fatal"),
        (413, "<html>Request Entity Too Large</html>", "overflow"),
        (502, "<html>Bad Gateway</html>", "transient"),
        (529, "", "transient"),
        (404, {"error": {"message": "No endpoints found that support image input"}}, "images"),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, "overflow"),
        (400, {"error": {"message": "No.", "details": {"error_code": "tool_name_conflict"}}}, "inline_tools"),
        (400, {"error": "prompt too long; exceeded max context length"}, "overflow"),
        (400, [], "fatal"),
    ],
)
def test_a_failure_is_judged_by_what_the_server_said(status, body, kind):
    assert http_failure(status, body).kind == kind


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ('{"type": "error", "error": {"type": "throttlingException", "message": "Too many tokens"}}', "transient"),
        ('{"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}', "fatal"),
        ('{"type": "error", "code": "context_length_exceeded", "message": "Too long."}', "overflow"),
        ('{"code": 500, "type": "server_error", "message": "Context size has been exceeded."}', "overflow"),
        ('{"code": "misalignment_policy_violation", "message": "No."}', "fatal"),
        ('{"error": {"code": 402, "message": "Out of credit."}}', "fatal"),
        ('{"error": "the runner crashed"}', "transient"),
    ],
)
def test_an_error_in_a_stream_is_judged_by_its_name(event, kind):
    assert stream_failure(json.loads(event)).kind == kind


@pytest.mark.parametrize(("max_output", "budget"), [(2_000, None), (2_048, 1_024)])
def test_no_thinking_is_asked_for_below_the_smallest_budget(max_output, budget):
    model = replace(look_up("anthropic", "claude-haiku-4-5"), max_output=max_output)
    body, _ = build_body(Request(model, "", [], [UserTurn([], [Text("Go")])], effort="low"))
    assert body.get("thinking", {}).get("budget_tokens") == budget
