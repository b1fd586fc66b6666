"""Signing in, against a strict authorization server on loopback."""

import asyncio
import json
import re
import subprocess
import sys

import httpx2
import pytest

from pi_agent import AgentError
from pi_agent.core.messages import text_of
from pi_agent.engine.interface_agent import InterfaceAgent
from tests.support import call
from tests.support.mcp_setup import BROWSER, SCRIPT, configure, listening, wait_until
from tests.support.terminal import terminal as terminal


@pytest.fixture
def url(project, paths):
    with listening([sys.executable, "-P", SCRIPT], project, OAUTH="1") as url:
        configure(paths.home / "mcp.json", hosted={"url": url, "startup_timeout_sec": 120})
        yield url


def grants(project):
    return (project / "grants").read_text().splitlines()


def stored_tokens(paths):
    return re.findall(r'"(?:access|refresh)_token": "(.+?)"', (paths.home / "mcp-tokens.json").read_text())


def test_sign_in_use_refresh_and_sign_out(url, pi, server, paths, project):
    pi.env |= {"BROWSER": BROWSER, "HTTP_PROXY": "http://127.0.0.1:0"}
    server.default = "Done."
    assert "pi-agent mcp login hosted" in pi("-p", "Go").stderr
    assert not (project / "grants").exists()  # no browser opens unasked

    done = pi("mcp", "login", "hosted")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Signed in. hosted: connected. 12 tools" in done.stdout
    file = paths.home / "mcp-tokens.json"
    assert (file.stat().st_mode & 0o777, json.loads(file.read_text())["version"]) == (0o600, 1)

    (project / "expire").touch()
    server.script([call("mcp__hosted__inspect"), call("read", path=str(file)), call("bash", command=f"cat {file}")])
    assert pi("-p", "Go").stderr.count("pi-agent: Refused: ") == 2  # both tries to read the tokens
    facts, read, shell = server.results()
    assert json.loads(facts.text)["headers"]["authorization"] == "Bearer [key removed]"
    assert url.removesuffix("/mcp").removeprefix("http://") in facts.text
    assert read.is_error
    assert grants(project) == ["registration", "authorization_code read", "refresh_token read"]

    configure(paths.home / "mcp.json")  # the tokens are blanked even if their server is not running
    server.script(call("bash", command=f"cat {file}"))
    pi("-p", "Go", "--permissions", "full")
    assert '"refresh_token": "[key removed]"' in server.results()[0].text
    assert url in server.results()[0].text
    seen = shell.text + "".join(log.read_text() for log in paths.home.glob("sessions/*/*.jsonl"))
    assert [token in seen for token in stored_tokens(paths)] == [False, False]

    configure(paths.home / "mcp.json", hosted={"url": url})
    assert pi("mcp", "logout", "hosted").stdout == "Signed out of hosted.\n"
    assert (stored_tokens(paths), grants(project)[-1]) == ([], "revocation")
    assert "needs login" in pi("mcp", "list").stdout


def test_with_no_browser_the_redirect_is_pasted(url, pi):
    login = pi.start("mcp", "login", "hosted", stdin=subprocess.PIPE, env={"BROWSER": "true"})
    page = next(line for line in login.stdout if line.startswith("http")).strip()
    redirect = httpx2.get(page).headers["location"]
    stdout, stderr = login.communicate(f"nonsense\n{page}\n{redirect}x\n {redirect}\n", 60)
    assert (login.returncode, stderr) == (0, "")
    assert stdout.count("That is not this sign-in's last address") == 3
    assert "hosted: connected" in stdout


def test_a_registered_client_and_two_processes_that_refresh_at_once(url, pi, paths, project):
    oauth = {"client_id": "known", "client_secret": "${SECRET}", "scopes": ["read", "write"]}
    configure(paths.home / "mcp.json", hosted={"url": url, "oauth": oauth})
    pi.env |= {"BROWSER": BROWSER, "SECRET": "the-secret-of-the-known-client"}
    wrong = pi("mcp", "login", "hosted", env={"SECRET": "another"})
    assert wrong.returncode == 1
    assert "invalid_client" in wrong.stderr
    assert "hosted: connected" in pi("mcp", "login", "hosted").stdout
    (project / "expire").touch()
    for process in [pi.start("mcp", "list") for _ in range(2)]:
        assert "connected" in process.communicate(timeout=60)[0]
    assert grants(project) == ["authorization_code read write", "refresh_token read write"]
    assert pi.env["SECRET"] not in (paths.home / "mcp-tokens.json").read_text()


def test_a_session_signs_in_and_a_call_asks_before_it_does_so_again(url, project, monkeypatch):
    monkeypatch.setenv("BROWSER", BROWSER)
    answers = ["Decline", "Sign in", "Sign in"]

    async def ask(question):
        return answers.pop(0) if question.options else await asyncio.Future()

    async def main():
        async with InterfaceAgent.open(cwd=project, ask=ask) as agent:

            async def echo():
                return text_of((await agent.call_tool("mcp__hosted__echo", text="Hello")).content)

            await agent.wait_for_servers()
            assert "needs login" in await agent.run_command("/mcp")
            assert "connected" in await agent.run_command("/mcp login hosted")
            (project / "more").touch()
            assert '"scopes" of its "oauth": write' in await echo()
            assert await echo() == "Hello"
            assert grants(project)[-1] == "authorization_code read write"
            (project / "more").unlink()
            (project / "revoke").touch()
            assert (await echo(), answers) == ("Hello", [])
            await agent.run_command("/mcp logout hosted")
            assert "mcp__hosted__echo" not in agent.tools

    asyncio.run(main())


def test_a_dismissed_sign_in_and_a_bad_token_file_are_explained(url, project, paths, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")

    async def dismiss(question):
        return None

    async def main():
        async with InterfaceAgent.open(cwd=project, ask=dismiss) as agent:
            await agent.wait_for_servers()
            with pytest.raises(AgentError, match="it was cancelled"):
                await agent.run_command("/mcp login hosted")
            for content, problem in (("{", "is damaged"), ('{"version": 2}', "format version 2")):
                (paths.home / "mcp-tokens.json").write_text(content)
                assert problem in await agent.run_command("/mcp restart hosted")
                assert (paths.home / "mcp-tokens.json").read_text() == content

    asyncio.run(main())


def test_signing_in_from_the_terminal(url, terminal, project):
    screen = terminal(env={"BROWSER": f"sh -c 'echo \"$0\" > {project}/page' %s"})
    screen.expect("/mcp login hosted")
    screen.enter("/mcp login hosted", "paste the address")
    wait_until(lambda: (project / "page").exists() and (project / "page").read_text())
    page = (project / "page").read_text().strip()
    assert page in "".join(screen.text.split())
    httpx2.get(page, follow_redirects=True)
    screen.expect("Signed in. hosted: connected")
    screen.enter("/mcp logout hosted", "Signed out of hosted.")
