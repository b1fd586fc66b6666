"""`pi-agent models`, what each provider needs, and the user's `[endpoints]`."""

import json
import os
import sys

import pytest

from pi_agent import events
from pi_agent.config.keys import Keys
from pi_agent.config.settings import load_settings
from pi_agent.providers.builtin import BuiltinProviders
from tests.support import Reply, Stall
from tests.support.providers import OFFERS, model_of
from tests.support.skills import put

PLUGIN = """from pi_agent import hookimpl
from pi_agent.core.provider import Model, ProviderSource

@hookimpl
def register_providers():
    return [ProviderSource("acme", None, lambda model_id: Model("acme", model_id), ["rocket"])]
"""


def sources(paths):
    settings = load_settings(paths)
    keys = Keys(paths, settings)
    return {source.name: source for source in BuiltinProviders(settings, keys).register_providers()}, keys


def test_models_lists_what_is_usable_with_no_sdk_and_no_request(pi, providers, server, scratch):
    local = providers.serve("my-chat", 'models = ["tiny"]', keyless=True)
    entry = "[pi_agent]\nacme = acme\n"
    put(scratch / "site", {"acme.py": PLUGIN, "acme-1.dist-info/entry_points.txt": entry})
    put(scratch / "site", {"acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n"})
    run = pi("models", env={"PYTHONPATH": scratch / "site", "PYTHONPROFILEIMPORTTIME": 1})
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in run.stdout.split("\n") if line}
    assert rows["anthropic/claude-opus-5-5"] == "1,000,000 4 / 20"
    assert rows["my-chat/tiny"] == rows["acme/rocket"] == "128,000 unknown"
    assert rows["gemini/"] == "Set GEMINI_API_KEY."
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.split("\n")}
    assert "click" in imported and not imported & {"anthropic", "openai", "httpx2", "botocore", "boto3"}
    assert server.requests == local.requests == []


def test_models_as_json_gives_an_unknown_price_as_null(pi, paths):
    put(paths.home, {"config.toml": '[endpoints.llamacpp]\nmodels = ["local"]'})
    listed = {provider["name"]: provider for provider in json.loads(pi("models", "--json").stdout)}
    assert (listed["anthropic"]["needs"], listed["openai"]["needs"]) == ("", "Set OPENAI_API_KEY.")
    assert listed["vertex"]["models"][0]["input_price"] == 4
    assert listed["llamacpp"]["models"][0]["input_price"] is None


@pytest.mark.parametrize("name", ["bedrock", "vertex", "foundry", "my-messages", "openai", "gemini"])
def test_the_command_works_with_each_client(pi, providers, name):
    providers.serve(name).script("Hello.")
    run = pi("-p", "--model", model_of(name), "hi", env=dict(os.environ))
    assert (run.returncode, run.stdout, run.stderr) == (0, "Hello.\n", "")


@pytest.mark.parametrize("name", ["anthropic", "foundry", "openai", "gemini", "openrouter", "my-chat"])
def test_a_missing_key_is_named_and_a_stored_one_counts_at_once(talk, providers, paths, monkeypatch, name):
    server, variable = providers.serve(name), OFFERS[name].key_variable
    monkeypatch.delenv(variable)
    assert f"Set {variable}." in talk(name).done.reason
    found, keys = sources(paths)
    assert (found[name].key_variable, found[name].needs, server.requests) == (variable, f"Set {variable}.", [])
    keys.store(variable, server.key)
    server.script("Hello.")
    assert (found[name].needs, talk(name).done.text) == ("", "Hello.")


def test_anthropics_own_credential_chain_counts(talk, providers, paths, home, monkeypatch):
    server = providers.serve("anthropic")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", server.key)
    server.script("Hello.")
    assert talk("anthropic").done.text == "Hello."
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN")
    put(home / ".config/anthropic", {"active_config": "work", "configs/work.json": "{damaged"})
    assert sources(paths)[0]["anthropic"].needs == ""
    assert "work.json" in talk("anthropic").done.reason


