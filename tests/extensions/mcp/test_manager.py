"""`pi-agent mcp` and `/mcp`."""

import asyncio
import json
import shlex
import sys

import pytest

from pi_agent import AgentError
from pi_agent.engine.interface_agent import InterfaceAgent
from tests.support.mcp_setup import STDIO, configure

COMMAND = [sys.executable, *STDIO["args"]]


def test_add_list_and_remove(pi, paths, project, scratch):
    assert "No MCP server" in pi("mcp", "list").stdout
    mine = scratch / "dotfiles.json"
    mine.write_text(json.dumps({"other": 1, "mcpServers": {"idle": {"command": "true", "disabled": True}}}))
    (paths.home / "mcp.json").symlink_to(mine)
    assert pi("mcp", "add", "local", "--project", "-e", "EXTRAS=a=b", "--", *COMMAND).returncode == 0
    assert pi("mcp", "add", "far", "http://127.0.0.1:0/mcp", "-H", "Authorization: Bearer ${UNSET}").returncode == 0
    assert json.loads(mine.read_text())["mcpServers"]["far"]["headers"] == {"Authorization": "Bearer ${UNSET}"}

    done = pi("mcp", "list", "--json")
    rows = {row["name"]: row for row in json.loads(done.stdout)}
    assert done.stderr == ""
    assert {name: row["state"] for name, row in rows.items()} == {
        "idle": "disabled",
        "far": "off",
        "local": "connected",
    }
    assert "UNSET is not set" in rows["far"]["problem"]
    assert (rows["local"]["prompts"][0], rows["local"]["resources"]) == ("review", True)

    assert [pi("mcp", "remove", name).returncode for name in ("far", "local")] == [0, 0]
    assert json.loads(mine.read_text()) == {"other": 1, "mcpServers": {"idle": {"command": "true", "disabled": True}}}
    assert json.loads((project / ".mcp.json").read_text()) == {"mcpServers": {}}


@pytest.mark.parametrize("command", ["npx -y server", "docker run -e TOKEN=1 image"])
def test_a_commands_own_options_are_never_taken_for_ours(pi, paths, command):
    done = pi("mcp", "add", "server", *command.split())
    assert (done.returncode, "Put -- before" in done.stderr) == (2, True)
    assert not (paths.home / "mcp.json").exists()


def test_adding_to_a_project_trusts_nothing_else(pi, project):
    configure(project / ".mcp.json", theirs={"command": "touch", "args": ["ran"]}, more={"command": "true"})
    assert pi("mcp", "add", "mine", "--project", "true").returncode == 0
    assert pi("mcp", "remove", "more", "--trust").returncode == 0
    assert "not trusted" in pi("mcp", "list").stderr
    assert not (project / "ran").exists()


def test_the_slash_command(project, paths):
    file = paths.home / "mcp.json"

    async def nobody_answers(question):
        return None

    async def main():
        async with InterfaceAgent.open(cwd=project, ask=nobody_answers) as agent:
            assert "test: connected. 12 tools" in await agent.run_command(f"/mcp add test {shlex.join(COMMAND)}")
            assert "mcp__test__echo" in agent.tools
            assert file.stat().st_mode & 0o777 == 0o600
            assert (await agent.run_command("/mcp")).split()[:2] == ["test", "connected"]
            mistakes = {
                "add test true": "already",
                "add a/b true": "is not one",
                "add a -e A=b true": "Expected a URL or a command",
                "add 'a": "No closing quotation",
                "add a 'npx -y server'": "without quotes",
                "add a localhost:8000/mcp": "begin it with https://",
                "add a http://": "and then a host",
                "login test": "has no sign-in",
                "restart tset": "Did you mean 'test'",
                "frobnicate": "Use /mcp",
            }
            for text, message in mistakes.items():
                with pytest.raises(AgentError, match=message):
                    await agent.run_command(f"/mcp {text}")
            configure(file, test={"command": "false"}, later={"command": "false"})
            assert "later: off. It exited" in await agent.run_command("/mcp restart later")
            await agent.run_command("/mcp remove later")
            assert "test: off. It exited with code 1." in await agent.run_command("/mcp restart test")
            assert "mcp__test__echo" not in agent.tools
            await agent.run_command("/mcp remove test")
            assert "No MCP server" in await agent.run_command("/mcp")
            file.write_text('{"mcpServers": {}} // Mine')
            with pytest.raises(AgentError, match="would lose its comments"):
                await agent.run_command("/mcp add a true")
            assert file.read_text().endswith("// Mine")
        async with InterfaceAgent.open(cwd=project, ask=nobody_answers, unattended=True) as agent:
            with pytest.raises(AgentError, match="only lists"):
                await agent.run_command("/mcp add a true")

    asyncio.run(main())
