"""`/trust` puts what the user approves to use in the same session. The model is scripted."""

import json
import socket
import sys
from pathlib import Path

import pytest

from pi_agent import call
from tests.support.agents import open_bench
from tests.support.skills import WORD_COUNT, put
from tests.support.toolbox import needs_sandbox

pytestmark = pytest.mark.anyio

MCP_SERVER = Path(__file__).parents[1] / "support/mcp_server.py"


class User:
    def __init__(self, answer):
        self.answer = answer

    async def __call__(self, question):
        return self.answer


@needs_sandbox
async def test_skills_servers_and_settings_that_were_skipped_take_effect(paths, project):
    servers = {"mcpServers": {"local": {"command": sys.executable, "args": [str(MCP_SERVER)]}}}
    settings = "max_turns = 1\nnetwork = false\ncheckpoints = false\n"
    put(project, {"skills/words.py": WORD_COUNT, ".mcp.json": json.dumps(servers), "pi-agent.toml": settings})
    user = User("Skip")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        async with open_bench(paths, call("word_count", text="a b"), ask=user) as bench:
            agent = bench.agent
            assert (await agent.prompt("/trust")).text == "Nothing was approved."
            assert "word_count" not in agent.tools
            assert not (await agent.call_tool("bash", command=connect)).is_error

            user.answer = "Trust"
            report = (await agent.prompt("/trust")).text
            await agent.wait_for_servers()
            assert "The project sets max_turns, network. From the next start, it sets checkpoints." in report
            assert any("local" in name for name in agent.tools)
            assert (await agent.call_tool("bash", command=connect)).is_error
            assert (await agent.prompt("Count")).outcome == "limit"
            assert not agent.history.visible[-1].is_error
            assert (await agent.prompt("/trust")).text == "Nothing in this project awaits approval."


async def test_a_project_narrows_the_permissions_and_never_widens_them(paths, project):
    async with open_bench(paths, ask=User("Trust")) as bench:
        put(project, {"pi-agent.toml": 'permissions = "full"'})
        assert "cannot set or widen" in (await bench.agent.prompt("/trust")).reason
        assert bench.agent.permissions == "workspace"
        put(project, {"pi-agent.toml": 'permissions = "ask"'})
        await bench.agent.prompt("/trust")
        assert bench.agent.permissions == "ask"


@pytest.mark.parametrize("options", [{}, {"ask": User("Skip"), "unattended": True}], ids=["headless", "unattended"])
async def test_it_needs_someone_at_the_terminal(paths, project, options):
    async with open_bench(paths, **options) as bench:
        put(project, {"skills/words.py": WORD_COUNT})
        assert "pi-agent trust" in (await bench.agent.prompt("/trust")).reason
        assert "word_count" not in bench.agent.tools
