"""Replies that are refused, cut off, endless or no calls at all, and requests with too many images."""

import base64
import json
from dataclasses import replace

import pytest

from pi_agent import Image, events
from pi_agent.core.messages import Assistant, Text
from pi_agent.engine.replies import call_as_text, is_only_a_call_as_text
from pi_agent.providers import builtin
from tests.providers.test_contract import picture
from tests.support import Call, HttpError, Reply, call
from tests.support.prefixes import continues
from tests.support.skills import put, write

PROTOCOLS = ["anthropic", "openai", "llamacpp"]
THOUSAND = {"input_tokens": 1000, "cache_creation_input_tokens": 0}


def refusal(category, blocks=()):
    return Reply(blocks, "refusal", THOUSAND, {"category": category}, thinking=None)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_what_was_refused_is_not_sent_again(talk, providers, project, name):
    put(project, {"a.txt": "A BAD RESULT"})
    server = providers.serve(name)
    server.script("One.", refusal("cyber"), call("read", path="a.txt"), refusal("cyber"), "Fine.")
    seen = talk(name, "first", "A BAD PROMPT", "third")
    assert talk(name, "fourth", session=seen.of(events.Started)[0].session).done.text == "Fine."
    assert "A BAD" not in json.dumps([server.requests[2], server.requests[4]])
    assert continues(server.requests[2], server.requests[4])
    assert name != "anthropic" or "cyber" in seen.done.reason


@pytest.mark.parametrize(
    ("reply", "free"), [(refusal("cyber"), True), (refusal("bio"), False), (refusal("cyber", "Partial"), False)]
)
def test_a_refusal_costs_what_is_billed(talk, providers, reply, free):
    providers.serve("anthropic").script(reply)
    assert (talk("anthropic").done.usage.cost == 0) == free


def test_only_the_answer_of_a_stand_in_is_billed(talk, providers):
    handover = {"type": "fallback", "from": {"model": "claude-opus-5-5"}, "to": {"model": "claude-opus-4-8"}}
    attempts = [{"model": side["model"], "input_tokens": 1000} for side in (handover["from"], handover["to"])]
    providers.serve("anthropic").script(Reply([handover, "Hi."], usage={"iterations": attempts}, thinking=None))
    assert talk("anthropic").done.usage.cost == 0.005


@pytest.mark.parametrize(
    "billing", [{"cost": 0.3}, {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}]
)
def test_openrouters_own_cost_counts_against_the_ceiling(talk, providers, billing):
    providers.serve("openrouter").default = Reply(call("read", path="."), usage=billing)
    seen = talk("openrouter", max_cost=0.5)
    assert (seen.done.outcome, seen.done.usage.cost, seen.of(events.Notice)) == ("limit", pytest.approx(0.6), [])


@pytest.mark.parametrize("name", PROTOCOLS)
def test_only_the_cut_call_is_asked_for_again(talk, providers, project, name):
    server = providers.serve(name)
    server.script(Reply([write("a", "whole"), Call("write", '{"path": "b", "content": "hal')], "max_tokens"), "Done.")
    talk(name)
    assert ["smaller parts" in result.text for result in server.results()] == [False, True]
    assert [path.name for path in project.iterdir()] == ["a"]


@pytest.mark.parametrize("name", [*PROTOCOLS, "ollama"])
def test_a_reply_that_repeats_a_call_is_stopped(talk, providers, project, name):
    server = providers.serve(name)
    server.default = [call("bash", command="echo once >> log")] * 100
    seen = talk(name)
    assert (seen.done.outcome, "without end" in seen.done.reason) == ("failed", True)
    assert (project / "log").read_text() == "once\n" * 3
    assert "repeated one call of bash" in seen.of(events.Notice)[0].text


@pytest.mark.parametrize("name", PROTOCOLS)
def test_many_different_calls_all_run(talk, providers, name):
    server = providers.serve(name)
    server.script([call("read", path=f"{number}.txt") for number in range(40)], "Done.")
    talk(name)
    assert len(server.results()) == 40