@pytest.mark.parametrize(("name", "module"), [("bedrock", "botocore"), ("vertex", "google")])
def test_a_missing_extra_says_how_to_install_it(talk, providers, monkeypatch, name, module):
    providers.serve(name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'uv tool install ".[{name}]"' in talk(name).done.reason


@pytest.mark.parametrize("name", ["anthropic", "gemini", "my-chat"])
def test_settings_override_limits_and_prices(talk, providers, paths, name):
    server = providers.serve(name, "context = 9000", "max_output = 2500", "input_price = 1", "output_price = 0")
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 0}
    server.script(Reply("Hi.", usage=usage))
    assert talk(name).done.usage.cost == 0.002
    assert (server.requests[0]["max_tokens"], sources(paths)[0][name].describe("any").context) == (2500, 9000)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("", "Set base_url under [endpoints.mine]"),
        ('base_url = "127.0.0.1:0"', "must begin with http://"),
        ('base_url = "http://[::1"', "mine could not be set up"),
        ('api = "soap"', "'anthropic', 'responses' or 'chat'"),
        ("input_price = 1", "both input_price and output_price"),
        ("input_price = nan\noutput_price = 1", "cannot be negative"),
        ("context = 0", "above zero"),
        ('api_key = "x"', "unknown key"),
    ],
)
def test_a_bad_endpoint_is_explained(pi, paths, table, complaint):
    put(paths.home, {"config.toml": f"[endpoints.mine]\n{table}\n"})
    run = pi("-p", "--model", "mine/x", "hi")
    assert run.returncode == 1 and complaint in run.stderr


@pytest.mark.parametrize(("name", "ending"), [("llamacpp", "failed"), ("my-chat", "failed"), ("gemini", "answering")])
def test_a_local_server_is_given_longer(talk, providers, name, ending):
    server = providers.serve(name)
    providers.set("stall_timeout = 0.3")
    server.script(Stall(seconds=1))  # and then it hangs up
    server.default = "Hello."
    assert ending in talk(name).of(events.Retry)[0].reason


@pytest.mark.parametrize(
    ("name", "model_id", "context", "price"),
    [
        ("anthropic", "claude-haiku-4-5-20251001", 200_000, 1),
        ("anthropic", "claude-next", 200_000, None),
        ("bedrock", "global.anthropic.claude-opus-5-5", 1_000_000, 4),
        ("bedrock", "eu.anthropic.claude-opus-5-5", 1_000_000, 4.4),
        ("bedrock", "us-gov.anthropic.claude-opus-5-5", 1_000_000, None),
        ("vertex", "claude-haiku-4-5@20251001", 200_000, 1),
        ("foundry", "claude-opus-5-5", 1_000_000, 4),
        ("anthropic", "claude-opus-7", 1_000_000, None),
        ("anthropic", "claude-opus-4-20250514", 200_000, None),
        ("openai", "gpt-7-nova", 272_000, None),
        ("openrouter", "anthropic/claude-opus-5.5", 1_000_000, 4),
        ("openrouter", "~anthropic/claude-opus-latest", 1_000_000, None),
        ("openrouter", "openai/gpt-6.2-sol", 272_000, 2),
        ("openrouter", "moonshotai/kimi-k2.7-code:nitro", 262_144, None),
        ("ollama", "gpt-oss:20b", 64_000, None),
        ("openai", "gpt-5.4-2026-03-05", 272_000, 2.5),
        ("gemini", "gemini-next", 1_048_576, None),
        ("llamacpp", "local", 128_000, None),
    ],
)
def test_a_model_is_known_by_any_of_its_ids(paths, name, model_id, context, price):
    model = sources(paths)[0][name].describe(model_id)
    assert (model.id, model.context, model.price and model.price.input) == (model_id, context, price)


@pytest.mark.parametrize(
    ("name", "model", "cached"),
    [
        ("openrouter", "anthropic/claude-x", True),
        ("openrouter", "~anthropic/claude-opus-latest", True),
        ("my-chat", "gpt-6.2-sol", False),
    ],
)
def test_a_makers_model_behind_chat_gets_what_its_maker_needs(pi, providers, name, model, cached):
    (server := providers.serve(name)).script("Hello.")
    assert pi("-p", "--model", f"{name}/{model}", "--effort", "high", "hi", env=dict(os.environ)).returncode == 0
    assert ("cache_control" in server.requests[0]) == cached
