"""`pi-agent acp`, driven by the protocol's own client."""

import asyncio
import base64
import io
import json
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest
from acp import RequestError, schema

from pi_agent.sandbox.backends import find_backend
from tests.support import HttpError, Reply, Stall, StreamError, call
from tests.support.skills import WORD_COUNT, put, skill

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not find_backend(), reason="This system has no sandbox.")]


async def test_a_run_streams_and_a_later_process_replays_it(launch, server, project):
    put(project, {"a.txt": "one\ntwo\n"})
    server.script(
        ["Looking. ", call("read", path="a.txt", offset=2)],
        [
            call("edit", path="a.txt", edits=[{"old_text": "two", "new_text": "2"}]),
            call("write", path="b.txt", content="new\n"),
            call("bash", command="echo '```'; sleep 0.3; exit 1"),
        ],
        "Done.",
        "Again.",
    )
    async with launch() as editor:
        assert editor.greeting.agent_capabilities.load_session
        session = await editor.new(project)
        assert await editor.say(session, "Go") == "end_turn"
    assert editor.text() == "Looking. Done."
    assert "Scripted thinking." in editor.text("agent_thought_chunk")
    calls = editor.of("tool_call")
    assert [item.kind for item in calls] == ["read", "edit", "edit", "execute"]
    assert (calls[0].title, calls[0].locations[0].line) == ("read a.txt", 2)
    assert calls[0].locations[0].path == str(project / "a.txt")
    assert [result.status for result in editor.results()] == ["completed", "completed", "completed", "failed"]
    edited, written = (result.content[0] for result in editor.results()[1:3])
    assert (edited.path, edited.old_text, edited.new_text) == (str(project / "a.txt"), "one\ntwo\n", "one\n2\n")
    assert (written.old_text, written.new_text) == (None, "new\n")
    progress = [update for update in editor.of("tool_call_update") if not update.status]
    assert progress[0].content[0].content.text == "````\n```\n\n````"
    assert editor.of("usage_update")[-1].cost.amount > 0

    async with launch() as later:
        for _ in range(2):  # the second time, this process has it open
            later.updates.clear()
            await later.agent.load_session(cwd=str(project), session_id=session, mcp_servers=[])
            assert (later.text("user_message_chunk"), later.text()) == ("Go", editor.text())
            assert (later.of("tool_call"), later.results()) == (calls, editor.results())
        assert await later.say(session, "More") == "end_turn"
    assert "Go" in server.user_text()


async def test_modes_and_permission_requests(launch, server, project):
    server.script([call("write", path=name, content="x\n") for name in ("yes", "no")], "Done.")
    server.script([call("bash", command="echo x >> twice")] * 2, "Done.")
    async with launch() as editor:
        opened = await editor.agent.new_session(cwd=str(project), mcp_servers=[])
        assert (opened.modes.current_mode_id, len(opened.modes.available_modes)) == ("workspace", 4)
        await editor.agent.set_session_mode(session_id=opened.session_id, mode_id="ask")
        editor.answers = ["allow_once", "reject_once", "allow_always"]
        await editor.say(opened.session_id, "Write")
        assert [item.tool_call_id for item in editor.questions] == [item.tool_call_id for item in editor.results()]
        assert editor.questions[0].content[0].new_text == "x\n"
        await editor.say(opened.session_id, "Run")
    assert "```bash\necho x >> twice" in editor.questions[2].content[0].content.text
    assert {file.name: file.read_text() for file in project.iterdir()} == {"yes": "x\n", "twice": "x\nx\n"}


@pytest.mark.parametrize("answer", ["allow_once", "reject_always"])
async def test_questions_of_trust_wait_for_the_first_prompt(answer, launch, server, project, pi):
    put(project, {"skills/words.py": WORD_COUNT, "pi-agent.toml": 'permissions = "read-only"\n'})
    server.script("Done.")
    async with launch() as editor:
        await editor.new(project)  # never prompted, so it is still waiting when the editor leaves
        session = await editor.new(project)
        assert not editor.questions
        editor.answers = [answer, answer]
        assert await editor.say(session, "Go") == "end_turn"
    trusted = answer == "allow_once"
    assert [item.title for item in editor.of("tool_call")] == [item.title for item in editor.questions]
    assert "def word_count" in editor.questions[1].content[0].content.text
    assert ("word_count" in server.tool_names()) == trusted
    assert [update.current_mode_id for update in editor.of("current_mode_update")] == ["read-only"] * trusted
    assert [row["id"] for row in json.loads(pi("sessions", "list", "--json").stdout)] == [session]