def test_a_call_that_arrives_as_text_gets_a_warning(pi, server):
    server.script('I will read it.\n<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>')
    assert "chat template" in pi("-p", "go").stderr


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_reply_that_is_only_a_call_as_text_is_asked_for_again_and_never_run(talk, providers, project, name):
    as_text = json.dumps({"name": "write", "arguments": {"path": "never", "content": ""}})
    server = providers.serve(name)
    server.script(as_text, write("made", ""), as_text, as_text, as_text)
    seen = talk(name)
    assert [retry.attempt for retry in seen.of(events.Retry)] == [1, 1, 2]
    assert server.requests[0] == server.requests[1]
    assert (seen.done.text, "chat template" in seen.of(events.Notice)[-1].text) == (as_text, True)
    assert ((project / "made").exists(), (project / "never").exists()) == (True, False)


def test_a_call_as_text_that_is_discarded_is_still_paid_for(pi, server):
    server.default = Reply('{"name": "read", "arguments": {}}', usage={"output_tokens": 20_000})  # $0.40
    assert (pi("-p", "go", "--max-cost", "0.3").returncode, len(server.requests)) == (3, 1)


@pytest.mark.parametrize("text", ['Like so: <tool_call>{"name": "read"}</tool_call>', '{"name": "read"} is a call.'])
def test_an_answer_that_quotes_a_call_is_kept(text):
    assert not is_only_a_call_as_text(Assistant([Text(text)], stop="end_turn"), ["read"])


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ('{"name": "read", "arguments": {}}', True),
        ('```json\n{\n  "name": "read", "parameters": {}}\n```', True),
        ('[TOOL_CALLS][{"name": "read"}]', True),
        ("<tool_call>\n<function=read>\n", True),
        ("<|tool_call>call:read{path:1}", True),
        ('{"name": "my-package", "version": "1"}', False),
        ('read the file. It has {"name": "read"} and <tool_call> tags.', False),
    ],
)
def test_a_call_as_text_is_told_from_an_answer(text, warned):
    assert bool(call_as_text(Assistant([Text(text)]), ["read"])) == warned


def images_in(body, images):
    return [index for index, image in enumerate(images) if image.data in json.dumps(body)]


@pytest.mark.parametrize("limit", ["max_images", "max_image_bytes"])
def test_the_oldest_images_go_first_and_the_thinking_stays_valid(talk, providers, project, monkeypatch, limit):
    images = [Image.from_bytes(picture((shade, 0, 0))) for shade in range(1, 8)]
    put(project, {f"{index}.png": base64.b64decode(image.data) for index, image in enumerate(images)})
    room = {"max_images": 4, "max_image_bytes": 4 * max(len(image.data) for image in images) + 8}[limit]
    look_up = builtin.look_up
    monkeypatch.setattr(builtin, "look_up", lambda *ids: replace(look_up(*ids), **{limit: room}))
    reads = [call("read", path=f"{index}.png") for index in range(7)]
    server = providers.serve("anthropic")
    server.script(reads[:5], reads[5], reads[6], "Done.")
    assert talk("anthropic").done.text == "Done."
    first, second, third = [images_in(body, images) for body in server.requests[1:]]
    newest = second[0]  # of the first five, which are read side by side and may end in any order
    assert len(first) == 4 and newest in first
    assert (second, third) == ([newest, 5], [newest, 5, 6])


def test_a_request_that_is_too_large_loses_old_images_before_any_text(talk, providers):
    images = [Image.from_bytes(picture((shade, 0, 0))) for shade in range(4)]
    server = providers.serve("my-messages")
    server.script(HttpError(413, "request_too_large"), "Seen.")
    assert talk("my-messages", attachments=images).done.text == "Seen."
    assert images_in(server.requests[1], images) == [2, 3]
