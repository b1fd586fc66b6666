"""Every command of `acpx`, a real client, against a scripted model. All that it is sent must fit the schema."""

import json
import shutil
import subprocess
import time

import pytest

from pi_agent.sandbox.backends import find_backend
from tests.support import Stall, call
from tests.support.command import EXECUTABLE
from tests.support.editor import NODE_MODULES, SCHEMA, faults_in, faults_in_exchange
from tests.support.skills import put

ACPX = NODE_MODULES / ".bin" / "acpx"
SONNET = "anthropic/claude-sonnet-4-6"
FLOW = """import { acp, defineFlow } from "acpx/flows";
export default defineFlow({ name: "one", startAt: "ask", nodes: { ask: acp({ prompt: () => "Flow" }) }, edges: [] });
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_backend(), reason="This system has no sandbox."),
    pytest.mark.skipif(
        not (shutil.which("node") and ACPX.exists() and SCHEMA.exists()),
        reason="Needs Node, and `make .venv/installed-npm`.",
    ),
]


@pytest.fixture
def acpx(env, home, project, scratch):
    """Runs acpx and returns what it printed. Each agent that it starts leaves a copy of both of its streams."""
    (wire := scratch / "wire").mkdir()
    put(scratch, {"agent.sh": f'tee "{wire}/$$.in" | "{EXECUTABLE}" acp | tee "{wire}/$$.out"'})
    agents = {"ours": {"argv": ["sh", str(scratch / "agent.sh")]}}
    put(home, {".acpx/config.json": json.dumps({"defaultAgent": "ours", "agents": agents, "ttl": 30})})

    def acpx(*arguments, status=0):
        options = {"cwd": project, "env": env, "stdin": subprocess.DEVNULL, "timeout": 180}
        done = subprocess.run([ACPX, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield acpx
    subprocess.run([ACPX, "sessions", "close"], cwd=project, env=env, capture_output=True)  # ends its daemon
    answers = list(wire.glob("*.out"))
    assert answers
    for file in answers:
        asked = [(False, json.loads(line)) for line in file.with_suffix(".in").read_text().splitlines()]
        sent = [(True, json.loads(line)) for line in file.read_text().splitlines()]
        assert faults_in_exchange(asked + sent) == []


def test_the_schema_refuses_a_bad_message():
    update = {"sessionUpdate": "plan", "entries": [{"content": "A", "priority": "medium", "status": "pending"}]}
    message = {"params": {"sessionId": "a", "update": update}}
    assert not faults_in(message, "session/update")
    update["entries"][0]["status"] = "open"
    assert faults_in(message, "session/update")
    assert faults_in({"result": {"sessions": [{"sessionId": "a"}]}}, "session/list")


def test_a_lasting_session(acpx, server, project):
    server.script(call("write", path="a", content="x"), "Written.", Stall("A reply that never ends, " * 5), "Again.")
    acpx("sessions", "new")
    acpx("set-mode", "ask")
    acpx("set", "model", SONNET)
    acpx("set", "effort", "low")
    assert "Written." in acpx("--approve-all", "prompt", "Write a file")
    assert (project / "a").read_text() == "x"
    assert (server.requests[0]["model"], server.requests[0]["output_config"]["effort"]) == ("claude-sonnet-4-6", "low")

    acpx("prompt", "--no-wait", "Stall")
    deadline = time.monotonic() + 120
    while len(server.requests) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert "cancel requested" in acpx("cancel")
    assert SONNET in acpx("status")
    [listed] = json.loads(acpx("--format", "json", "sessions", "list"))["sessions"]
    assert listed["title"] == "Write a file"
    assert listed["sessionId"] in acpx("sessions", "show")
    assert "Written." in acpx("sessions", "history")
    assert "Written." in acpx("sessions", "read")

    acpx("sessions", "close")
    acpx("sessions", "new", "--resume-session", listed["sessionId"])
    assert listed["sessionId"] in acpx("sessions", "ensure")
    assert "Again." in acpx("prompt", "More")
    assert "Write a file" in server.user_text()


def test_a_session_is_watched_exported_and_imported(acpx, server, env, project, scratch):
    server.script("First answer.", "Second answer.")
    acpx("sessions", "new")
    acpx("prompt", "First prompt")
    watch = [ACPX, "--format", "json", "sessions", "watch"]
    with subprocess.Popen(watch, cwd=project, env=env, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert any("agent_message_chunk" in line for line in watcher.stdout)
        finally:
            watcher.kill()
    acpx("sessions", "close")
    acpx("sessions", "export", "--output", scratch / "archive.json")
    assert "Pruned 1" in acpx("sessions", "prune")
    acpx("sessions", "import", scratch / "archive.json")
    assert "Second answer." in acpx("prompt", "Second prompt")
    assert "First prompt" in server.user_text()


def test_single_runs(acpx, server, env, scratch):
    server.default = "An answer."
    assert "An answer." in acpx("--model", SONNET, "exec", "--config-option", "effort=max", "Once")
    assert (server.requests[0]["model"], server.requests[0]["output_config"]["effort"]) == ("claude-sonnet-4-6", "max")
    assert "An answer." in acpx("compare", "ours", "ours", "Twice")
    put(scratch, {"one.flow.ts": FLOW})
    assert "An answer." in acpx("flow", "run", scratch / "one.flow.ts")
    assert "ours" in acpx("config", "show")
    acpx("config", "init")
    del env["ANTHROPIC_API_KEY"]
    assert "-32000" in acpx("--format", "json", "exec", "No key", status=1)
