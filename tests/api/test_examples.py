"""The examples that change the agent's behaviour, from the guide, the docs and the bundled skills."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from pi_agent import call, events
from pi_agent.config.paths import GUIDE
from tests import support
from tests.support.agents import open_bench
from tests.support.skills import examples_in, put

pytestmark = pytest.mark.anyio

EXAMPLES = examples_in(GUIDE) | examples_in(Path(__file__).parents[2] / "docs/skill-examples.md")


@pytest.fixture
def install(paths, monkeypatch):
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    return lambda name: put(paths.home, {f"skills/{name}.py": EXAMPLES[f"skills/{name}.py"]})


@pytest.fixture
def git(project):
    def git(*words):
        return subprocess.run(["git", *words], cwd=project, check=True, capture_output=True, text=True).stdout

    git("init", "-q"), git("config", "user.name", "Test"), git("config", "user.email", "test@example.com")
    return git


async def test_never_finish_while_the_tests_fail(paths, project, install):
    install("tests_must_pass")
    put(project, {"test_a.py": "def test_a():\n    assert 1 == 2"})
    async with open_bench(paths, "Done?", call("write", path="test_a.py", content="def test_a(): pass"), "Done.") as it:
        assert (await it.agent.prompt("go")).text == "Done."
    assert "assert 1 == 2" in it.told(1)


async def test_a_reminder(paths, install):
    install("remind")
    async with open_bench(paths, call("remind", seconds=0.5, text="tea"), "I will.", "Tea!") as it:
        await it.agent.prompt("go")
        await it.until(lambda: it.of(events.Done)[-1].text == "Tea!")
    assert "Remind the user now: tea" in it.told()


async def test_open_tasks_in_the_status_line(paths, install):
    install("open_tasks")
    async with open_bench(paths, call("write", path="TODO.md", content="- [ ] a\n- [x] b\n"), "Done.") as it:
        await it.agent.prompt("go")
        await it.agent.wait_until_idle()
        assert (await it.agent.prompt("/tasks")).text == "- [ ] a"
        assert [event.text for event in it.of(events.SkillStatus)] == ["0 open", "1 open"]


async def test_ask_before_a_risky_command(paths, project, install):
    async def ask(question):
        return "Yes" if question.detail == "rm -r a" else None

    install("careful")
    put(project, {"a/x": "", "b/x": ""})
    async with open_bench(paths, [call("bash", command=f"rm -r {name}") for name in "ab"], "Done.", ask=ask) as it:
        await it.agent.prompt("go")
    assert os.listdir(project) == ["b"]


async def test_format_after_any_change(paths, project, install, git):
    put(project, {"old.py": "x=0"})
    install("formatter")
    async with open_bench(
        paths, [call("write", path="a.py", content="x=1"), call("bash", command="echo y=2 > b.py")], "Done."
    ) as it:
        await it.agent.prompt("go")
    assert [(project / name).read_text() for name in ("a.py", "b.py", "old.py")] == ["x = 1\n", "y = 2\n", "x=0"]
    assert "a.py" not in it.results()[1]


async def test_watch_a_log(paths, project, install):
    put(project, {"server.log": "ERROR old\n"})
    install("watch_log")
    async with open_bench(paths, "I see it.") as it:
        with (project / "server.log").open("a") as log:
            log.write("fine\nERROR new\n")
        await it.until(lambda: it.of(events.Done))
    assert "ERROR new" in it.told() and "old" not in it.told()


async def test_commit_on_leaving(paths, install, git):
    install("commit_on_leaving")
    async with open_bench(paths, call("write", path="a", content=""), "Done.") as it:
        await it.agent.prompt("Add a's file")
    assert (git("log", "--format=%s"), git("status", "--short")) == ("Add a's file\n", "")


async def test_presets(paths, server, install):
    install("presets")
    server.default = "Done."
    async with open_bench(paths, model=None) as it:
        await it.agent.prompt("/preset review"), await it.agent.prompt("one")
    async with open_bench(paths, model=None, session=it.agent.session.id) as it:
        assert it.agent.permissions == "read-only"
        await it.agent.prompt("/preset build"), await it.agent.prompt("two")
    assert [request["model"] for request in server.requests] == ["claude-sonnet-5-5", "claude-opus-5-5"]
    assert (server.tool_names(0), len(server.tool_names(1))) == (["read", "bash"], 5)
    assert support.extends(*[{**request, "model": "", "output_config": None} for request in server.requests])


def test_the_bundled_goal_todo_and_aside(pi, server, project):
    for name in ("goal", "todo", "aside"):
        pi("skills", "add", name)
    tasks = support.call("todo", tasks=[{"text": "Make a"}, {"text": "Look", "status": "done"}])
    server.script(tasks, "Done?", support.call("write", path="a", content=""), "Done.", "Because.", "More.")
    heard = [json.loads(line) for line in pi("--mode", "json", "/goal test -e a").stdout.splitlines()]
    assert heard[-1]["text"] == "Done." and "still fails" in server.user_text(2)
    statuses = [event["text"] for event in heard if event["type"] == "skill_status"]
    assert statuses == ["goal: test -e a", "todo 1/2", ""]
    assert pi("-c", "-p", "/aside Why?").stdout == "Because.\n"
    pi("-c", "-p", "more")
    assert "Why?" not in server.user_text() and support.extends(server.requests[3], server.requests[4])
    assert all(map(support.extends, server.requests[:4], [*server.requests[1:4], server.requests[5]]))
