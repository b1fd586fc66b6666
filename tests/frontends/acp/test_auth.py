"""Signing in and out."""

import json
import tomllib

import pexpect
import pytest
from acp import RequestError, schema

from pi_agent.sandbox.backends import find_backend
from tests.support import KEY
from tests.support.command import EXECUTABLE
from tests.support.skills import put

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not find_backend(), reason="This system has no sandbox.")]


def log_in(arguments, key, env):
    """As an editor does it. Returns the exit status."""
    with pexpect.spawn(str(EXECUTABLE), ["acp", *arguments], env=env, cwd=env["HOME"], timeout=120) as terminal:
        terminal.expect("Paste your ANTHROPIC_API_KEY")
        terminal.waitnoecho()
        terminal.sendline(key)
        assert key.encode() not in terminal.read()
    return terminal.exitstatus


def method_types(editor):
    """From the message itself, for the Python client takes a method with no type for a terminal's."""
    greeting = next(message for from_agent, message in editor.messages if from_agent)
    return [method.get("type", "agent") for method in greeting["result"]["authMethods"]]


async def code_of(request):
    with pytest.raises(RequestError) as refusal:
        await request
    return refusal.value.code


async def test_a_session_waits_for_a_key_and_loses_it_again(launch, server, project, env, paths):
    del env["ANTHROPIC_API_KEY"]
    put(paths.home, {"keys.toml": 'OPENAI_API_KEY = "another-key"'})
    server.script("Hello.")
    async with launch(capabilities=schema.ClientCapabilities(auth={"terminal": True})) as editor:
        agent = editor.agent
        assert method_types(editor) == ["terminal", "agent"]
        login, existing = editor.greeting.auth_methods
        assert (await agent.auth_status()).state == "unauthenticated"
        session = await editor.new(project)
        assert await code_of(agent.authenticate(method_id=existing.id)) == -32000
        assert await code_of(editor.say(session, "Go")) == -32000
        assert await code_of(editor.say(session, "/nope")) == -32603

        assert log_in(login.args, "two words", env) == 1
        assert log_in(login.args, "a-wrong-key", env) == 0
        assert await code_of(editor.say(session, "Go")) == -32000
        server.rejected.clear()
        assert log_in(login.args, KEY, env) == 0
        await agent.authenticate(method_id=existing.id)
        status = await agent.auth_status()
        assert (status.state, status.accounts[0].description) == ("authenticated", "The stored ANTHROPIC_API_KEY")
        assert await editor.say(session, "Go") == "end_turn"
        assert server.user_text().count("Go") == 1  # the editor sent it three times

        await agent.logout()
        assert (await agent.auth_status()).state == "unauthenticated"
        assert await code_of(editor.say(session, "Go")) == -32000
    assert tomllib.loads((paths.home / "keys.toml").read_text()) == {"version": 1, "OPENAI_API_KEY": "another-key"}
    assert KEY not in json.dumps(editor.messages)


async def test_a_key_in_the_environment_and_a_model_that_needs_none(launch, paths):
    put(paths.home, {"keys.toml": 'ANTHROPIC_API_KEY = "a-stored-key"'})
    async with launch() as editor:
        assert method_types(editor) == ["agent"]  # the registry of agents wants one, and offers no terminal
        assert await code_of(editor.agent.authenticate(method_id="login")) == -32602
        with pytest.raises(RequestError, match="ANTHROPIC_API_KEY is set in the environment"):
            await editor.agent.logout()
        put(paths.home, {"config.toml": 'model = "ollama/small"'})
        assert (await editor.agent.auth_status()).state == "not_required"
        await editor.agent.logout()
    assert "a-stored-key" in (paths.home / "keys.toml").read_text()
