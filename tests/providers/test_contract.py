"""What every provider must do. The real agent and the real SDKs talk to strict, scripted loopback servers."""

import io
import json
from pathlib import Path

import PIL.Image
import pytest

from pi_agent import Image, events
from pi_agent.core.messages import Usage
from tests.support import Call, Cut, EndEarly, Hangup, HttpError, Reply, Stall, StreamError, call
from tests.support.providers import OFFERS
from tests.support.skills import WORD_COUNT, put, write

CAPTURES = Path(__file__).parent.parent / "captures"
# Bedrock frames its stream in another way, and none of the captures is of the Responses API.
CAPTURED = dict.fromkeys(["anthropic", "vertex", "foundry", "my-messages"], "anthropic")
CAPTURED |= dict.fromkeys(["gemini", "openrouter", "ollama", "llamacpp", "my-chat"], "openai")


@pytest.fixture(params=OFFERS)
def name(request):
    return request.param


@pytest.fixture
def server(providers, name, project):
    put(project, {"a.txt": "alpha", "b.txt": "beta", "notes.txt": "a note"})
    return providers.serve(name)


def picture(colour):
    PIL.Image.new("RGB", (8, 8), colour).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def test_text_streams_and_arrives_whole(talk, name, server):
    text = 'Zürich \u2028 "data: {}"\n\ndata: [DONE]\r\n😀 and a little more'
    server.script(Reply(text, chunk=5))
    seen = talk(name, "Grüezi", system_prompt="Be brief.")
    assert (seen.done.outcome, seen.done.text) == ("finished", text)
    assert [delta.text for delta in seen.of(events.TextDelta)] == Reply(chunk=5).pieces(text)
    assert "Be brief." in server.system()
    assert "Grüezi" in server.user_text()


def test_parallel_calls_are_answered_in_order(talk, name, server):
    calls = [Call("read", {"path": f"{file}.txt"}, f"id_{file}") for file in ("a", "missing", "b")]
    server.script(Reply(["Reading.", *calls], chunk=3), "Done.")
    seen = talk(name)
    first, missing, last = server.results()
    assert (first.id, missing.id, last.id) == ("id_a", "id_missing", "id_b")
    assert ("alpha" in first.text, "beta" in last.text, first.is_error, missing.is_error) == (True, True, False, True)
    assert [event.name for event in seen.of(events.ToolCallBegun)] == ["read"] * 3
    assert [reply.stop for reply in seen.replies] == ["tool_use", "end_turn"]


def test_odd_replies_leave_the_history_valid(talk, name, server):
    odd = [" ", "half \ud83d", Call("read", "[1]", "same:id"), Call("no such", "", "other id")]
    server.script(odd, Call("read", {"path": "a.txt"}, "same:id"), "Done.")
    assert talk(name).done.text == "Done."
    assert [result.is_error for result in server.results(1) + server.results(2)] == [True, True, False]


def test_images_from_the_user_and_from_tools_reach_the_model(talk, name, server, project):
    put(project, {"blue.png": picture("blue")})
    attached = Image.from_bytes(picture("red"))
    server.script(call("read", path="blue.png"), "Seen.")
    assert talk(name, attachments=[attached]).done.text == "Seen."
    assert attached.data in json.dumps(server.requests[0])
    assert [image["data"] for image in server.results()[0].images] == [Image.from_bytes(picture("blue")).data]


def test_a_model_without_vision_goes_on_without_images(talk, name, server):
    attached = Image.from_bytes(picture("red"))
    server.script(HttpError(500, "server_error", "image input is not supported"), "Blind.")
    assert talk(name, attachments=[attached]).done.text == "Blind."
    assert attached.data not in json.dumps(server.requests[-1])


def test_thinking_is_replayed_with_its_signature_even_after_a_resume(talk, name, server):
    thought = "A thought that is longer than one delta."
    server.script(Reply(["Reading.", call("read", path="a.txt")], thinking=thought), "Done.", "Again.")
    first = talk(name)
    assert talk(name, session=first.of(events.Started)[0].session).done.text == "Again."
    # The servers refuse a signature that is altered or misplaced, so what remains to show is that it is there.
    for request in server.requests[1:]:
        assert ('"thought_signature": "sealed-' if name == "gemini" else thought) in json.dumps(request)
    shown = "".join(delta.text for delta in first.of(events.ThinkingDelta))
    assert name == "gemini" or shown.startswith(thought)


def test_a_refused_signature_is_left_out(talk, name, server):
    server.script(["Reading.", call("read", path="a.txt")], HttpError(400, message="Corrupted signature."), "Done.")
    assert talk(name).done.text == "Done."
    assert not any(trace in json.dumps(server.requests[-1]) for trace in ("Scripted thinking", "sealed-"))


def test_a_tool_added_in_mid_run_can_be_called(talk, name, server):
    server.script(write("skills/words.py", WORD_COUNT), call("word_count", text="a b c"), "Three.")
    assert talk(name).done.text == "Three."
    assert ["word_count" in server.tool_names(i) for i in range(3)] == [False, True, True]
    assert server.results()[0].text == "3"


