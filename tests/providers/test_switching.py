"""One session across providers: the history stays valid, and each server sees only its own secrets."""

import json

import pytest

from pi_agent import events
from tests.support import Call
from tests.support.providers import OFFERS, model_of
from tests.support.skills import put


def visit(providers, order):
    """Each provider thinks, speaks and calls, with the same awkward id as all the others."""
    prompts = []
    for step, name in enumerate(order):
        providers.servers[name].script(["Reading.", Call("read", {"path": "a.txt"}, "read:0")], f"Answer {step}.")
        prompts += [lambda agent, name=name: agent.set_model(model_of(name)), f"Question {step}."]
    return prompts


@pytest.mark.parametrize("first", OFFERS)
def test_the_model_can_be_switched_there_and_back(talk, providers, project, first):
    put(project, {"a.txt": "alpha"})
    for name in OFFERS:
        providers.serve(name)
    # There and back to each later one: over all the cases, that is every pair in both directions.
    later = list(OFFERS)[list(OFFERS).index(first) + 1 :]
    order = [first, *(name for other in later for name in (other, first))]
    seen = talk(first, *visit(providers, order))
    assert [event.text for event in seen.of(events.Done)] == [f"Answer {i}." for i in range(len(order))]
    last = json.dumps(providers.servers[first].requests[-1])
    assert all(f"Answer {step}." in last for step in range(len(order) - 1))
    assert last.count("alpha") == len(order)


@pytest.mark.parametrize("keyless", [False, True])
@pytest.mark.parametrize("spelling", ["Authorization", "authorization"])
def test_no_server_is_sent_the_secrets_of_another(talk, providers, monkeypatch, keyless, spelling):
    for maker in ("anthropic", "openai"):
        headers = f"X-Gateway: dummy-key-of-{maker}\n{spelling}: Bearer dummy-key-of-{maker}"
        monkeypatch.setenv(f"{maker.upper()}_CUSTOM_HEADERS", headers)
    for variable in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, f"dummy-key-of-{variable.partition('_')[0].lower()}")
    for name in OFFERS:
        providers.serve(name, keyless=keyless and name.startswith("my-"))
    talk("anthropic", *visit(providers, list(OFFERS)))
    for name, server in providers.servers.items():
        sent = json.dumps([server.headers, server.requests])
        assert [owner for owner in OFFERS if f"dummy-key-of-{owner}" in sent] == [name] * bool(server.key)
        assert not server.steps
