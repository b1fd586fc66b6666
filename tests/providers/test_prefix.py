"""A request only grows, so that the cache and the model's reasoning are kept."""

import json
import os
from dataclasses import replace

import pytest

from pi_agent import events, tool
from tests.providers.test_choosing import sources
from tests.support import Call, Reply, call
from tests.support.chat_server import KimiServer
from tests.support.prefixes import continues
from tests.support.providers import OFFERS
from tests.support.skills import WORD_COUNT, put, write

APPENDING = ["anthropic", "bedrock", "vertex", "foundry", "openai", "my-responses"]
ADD = write("skills/words.py", WORD_COUNT)
REDEFINE = write("skills/words.py", WORD_COUNT.replace("text: str", "text: str, loudly: bool = False"))
COUNT = call("word_count", text="a b c")
REMOVE = call("bash", command="rm skills/words.py")


def grows(server):
    return list(map(continues, server.requests, server.requests[1:]))


@pytest.mark.parametrize("name", APPENDING)
def test_tools_come_change_and_go_with_the_reasoning_kept(talk, providers, name):
    server = providers.serve(name)
    server.script(ADD, COUNT, REDEFINE, COUNT, REMOVE, "Done.", "Again.")
    first = talk(name)
    assert talk(name, session=first.of(events.Started)[0].session).done.text == "Again."
    by_name_only = name in ("bedrock", "vertex")  # so a new definition rewrites the list
    assert grows(server) == [True, True, not by_name_only, True, True, True]
    assert server.results(2)[0].text == server.results(4)[0].text == "3"
    assert "loudly" in json.dumps(server.tools(3)["word_count"])
    assert json.dumps(server.requests[-1]).count("Scripted thinking") == (3 if by_name_only else 6)
    if "input" in server.requests[0]:
        assert server.dropped == [] and "declared again: word_count" in json.dumps(server.requests[-1])
    else:
        assert "word_count" not in server.tools()
        assert first.replies[1].usage.cache_read == first.replies[0].usage.prompt


def test_kimi_takes_a_new_tool_in_a_system_message(talk, providers, paths, monkeypatch):
    monkeypatch.setitem(OFFERS, "my-chat", replace(OFFERS["my-chat"], server=KimiServer))
    server = providers.serve("my-chat", "append_tools = true")
    server.script(ADD, COUNT, REMOVE, "Done.")
    assert talk("my-chat").done.text == "Done."
    assert all(grows(server)) and "word_count" in server.tools(1)
    put(paths.home, {"config.toml": '[endpoints.kimi]\nbase_url = "https://api.moonshot.ai/v1"'})
    kimi = sources(paths)[0]["kimi"]
    assert [kimi.describe(model_id).inline_tools for model_id in ("kimi-k3", "kimi-k2.6")] == [True, False]


def test_a_gateway_that_refuses_appended_tools_gets_a_list(talk, providers):
    server = providers.serve("my-responses")
    server.inline_tools = False
    server.script(ADD, COUNT, "Done.")
    assert talk("my-responses").done.text == "Done."
    assert ["tools" in body for body in server.requests] == [False, True, True, True]


def test_the_server_drops_reasoning_after_a_rewritten_list(talk, providers):
    server = providers.serve("openai", "append_tools = false")
    server.script(ADD, "Done.")
    talk("openai")
    assert len(server.dropped) == 1


def test_responses_can_be_cached_from_their_first_word(talk, providers):
    server = providers.serve("openai")
    server.script(Call("read", '{ "path" :  "\\u002e" }'), "Done.", "Again.", "Other.")
    first = talk("openai", system_prompt="Be brief.")
    talk("openai", session=first.of(events.Started)[0].session, system_prompt="Be brief.")
    talk("openai")
    body = server.requests[0]
    assert "instructions" not in body and "Be brief." in body["input"][0]["content"]
    assert body["reasoning"]["effort"] == "medium"
    *one_session, another = [other["prompt_cache_key"] for other in server.requests]
    assert len(set(one_session)) == 1 and another not in one_session
    assert server.dropped == []


@pytest.mark.parametrize("name", OFFERS)
def test_a_model_gets_its_own_call_ids_back(talk, providers, name):
    server = providers.serve(name)
    server.script(Call("read", {"path": "."}, "functions.read:1"), "Done.")
    talk(name)
    assert server.results()[0].id == "functions.read:1"


def test_reasoning_stays_with_the_model_that_made_it(talk, providers):
    server = providers.serve("openrouter")
    server.script(Call("read", {"path": "."}, "functions.read:1"), "One.", "Two.")
    seen = talk("openrouter", "1", lambda agent: agent.set_model("openrouter/other/model"), "2")
    assert seen.done.text == "Two."
    assert not any(trace in json.dumps(server.requests[-1]) for trace in ("reasoning", "functions.read:1"))


def test_a_plain_template_shows_every_parameter(talk, providers):
    @tool
    def greet(name: str | None = None) -> str:
        """Greet."""

    server = providers.serve("ollama")
    server.script("Hello.")
    talk("ollama", plugins=[type("Plugin", (), {"greet": staticmethod(greet)})()])
    assert server.tools()["greet"]["parameters"]["properties"] == {"name": {"type": "string"}}
    assert server.tools()["edit"]["parameters"]["properties"]["edits"]["items"]["properties"]


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "vertex", "foundry"])
def test_arguments_are_streamed_unless_the_server_refuses_that(talk, providers, name):
    server = providers.serve(name)
    server.eager_input = False
    server.script("One.", "Two.")
    assert talk(name, "1", "2").done.text == "Two."
    assert [server.tools(i)["write"].get("eager_input_streaming") for i in range(3)] == [True, None, None]
    assert ("fine-grained-tool-streaming-2025-05-14" in server.betas()) == (name != "anthropic")


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
def test_the_cache_can_last_an_hour_at_twice_the_input_price(talk, providers, name):
    server = providers.serve(name)
    providers.set('cache_ttl = "1h"')
    server.script(Reply("Hi.", usage={"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000}))
    assert talk(name).done.usage.cost == pytest.approx(0.008)
    assert json.dumps(server.requests[0]).count('{"type": "ephemeral", "ttl": "1h"}') == 2


@pytest.mark.parametrize("name", ["anthropic", "vertex", "openai"])
def test_a_summary_is_not_written_to_the_cache(pi, providers, name):
    server = providers.serve(name)
    server.script("long " * 25_000, "Short.", "THE SUMMARY")
    for prompt in ("First", "Second", "/compact"):
        pi("-c" if server.requests else "-p", "-p", prompt, "--model", f"{name}/{OFFERS[name].model}", env=os.environ)
    summary = server.requests[2]
    assert "cache_control" not in json.dumps(summary)
    assert name != "openai" or summary["prompt_cache_options"] == {"mode": "explicit"}


def test_the_users_own_betas_are_sent_too(talk, providers, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Beta: mine-1,mine-2")
    server = providers.serve("anthropic")
    server.script("Hi.")
    talk("anthropic")
    assert {"mine-1", "mine-2", "inline-tools-2026-09-15"} <= set(server.betas())