@pytest.mark.parametrize("arguments", ['{"path": "x.txt", "content": "hal', '{"path": "x.txt", "content": "half"}'])
def test_a_truncated_call_never_runs(talk, name, server, project, arguments):
    server.script(Reply(Call("write", arguments), stop="max_tokens"), "Sorry.")
    assert talk(name).done.text == "Sorry."
    assert "cut off" in server.results()[0].text
    assert not (project / "x.txt").exists()


@pytest.mark.parametrize(("stop", "reason"), [("max_tokens", "cut off"), ("refusal", "declined")])
def test_an_unfinished_answer_is_a_failure(talk, name, server, stop, reason):
    server.default = Reply("Half an ans", stop=stop)
    done = talk(name).done
    assert (done.outcome, reason in done.reason) == ("failed", True)


def test_an_overflow_is_met_with_a_summary(talk, name, server):
    def shrink(_):
        server.context_limit = 5_000
        server.default = "Short."

    server.script("word " * 4_000)
    seen = talk(name, "first", shrink, "second")
    assert (seen.done.outcome, seen.of(events.Retry)) == ("finished", [])
    assert "replaced by this summary" in server.user_text()


def test_a_rejected_key_is_named_and_not_retried(talk, name, server):
    server.key = "another key"
    done = talk(name).done
    assert (done.outcome, len(server.requests)) == ("failed", 1)
    assert (OFFERS[name].key_variable or "key_env") in done.reason


def test_any_other_refusal_is_quoted_and_not_retried(talk, name, server):
    server.script(HttpError(404, "not_found_error", "No such model."))
    done = talk(name).done
    assert (done.outcome, len(server.requests)) == ("failed", 1)
    assert done.reason.startswith("The server answered 404") and done.reason.endswith("No such model.")


def test_only_a_sensible_retry_after_is_obeyed(talk, name, server):
    waits = ["0.01", "1e99", "soon", "-1", "nan"]
    server.script(*(HttpError(429, "rate_limit_error", "Too many tokens", {"retry-after": x}) for x in waits), "Yes.")
    seen = talk(name)
    assert [retry.delay for retry in seen.of(events.Retry)] == [0.01, 0, 0, 0, 0]
    assert (seen.done.text, len(server.requests)) == ("Yes.", 6)


def test_a_broken_reply_is_discarded_and_asked_for_again(talk, name, server, project):
    partial = write("x.txt", "never")
    server.script(Hangup(), Cut(partial), EndEarly(partial), StreamError(partial), HttpError(503), "Whole.")
    seen = talk(name)
    reasons = [retry.reason for retry in seen.of(events.Retry)]
    expected = ["The connection", "The connection", "ended early", "Overloaded", "503"]
    assert all(words in reason for words, reason in zip(expected, reasons, strict=True)), reasons
    assert (seen.done.text, len(seen.replies)) == ("Whole.", 1)
    assert server.requests[0] == server.requests[-1]
    assert not (project / "x.txt").exists()


def test_a_stalled_reply_is_asked_for_again(talk, name, server, providers):
    providers.set("stall_timeout = 0.2")
    server.script(Stall())
    server.default = "Whole."
    seen = talk(name)
    assert "stopped answering" in seen.of(events.Retry)[0].reason
    assert seen.done.text == "Whole."


def test_usage_is_counted_and_an_unknown_price_is_not_zero(talk, name, server):
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 5000}
    server.script(Reply("Hi.", usage={**usage, "cache_creation_input_tokens": 0}))
    seen = talk(name, max_cost=1)
    cost = 0.007 if name in ("anthropic", "bedrock", "vertex", "foundry", "gemini") else {"openai": 0.0035}.get(name)
    assert seen.done.usage == Usage(1000, 100, 5000, 0, cost)
    assert any("cannot apply" in notice.text for notice in seen.of(events.Notice)) == (cost is None)


def test_the_highest_effort_is_one_that_the_model_has(talk, name, server):
    server.script("Hard.")
    assert talk(name, effort="max").done.text == "Hard."
    assert ("effort" in json.dumps(server.requests[0])) == (name not in ("ollama", "llamacpp", "my-chat"))


@pytest.mark.parametrize("name", CAPTURED)
def test_streams_captured_from_llama_cpp(talk, name, server):
    server.script(*((CAPTURES / f"{CAPTURED[name]}_{case}.sse").read_bytes() for case in ("tool", "text")))
    seen = talk(name)
    assert seen.done.text == "Hello! How can I assist you today?"
    assert "a note" in server.results()[0].text
    assert [(reply.usage.prompt, reply.usage.output) for reply in seen.replies] == [(198, 31), (35, 10)]


@pytest.mark.parametrize("name", [name for name in CAPTURED if CAPTURED[name] == "anthropic"])
def test_a_truncated_call_captured_from_llama_cpp(talk, name, server):
    server.script((CAPTURES / "anthropic_tool_truncated.sse").read_bytes(), "Sorry.")
    assert talk(name).done.text == "Sorry."
    assert "cut off" in server.results()[0].text


def test_an_overflow_captured_from_llama_cpp(talk, name, server):
    server.error_body = lambda _: json.loads((CAPTURES / "anthropic_overflow.json").read_text())
    server.script(HttpError(400))
    assert "do not fit this model" in talk(name).done.reason
