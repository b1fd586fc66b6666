"""Attempts as branches of a session: the shared prefix, picking, the budget, cancels, and isolated sub-agents."""

import asyncio
import re
import subprocess

import pytest

from pi_agent import AgentError, Context, call, tool
from pi_agent.core.messages import User
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.session.outline import outline
from pi_agent.session.session import Session
from tests import support
from tests.engine.attempts.helpers import make_repository, play, results_of
from tests.support.agents import open_bench
from tests.support.processes import is_running
from tests.support.skills import put

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def repository(project):
    make_repository(project)


def bash(command):
    return support.call("bash", command=command)


@pytest.mark.parametrize("way", ["attempt", "sub-agent"])
async def test_a_skill_starts_no_second_run_in_a_copy(paths, way):
    @tool(read_only=True)
    def nudge(context: Context) -> None:
        """Send a message, and ask for work that waits for an idle session."""
        context.send("Hurry up.")
        context.send("And then this.", "after")
        context.compact()

    @tool
    def explore(context: Context) -> str:
        """Try something."""
        return context.run_agent("Change it.", isolated=True)

    in_the_copy = [call("nudge"), call("bash", command="true"), "Changed."]
    steps = in_the_copy if way == "attempt" else [call("explore"), *in_the_copy, "Fine."]
    async with open_bench(paths, *steps, tools=[nudge, explore]) as bench:
        if way == "attempt":
            [attempt] = await bench.agent.try_several("Change it.", 1)
            assert attempt.text == "Changed."
        else:
            assert (await bench.agent.prompt("Go.")).text == "Fine."
        assert len(bench.model.requests) == len(steps)
        assert "Hurry up." in bench.told(steps.index("Changed.") - 1)


async def test_all_attempts_extend_the_conversation_and_so_does_the_next_prompt(project, server):
    server.script("Hello.")
    async with InterfaceAgent.open(cwd=project) as agent:
        await agent.prompt("Hi.")
        here = agent.session.head
        play(server, *([bash(f"echo {number} > app.py"), "Done."] for number in range(3)))
        attempts = await agent.try_several("Change it.", 3)
        assert agent.session.head == here
        earlier, *requests = server.requests
        firsts = [body for body in requests if "tool_result" not in str(body["messages"])]
        assert firsts == [firsts[0]] * 3
        assert support.extends(earlier, firsts[0])
        assert all(support.extends(firsts[0], body) for body in requests)
        assert all(usage["cache_read_input_tokens"] for usage in server.usages[1:])
        assert str(requests).count("Be brief.") == len(requests)
        await agent.branch(attempts[1].entry, restore_files=True)
        server.script("Welcome.")
        assert (await agent.prompt("Thanks.")).text == "Welcome."
        assert support.extends(firsts[0], server.requests[-1])
        stored = Session.read(agent.session.path)
    assert sorted(stored.labels.values()) == ["attempt-1", "attempt-2", "attempt-3"]
    assert stored.usage.output == sum(usage["output_tokens"] for usage in server.usages)


async def test_picking_keeps_the_users_edits_and_can_be_undone(project, server):
    def edit_meanwhile(_):
        put(project, {"other.py": "the user's\n", "notes.txt": "the user's\n"})
        return "Done."

    server.script("Hello.")
    async with InterfaceAgent.open(cwd=project) as agent:
        await agent.prompt("Hi.")
        put(project, {"app.py": "edited before\n"})
        play(server, [bash("echo mine | tee -a app.py other.py new.py; rm draft.txt"), edit_meanwhile])
        [attempt] = await agent.try_several("Change it.", 1)
        moved = await agent.branch(attempt.entry, restore_files=True)
        assert (project / "app.py").read_text() == "edited before\nmine\n"
        assert (project / "other.py").read_text() == (project / "notes.txt").read_text() == "the user's\n"
        assert not (project / "draft.txt").exists()
        assert "other.py (changed by someone else)" in moved.report
        prompt = [entry for entry in agent.session.path_to(agent.session.head) if isinstance(entry, User)][-1]
        await agent.branch(prompt.id, restore_files=True)
        assert agent.session.checkpoints[attempt.entry] == attempt.tree
    assert (project / "app.py").read_text() == "edited before\n"
    assert (project / "other.py").read_text() == "the user's\n"
    assert (project / "draft.txt").exists()
    assert not (project / "new.py").exists()


async def test_taking_all_files_keeps_the_users_edits_unless_they_are_named(project, server):
    play(server, [bash("echo new | tee app.py other.py"), "Done."])
    async with InterfaceAgent.open(cwd=project) as agent:
        [attempt] = await agent.try_several("Change it.", 1)
        put(project, {"other.py": "the user's\n", "notes.txt": "the user's\n"})
        files = {item.row.label: item.files for item in outline(agent.session, agent.checkpoints)}
        assert files[attempt.label] == ["app.py", "other.py"]  # also with no check
        took = await agent.take(attempt.label)
        assert [change.name for change in took.taken] == ["app.py"]
        assert (project / "other.py").read_text() == (project / "notes.txt").read_text() == "the user's\n"
        await agent.take(attempt.label, "other.py")
        assert (project / "other.py").read_text() == "new\n"


