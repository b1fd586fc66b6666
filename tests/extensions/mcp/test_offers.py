"""Resources, prompts, instructions and a server's questions."""

import asyncio
import json
import sys

import pytest

import pi_agent
from pi_agent import AgentError, ScriptedModel
from pi_agent.core.messages import text_of
from pi_agent.engine.interface_agent import InterfaceAgent
from tests.support import call
from tests.support.mcp_setup import NODE_PACKAGES, SCRIPT, STDIO, configure, listening, wait_until
from tests.support.skills import put
from tests.support.terminal import ESC, ctrl
from tests.support.terminal import terminal as terminal


def test_instructions_resources_prompts_and_structured_content_reach_the_model(pi, server, paths):
    configure(paths.home / "mcp.json", test=STDIO | {"env": {"EXTRAS": 1, "INSTRUCTIONS": "Book before you pay."}})
    reads = [call("mcp__test__read_resource", uri=uri) for uri in ("note://today", "note://day/Monday", "note://no")]
    others = [call("mcp__test__weather"), call("mcp__test__book")]
    server.script([call("mcp__test__read_resource"), *reads, *others], "Ok.")
    done = pi("-p", "/test:review a.py speed and size")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Book before you pay." in json.dumps(server.requests[0]["system"])
    assert "Review a.py for speed and size." in json.dumps(server.requests[0]["messages"])
    listed, today, monday, missing, weather, unanswered = server.results()
    assert listed.text.splitlines() == ["note://today  The notes of today.", "note://day/{day}  day"]
    assert "Buy milk." in today.text
    assert "Nothing on Monday." in monday.text
    assert missing.is_error
    assert weather.text.split("\n\n") == ["It is mild.", '{"degrees": 21}']
    assert unanswered.text == "cancel"


def test_a_prompts_arguments_and_a_listing_that_expires(project):
    async def main():
        servers = {"test": STDIO | {"env": {"EXTRAS": 1, "TTL_MS": 1}}}
        async with InterfaceAgent.open(cwd=project, mcp_servers=servers, model=ScriptedModel("Scripted.")) as agent:
            assert (await agent.run_command("/test:review focus=bugs 'my file'")).text == "Review my file for bugs."
            assert (await agent.run_command("/test:review it's")).text == "Review it's for style."
            assert not (await agent.run_command("/test:a-command")).text.startswith("/")
            with pytest.raises(AgentError, match=r"Give file: /test:review FILE \[FOCUS\]"):
                await agent.run_command("/test:review")
            await agent.call_tool("mcp__test__grow_quietly")
            await asyncio.sleep(1.1)
            assert "mcp__test__grown" not in agent.tools  # nothing polls
            await agent.prompt("Go")
            assert "mcp__test__grown" in agent.tools

    asyncio.run(main())


@pytest.mark.parametrize("protocol", [{}, {"OLD_PROTOCOL": "1"}], ids=["new", "old"])
def test_a_form_is_filled_in_checked_and_reviewed(protocol, project):
    answers = ["Ada", "nine", "9", "3", "hall", "Leave it out", "Change the answers", "Ada L", "3", "hall", "Yes"]
    answers += ["Send", "Bo", "", "garden", "No", "Decline", None]
    questions = []
    withdrawn = asyncio.Event()

    async def ask(question):
        questions.append(question)
        if len(questions) == 1:
            await asyncio.sleep(2.5)  # longer than the call's timeout
        if answers:
            return answers.pop(0)
        agent.cancel()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    async def main(url):
        nonlocal agent
        servers = {"test": {"url": url, "startup_timeout_sec": 120, "tool_timeout_sec": 2}}
        model = ScriptedModel(pi_agent.call("mcp__test__book"))
        async with InterfaceAgent.open(cwd=project, mcp_servers=servers, ask=ask, model=model) as agent:
            await agent.wait_for_servers()
            results = [text_of((await agent.call_tool("mcp__test__book")).content) for _ in range(3)]
            assert json.loads(results[0]) == {"name": "Ada L", "seats": 3, "room": "hall", "cake": True}
            assert results[1:] == ["decline", "cancel"]
            assert (await agent.prompt("Go")).outcome == "interrupted"
            await asyncio.wait_for(withdrawn.wait(), 30)

    agent = None
    with listening([sys.executable, "-P", SCRIPT], project, EXTRAS="1", **protocol) as url:
        asyncio.run(main(url))
    assert (questions[0].title, questions[0].detail) == ("test asks: Name", "Who is coming?")
    assert (questions[1].draft, questions[4].options[0]) == ("2", "garden")
    assert "<= 8" in questions[3].detail
    assert 'name: "Ada"' in questions[6].detail