async def test_cancel_ends_a_reply_a_command_or_a_question(launch, server, project):
    server.script(Stall("A reply that never ends, " * 5), call("bash", command="echo begun; sleep 600"))
    server.script(call("bash", command="touch never", unsandboxed=True), "Still here.")
    async with launch() as editor:
        session = await editor.new(project)
        for under_way in (editor.text, lambda: len(editor.of("tool_call_update")) > 1, lambda: editor.questions):
            editor.updates.clear()
            running = asyncio.create_task(editor.say(session, "Go"))
            await editor.until(under_way)
            waiting = asyncio.create_task(editor.say(session, "Meanwhile"))
            await asyncio.sleep(0.05)
            await editor.agent.cancel(session_id=session)
            assert (await running, await waiting) == ("cancelled", "cancelled")
        assert [result.status for result in editor.results()] == ["failed"]
        assert (await editor.say(session, "Go"), editor.text()) == ("end_turn", "Still here.")
    assert server.results(2)[0].text.startswith("begun\n[The user interrupted")
    assert not (project / "never").exists()


async def test_prompts_carry_images_resources_and_commands(launch, server, project):
    put(project, {"prompts/review.md": "Review $ARGUMENTS closely."})
    PIL.Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "bmp")
    image = schema.ImageContentBlock(data=base64.b64encode(picture.getvalue()).decode(), mime_type="image/bmp")
    unsaved = schema.TextResourceContents(uri="file:///draft.py", text="unsaved = 1")
    link = schema.ResourceContentBlock(name="b.py", uri="file:///b.py")
    server.default = "Seen."
    async with launch() as editor:
        session = await editor.new(project)
        await editor.until(lambda: editor.updates)
        assert {item.name for item in editor.updates[0].available_commands} >= {"compact", "model", "review"}
        await editor.say(session, "Compare", link, schema.EmbeddedResourceContentBlock(resource=unsaved), image)
        assert "Compare\n[b.py](file:///b.py)" in server.user_text()
        assert "unsaved = 1" in server.user_text()
        assert '"image/png"' in json.dumps(server.requests[-1])
        await editor.say(session, "/model claude-haiku-4-5")
        assert editor.text() == "The model is anthropic/claude-haiku-4-5."
        await editor.say(session, "/review a.py")
        assert "Review a.py closely." in server.user_text()
        assert server.requests[-1]["model"] == "claude-haiku-4-5"
        assert await editor.say(session, "/compact") == "end_turn"


async def test_sessions_keep_their_own_folders_and_servers(launch, server, project, scratch):
    (other := scratch / "other").mkdir()
    script = str(Path(__file__).parents[2] / "support" / "mcp_server.py")
    variables = [{"name": "MINE", "value": "${kept}"}]
    passed = schema.McpServerStdio(name="ide", command=sys.executable, args=["-P", script], env=variables)
    server.script(call("mcp__ide__inspect"), Stall(), call("bash", command="pwd"), "Here.")
    async with launch() as editor:
        first, second = await editor.new(project, [passed]), await editor.new(other)
        stalled = asyncio.create_task(editor.say(first, "Inspect"))
        await editor.until(lambda: len(server.requests) == 2)
        facts = json.loads(server.results()[0].text)
        assert (facts["cwd"], facts["env"]["MINE"]) == (str(project), "${kept}")
        assert "ANTHROPIC_API_KEY" not in facts["env"]
        assert await editor.say(second, "Where?") == "end_turn"
        assert server.results()[0].text.strip() == str(other)
        assert "mcp__ide__inspect" not in server.tool_names()
        await editor.agent.close_session(session_id=first)
        assert await stalled == "cancelled"


async def test_each_ending_has_its_stop_reason(launch, server, project):
    server.script(Reply("Half", stop="max_tokens"), Reply("No", stop="refusal"), StreamError(), call("read", path="x"))
    notices = schema.ClientCapabilities(session=schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities()))
    async with launch("--max-turns", "1", capabilities=notices) as editor:
        session, editor.answers = await editor.new(project), ["reject_once"]
        assert [await editor.say(session, "Go") for _ in range(3)] == ["max_tokens", "refusal", "max_turn_requests"]
    assert "Retry 1" in editor.of("notice")[0].title


