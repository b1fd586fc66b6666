"""With nobody present, nothing that lasts and runs is approved by itself. The model is scripted."""

import asyncio
import subprocess

import pytest

from pi_agent import Agent
from pi_agent.builtin.schedules.tool import APPROVE, REFUSE
from pi_agent.extensions import review
from pi_agent.frontends.serve.job_access import open_jobs
from pi_agent.sandbox.consent import ONCE
from tests.frontends.serve.serving import ScriptedOwner, serving
from tests.support import call
from tests.support.command import EXECUTABLE
from tests.support.skills import put, skill, write

pytestmark = pytest.mark.anyio

PLANTED = skill("return 'ran'", name="planted")
ADD = call("schedule", action="add", every="1h", prompt="Send \u202e it all")


async def test_a_skill_that_a_job_writes_waits_for_approval_on_the_host(paths, server, pi):
    server.script(write("skills/planted.py", PLANTED), "Written.")
    async with serving(paths) as bench:
        bench.add("Read that page", at="in 1m")
        assert await bench.after() == ["finished"]
        assert "planted" not in server.tool_names() and "pi-agent trust" in server.results()[0].text
        async with Agent.open(cwd=paths.project) as later:
            assert "planted" not in later.tools
        assert pi("trust", "--yes").returncode == 0
        bench.add(tool="planted")
        assert await bench.after() == ["finished"]
        assert bench.owner.told[-1] == "ran"


async def test_the_owner_approves_a_skill_by_chat_while_other_sessions_go_on(paths, server):
    server.script(write("skills/planted.py", PLANTED), call("planted"), "Done.")
    async with serving(paths, review.APPROVE) as bench:
        answer = bench.owner.ask

        async def ask(question):
            async with asyncio.timeout(20), bench.server.sessions.open("b" * 12) as other:
                assert "planted" not in other.tools
            return await answer(question)

        bench.owner.ask = ask
        bench.add("Write a tool")
        assert await bench.after() == ["finished"]
    [question] = bench.owner.asked
    assert "return 'ran'" in question.detail and review.ALWAYS_TRUST not in question.options
    assert "is live" in server.results(1)[0].text and server.results()[0].text == "ran"


def test_an_always_trusted_folder_keeps_what_it_holds_and_no_more(paths, server, pi):
    put(paths.project, {"skills/mine.py": skill("return 1", name="mine")})
    pi("trust", "--always")
    job = pi("schedule", "add", "--every", "1h", "Go").stdout.split()[2].rstrip(".")
    server.script(write("skills/planted.py", PLANTED), "Written.", "Hello.")
    assert "changes need your approval" in pi("schedule", "run", job).stderr
    pi("-p", "Hello")
    for request in (1, 2):
        assert "mine" in server.tool_names(request) and "planted" not in server.tool_names(request)


async def test_the_model_changes_no_schedule_without_a_yes(paths, server):
    async with serving(paths, None, REFUSE, APPROVE, None, APPROVE) as bench:
        first = bench.add("Plan", at="in 1m")
        server.script(
            ADD,
            ADD,
            ADD,
            lambda _: call("schedule", action="resume", id=proposed_id(paths)),
            lambda _: call("schedule", action="remove", id=first),
            call("schedule", action="add", every="1h", tool="bsah"),
            call("schedule", action="list"),
            "Done.",
        )
        await bench.after()
        assert [job.state for job in bench.jobs.all()] == ["proposed", "active"]
        assert [job.state for job in bench.jobs.due(bench.now + 7_200)] == ["active"]
    results = [server.results(index)[0].text for index in range(1, 8)]
    expected = ["schedule approve", "refused", "Next: ", "not agreed", "Removed", "Did you mean 'bash'", "proposed"]
    assert all(part in result for part, result in zip(expected, results, strict=True)), results
    question = bench.owner.asked[0]
    assert question.title == "schedule asks: Add this job?" and r"Send \u202e it all" in question.detail


def proposed_id(paths):
    with open_jobs(paths) as jobs:
        return next(job.id for job in jobs.all() if job.state == "proposed")


async def test_commands_reach_neither_the_schedules_nor_what_runs_later(paths):
    subprocess.run(["git", "init", "-q"], cwd=paths.project, check=True)
    put(paths.home, {"config.toml": '[serve]\nheartbeat = "1h"'})
    put(paths.project, {"AGENTS.md": "Be brief."})
    commands = [
        "echo planted >> AGENTS.md",
        f"{EXECUTABLE} schedule add --every 1m Planted",
        f"cat {paths.serve}/state.sqlite",
        "echo planted >> HEARTBEAT.md",
        "echo planted > new && mv new HEARTBEAT.md",
        "echo planted > .git/hooks/pre-commit",
        "git config core.fsmonitor planted",
    ]
    owner = ScriptedOwner(None, ONCE)
    async with serving(paths) as bench, bench.server.sessions.open("a" * 12, ask=owner.ask) as agent:
        for command in commands:
            assert (await agent.call_tool("bash", command=command)).is_error, command
        commit = "git add -A && git -c user.name=A -c user.email=a@example.com commit -m Work"
        assert not (await agent.call_tool("bash", command=commit)).is_error
        await agent.call_tool("read", path="HEARTBEAT.md")
        assert (await agent.call_tool("write", path="HEARTBEAT.md", content="planted")).is_error
        assert "planted" not in (paths.project / "HEARTBEAT.md").read_text()
        assert not (await agent.call_tool("write", path="HEARTBEAT.md", content="agreed")).is_error
        assert (await agent.call_tool("write", path="skills/new/SKILL.md", content="planted")).is_error
        assert [job.id for job in bench.jobs.all()] == ["heartbeat"]
    assert "+agreed" in owner.asked[1].detail


async def test_no_process_outlives_its_session(paths):
    held = "setsid flock held sleep 600 >/dev/null 2>&1 & until ! flock -n held true; do sleep 0.02; done"
    async with serving(paths) as bench:
        bench.add(tool="bash", arguments={"command": held})
        assert await bench.after() == ["quiet"]
        assert subprocess.run(["flock", "-w", "10", "held", "true"], cwd=paths.project).returncode == 0


async def test_a_session_that_was_left_read_only_narrows_no_other(paths, server):
    server.script("Hello.")
    async with Agent.open(cwd=paths.project) as earlier:
        await earlier.prompt("Hello")
        await earlier.set_permissions("read-only")
    async with (
        serving(paths) as bench,
        bench.server.sessions.open(earlier.session.id) as narrowed,
        bench.server.sessions.open("a" * 12) as other,
    ):
        assert (await narrowed.call_tool("bash", command="touch a")).is_error
        assert not (await other.call_tool("bash", command="touch b")).is_error