def test_a_page_opens_only_with_consent(project, monkeypatch):
    monkeypatch.setenv("BROWSER", f"sh -c 'echo $0 >> {project}/opened' %s")
    answers = ["Decline", "Open it"]

    async def ask(question):
        assert "http://127.0.0.1:0/" in question.detail
        return answers.pop(0)

    async def main(url):
        servers = {"test": {"url": url, "startup_timeout_sec": 120}}
        async with InterfaceAgent.open(cwd=project, mcp_servers=servers, ask=ask) as agent:
            await agent.wait_for_servers()
            pages = [(project / "page").as_uri(), "http://127.0.0.1:0/no", "http://127.0.0.1:0/yes"]
            return [text_of((await agent.call_tool("mcp__test__pay", url=page)).content) for page in pages]

    with listening([sys.executable, "-P", SCRIPT], project, EXTRAS="1", OLD_PROTOCOL="1") as url:
        assert asyncio.run(main(url)) == ["decline", "decline", "accept"]
    opened = project / "opened"
    wait_until(lambda: opened.exists() and opened.read_text())
    assert opened.read_text() == "http://127.0.0.1:0/yes\n"


REFERENCE = NODE_PACKAGES / "node_modules/.bin/mcp-server-everything"


@pytest.mark.skipif(not REFERENCE.exists(), reason="Needs Node, and `make .venv/installed-npm`.")
def test_the_reference_servers_prompts_resources_and_form(project):
    async def ask(question):
        if question.options:
            return question.options[0]
        return question.draft if question.draft or "(optional)" in question.title else "Ada Lovelace"

    async def main():
        servers = {"all": {"command": str(REFERENCE), "startup_timeout_sec": 120}}
        async with InterfaceAgent.open(cwd=project, mcp_servers=servers, ask=ask) as agent:

            async def text(name, **arguments):
                return text_of((await agent.call_tool(f"mcp__all__{name}", **arguments)).content)

            await agent.wait_for_servers()
            assert "New York, NY" in (await agent.run_command("/all:args-prompt 'New York' NY")).text
            uri = (await text("read_resource")).split()[0]
            assert f'<resource uri="{uri}">' in await text("read_resource", uri=uri)
            assert '"name": "Ada Lovelace"' in await text("trigger-elicitation-request")

    asyncio.run(main())


def test_only_the_user_can_attach_a_file_to_a_servers_prompt(project, paths, server, terminal):
    put(project, {"private.txt": "Not for the model.", "mine.txt": "For the model."})
    configure(paths.home / "mcp.json", test=STDIO | {"env": {"EXTRAS": 1}})
    server.script("Scripted answer.")
    screen = terminal()
    screen.enter("/mcp restart test", "test: connected")
    screen.enter("/test:a-command @mine.txt", "Scripted answer.")
    assert "For the model." in server.user_text() and "Not for the model." not in server.user_text()


def test_a_steered_prompt_that_is_not_sent_comes_back_as_it_was_typed(project, paths, server, terminal):
    put(project, {"private.txt": "Not for the model."})
    (project / "data.bin").write_bytes(bytes(100))
    configure(paths.home / "mcp.json", test=STDIO | {"env": {"EXTRAS": 1}})
    wait_for_go = call("bash", command="until [ -e go ]; do sleep .05; done")
    server.script(wait_for_go, wait_for_go, "Scripted answer.")
    screen = terminal()
    screen.enter("/mcp restart test", "test: connected")
    screen.enter("Go", "○ bash")
    screen.enter("/test:a-command @data.bin", "cannot be attached")
    screen.until(lambda: screen.editor == "/test:a-command @data.bin")
    screen.send(ctrl("u"))
    screen.enter("/test:a-command now", "steer: /test:a-command now")
    screen.send(ESC)
    screen.until(lambda: screen.editor == "/test:a-command now")
    (project / "go").touch()
    screen.enter("", "Scripted answer.")
    assert "@private.txt" in server.user_text() and "Not for the model." not in server.user_text()