async def test_errors_name_their_cause_and_end_nothing(launch, server, project, scratch, paths):
    server.script(HttpError(400, "invalid_request_error", "No credit left."), "Fine.")
    async with launch() as editor:
        session, agent = await editor.new(project), editor.agent
        failures = {
            "absolute path": editor.new("project"),
            "missing": editor.new(scratch / "missing"),
            "No session has the id": agent.load_session(cwd=str(project), session_id="nope", mcp_servers=[]),
            "is not open": editor.say("nope", "Go"),
            "Did you mean 'full'": agent.set_session_mode(session_id=session, mode_id="ful"),
            "empty": editor.say(session),
            "no command /nope": editor.say(session, "/nope"),
            "base64": editor.say(session, schema.ImageContentBlock(data="a", mime_type="image/png")),
            "not a PNG": editor.say(session, schema.ImageContentBlock(data="aaaa", mime_type="image/png")),
            "No credit left": editor.say(session, "Go"),
        }
        codes = {}
        for cause, request in failures.items():
            with pytest.raises(RequestError, match=cause) as refusal:
                await request
            codes[cause] = refusal.value.code
        assert codes["empty"] == codes["base64"] == codes["not a PNG"] == -32602
        assert codes["No credit left"] == -32603
        assert await editor.say(session, "Go") == "end_turn"
        (paths.home / "config.toml").write_text('model = "nowhere/x"')
        with pytest.raises(RequestError, match="no provider 'nowhere'"):
            await editor.new(project)


def test_only_protocol_reaches_stdout(pi, server, project, scratch):
    plugin = {"noisy.py": "print('Noise')", "noisy-1.dist-info/entry_points.txt": "[pi_agent]\nnoisy = noisy"}
    put(scratch / "site", plugin | {"noisy-1.dist-info/METADATA": "Name: noisy\nVersion: 1"})
    process = pi.start("acp", stdin=subprocess.PIPE, env={"PYTHONPATH": scratch / "site"})

    def request(method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin)
        process.stdin.flush()
        return next(message for message in map(json.loads, process.stdout) if message.get("id") == 1)["result"]

    server.script("Done.")
    print("not JSON", file=process.stdin)
    session = request("session/new", cwd=str(project), mcpServers=[])["sessionId"]
    prompt = [{"type": "text", "text": "Half an emoji: \ud83d"}]
    assert request("session/prompt", sessionId=session, prompt=prompt) == {"stopReason": "end_turn"}
    process.terminate()
    assert process.communicate(timeout=60) == ("", "Noise\n")


def test_it_explains_itself_when_run_by_hand(pi):
    done = pi("acp")
    assert (done.returncode, done.stdout) == (2, "")
    assert "editor" in done.stderr


async def test_what_skills_show_reaches_the_editor_and_a_new_session_is_found_again(launch, server, project, paths):
    body = "context.show('Hello'), context.show('1', 'p'), context.show('2', 'p'), context.new_session('Carry on.')"
    put(paths.home, {"skills/p.py": skill(body, parameters="context: Context")})
    server.script(call("probe"), "Handing over.", "Carried on.", "Still here.")
    async with launch() as editor:
        session = await editor.new(project)
        await editor.say(session, "Go")
        await editor.until(lambda: "Carried on." in editor.text())
        assert "Hello" in editor.text() and "Message from the skill p" in editor.text()
        panel = [update for update in editor.updates if getattr(update, "tool_call_id", "") == "panel-p-p"]
        assert [update.content[0].content.text for update in panel[:2]] == ["1", "2"]
    async with launch() as editor:
        await editor.agent.load_session(cwd=str(project), session_id=session, mcp_servers=[])
        await editor.say(session, "More")
    assert "Carry on." in server.user_text() and "Go" not in server.user_text()


async def test_a_narrowed_mode_outlasts_a_restart(launch, server, project):
    server.script("One.", call("write", path="a", content=""), "Two.")
    async with launch("--permissions", "workspace") as editor:
        session = await editor.new(project)
        await editor.agent.set_session_mode(session_id=session, mode_id="read-only")
        await editor.say(session, "Go")
    async with launch("--permissions", "workspace") as editor:
        loaded = await editor.agent.load_session(cwd=str(project), session_id=session, mcp_servers=[])
        await editor.say(session, "Write")
    assert loaded.modes.current_mode_id == "read-only" and not (project / "a").exists()