async def test_folders_that_change_places_are_part_of_the_result(project, server):
    put(project, {"a/deep/file": "a\n", "b/deep/file": "b\n"})
    play(server, [bash("mv a c; mv b a; mv c b; chmod +x app.py"), "Done."])
    async with InterfaceAgent.open(cwd=project) as agent:
        [attempt] = await agent.try_several("Swap them.", 1, check="touch coverage.xml")
    assert [file.path for file in attempt.changes] == ["a/deep/file", "app.py", "b/deep/file"]


async def test_the_attempts_have_one_budget(project, server):
    server.default = lambda _: bash("echo more >> app.py")
    async with InterfaceAgent.open(cwd=project, max_turns=5) as agent:
        attempts = await agent.try_several("Never stop.", 3, check="true")
    assert len(server.requests) == 5
    assert [(attempt.state, attempt.passed) for attempt in attempts] == [("limit", None)] * 3
    assert sum(file.added for attempt in attempts for file in attempt.changes) == 5


async def test_a_cancel_keeps_what_was_done_and_leaves_nothing(project, paths, server):
    play(server, [bash("echo 1 > app.py"), "Quick."], [bash("echo 2 > app.py"), bash("sleep 987.1")])
    seen = []

    async def cancel_when_one_is_done(attempts):
        seen.extend(attempts)
        while not (any(item.ended for item in attempts) and any("sleep" in item.doing for item in attempts)):
            await asyncio.sleep(0.02)
        agent.cancel()
        await asyncio.sleep(60)

    async with InterfaceAgent.open(cwd=project) as agent:
        with pytest.raises(AgentError, match="Interrupted"):
            await agent.try_several("Go.", 2, watch=cancel_when_one_is_done)
        assert not list(paths.attempts.iterdir())
        assert not is_running("sleep 987.1")
        for attempt in seen:
            await agent.branch(attempt.label, restore_files=True)
            assert (project / "app.py").read_text() == {"finished": "1\n", "interrupted": "2\n"}[attempt.state]


async def test_skills_guard_an_attempt_and_work_in_its_copy(project, paths, server):
    skill = '''from pi_agent import Context, hookimpl, tool
@tool
def stamp(context: Context) -> str:
    """Stamp the project."""
    (context.project / "stamp.txt").write_text("stamped")
    return str(context.project)
@hookimpl
def before_tool_call(name):
    return "No shell today." if name == "bash" else None
'''
    put(project, {"skills/stamping.py": skill})

    @tool
    def deploy() -> str:
        """Runs in the agent's own process."""
        raise AssertionError

    play(server, [bash("touch bad"), support.call("stamp"), support.call("deploy"), "Done."])
    async with InterfaceAgent.open(cwd=project, trust=True, tools=[deploy]) as agent:
        [attempt] = await agent.try_several("Go.", 1)
    assert [file.path for file in attempt.changes] == ["stamp.txt"]
    assert not (project / "stamp.txt").exists()
    assert "No shell today." in results_of(server)
    assert "runs outside the sandbox, is refused" in results_of(server)
    assert all(support.extends(server.requests[0], body) for body in server.requests)


@pytest.mark.parametrize(
    ("options", "count", "problem"),
    [({"store": False}, 2, "--no-session"), ({"permissions": "read-only"}, 2, "read-only"), ({}, 17, "from 1 to 16")],
)
async def test_what_cannot_work_is_refused_before_any_request(project, server, options, count, problem):
    async with InterfaceAgent.open(cwd=project, **options) as agent:
        with pytest.raises(AgentError, match=problem):
            await agent.try_several("Go.", count)
    assert not server.requests


async def test_the_home_folder_is_not_copied(home, paths, server):
    async with InterfaceAgent.open(cwd=home) as agent:
        with pytest.raises(AgentError, match="holds all of your home"):
            await agent.try_several("Go.", 2)
    assert not list(paths.attempts.iterdir())


@pytest.mark.parametrize("fork", [False, True])
async def test_an_isolated_sub_agent_reports_its_diff(project, paths, fork):
    @tool
    def explore(context: Context) -> str:
        """Try something."""
        return context.run_agent("Change it.", isolated=True, fork=fork)

    steps = [call("explore"), call("bash", command=f"echo 'VALUE = 1' > {project}/app.py"), "Changed.", "Fine."]
    async with open_bench(paths, *steps, tools=[explore]) as bench:
        assert (await bench.agent.prompt("Go.")).text == "Fine."
        [report] = bench.results()
        assert report.startswith("Changed.")
        assert "-VALUE = 0\n+VALUE = 1" in report
        assert f"Working directory: {project}" in bench.model.requests[1].system
        assert (project / "app.py").read_text() == "VALUE = 0\n"
        assert not list(paths.attempts.iterdir())
        subprocess.run(re.search("git apply .*", report)[0] + " --check", shell=True, cwd=project, check=True)
        await bench.agent.take(re.search(r"/take (\w+)", report)[1], "app.py")
    assert (project / "app.py").read_text() == "VALUE = 1\n"
