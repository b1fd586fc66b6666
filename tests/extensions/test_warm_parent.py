"""Workers are forks of one warm parent, and are still as separate as new processes would be."""

import json
import os
import signal
import time
from pathlib import Path
from types import ModuleType

import pytest
from pydantic import Field

from pi_agent import call as scripted_call
from pi_agent.api.functions import Function
from pi_agent.core.messages import text_of
from pi_agent.extensions.workers.shortcuts import find_shortcut
from tests.support import call
from tests.support.agents import open_bench
from tests.support.skills import put, skill
from tests.support.skips import linux_only
from tests.support.wheels import index_of

pytestmark = [pytest.mark.anyio, linux_only("They read /proc.")]

SLEEPER = "__import__('subprocess').Popen(['sleep', '600'], start_new_session=True).pid"


def evaluator(name, header=""):
    return header + skill("return eval(code)", name, "code: str", "timeout=1")


async def ask(bench, tool, code):
    result = await bench.agent.call_tool(tool, code=code)
    return text_of(result.content)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def test_forks_share_a_parent_and_nothing_of_each_others(paths, monkeypatch):
    monkeypatch.setenv("FAVOURITE_COLOUR", "green")
    header = "# /// script\n# [tool.pi-agent]\n# env = ['FAVOURITE_COLOUR']\n# ///\n"
    put(paths.home, {"skills/a.py": evaluator("a", header), "skills/b.py": evaluator("b")})
    async with open_bench(paths) as it:
        assert await ask(it, "a", "os.environ['FAVOURITE_COLOUR']") == "green"
        await ask(it, "a", "setattr(os, 'mark', 1)")
        traces = "['FAVOURITE_COLOUR' in os.environ, hasattr(os, 'mark'), 'a' in os.sys.modules]"
        assert await ask(it, "b", traces) == "[false,false,false]"
        assert await ask(it, "a", "os.getppid()") == await ask(it, "b", "os.getppid()")
        pid = await ask(it, "b", "os.getpid()")
        assert len(os.listdir(f"/proc/{pid}/fd")) == 4  # the standard three, and its own channel
        assert await ask(it, "b", "os.system('exit 3') >> 8") == "3"


async def test_a_dependency_wins_over_a_module_that_the_parent_has_imported(paths, scratch, monkeypatch):
    import typing_extensions

    source = Path(typing_extensions.__file__).read_text() + "\nOWN_COPY = True\n"
    for name, value in index_of(scratch, {("typing_extensions", "4.99"): source}).items():
        monkeypatch.setenv(name, value)
    header = "# /// script\n# dependencies = ['typing-extensions==4.99']\n# ///\n"
    put(paths.home, {"skills/a.py": evaluator("a", header), "skills/b.py": evaluator("b")})
    async with open_bench(paths) as it:
        code = "hasattr(__import__('typing_extensions'), 'OWN_COPY')"
        assert [await ask(it, name, code) for name in "bab"] == ["false", "true", "false"]


async def test_a_fork_is_under_the_mode_and_the_rules_that_hold_now(paths, home):
    put(paths.home, {f"skills/{name}.py": evaluator(name) for name in "ab"})
    write = "open('made', 'w').write('x')"
    async with open_bench(paths) as it:
        assert await ask(it, "a", write) == "1"
        put(home, {".ssh/id_rsa": "newer than the parent"})
        assert "Error" in await ask(it, "b", f"open({str(home / '.ssh/id_rsa')!r}).read()")
        await it.agent.set_permissions("read-only")
        assert "Error" in await ask(it, "a", write)
        await it.agent.set_permissions("workspace")
        assert await ask(it, "a", write) == "1"


async def test_a_hang_ends_what_the_worker_started_and_spares_the_other_forks(paths):
    put(paths.home, {f"skills/{name}.py": evaluator(name) for name in "ab"})
    async with open_bench(paths) as it:
        other = await ask(it, "b", "os.getpid()")
        child = await ask(it, "a", SLEEPER)
        assert is_running(child)
        assert "took over 1 s" in await ask(it, "a", "10**10**10")
        await it.until(lambda: not is_running(child))
        assert await ask(it, "b", "os.getpid()") == other


async def test_the_death_of_the_parent_ends_its_forks_and_the_next_call_works(paths):
    put(paths.home, {"skills/a.py": evaluator("a")})
    async with open_bench(paths) as it:
        parent, *others = json.loads(await ask(it, "a", f"[os.getppid(), os.getpid(), {SLEEPER}]"))
        (worker,) = it.agent._live.checkout.skills.workers._started
        os.kill(parent, signal.SIGKILL)
        await it.until(lambda: not any(map(is_running, others)))
        await it.until(lambda: not worker.alive)  # a call that comes sooner is rightly told of the death
        assert int(await ask(it, "a", "os.getppid()")) != parent


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_agent(pi, server, paths, project, killed):
    put(paths.home, {"skills/a.py": evaluator("a")})
    note = f"open('pids', 'w').write(str([os.getppid(), os.getpid(), {SLEEPER}]))"
    wait = call("bash", command="touch waiting; while [ ! -e go ]; do sleep 0.01; done")
    server.script(call("a", code=note), wait, "Done.")
    agent = pi.start("-p", "go")
    until((project / "waiting").exists)
    pids = json.loads((project / "pids").read_text())
    assert all(map(is_running, pids))
    if killed:
        agent.kill()
    else:
        (project / "go").touch()
    until(lambda: not any(map(is_running, pids)))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_with_no_skills_the_parent_starts_only_once_a_file_is_written(paths):
    steps = [scripted_call("read", path="a.txt"), "Done.", scripted_call("write", path="a.txt", content="a"), "Done."]
    async with open_bench(paths, *steps) as it:
        await it.agent.prompt("go")
        assert not it.agent._live.checkout.sandboxes._supervisors
        await it.agent.prompt("write")
        await it.until(lambda: it.agent._live.checkout.sandboxes._supervisors)


async def test_a_remembered_skill_needs_pydantic_only_for_arguments_that_must_be_converted(paths):
    source = skill("return repr([size, unit, 'pydantic' in os.sys.modules])", parameters="size: int, unit: str = 'm'")
    put(paths.home, {"skills/a.py": source.replace("'m'):", "'m') -> str:")})
    async with open_bench(paths):
        pass
    async with open_bench(paths) as it:
        results = [text_of((await it.agent.call_tool("probe", size=size)).content) for size in (1, "2", "x")]
    assert results[:2] == ["[1, 'm', False]", "[2, 'm', True]"]
    assert "Invalid arguments" in results[2]


def shortcut_of(target):
    module = ModuleType("skill")
    module.target = target
    return find_shortcut(Function(target), module)


def by_pydantic(target):
    """The function as it is with the way around pydantic closed."""
    function = Function(target)
    function.plain_types = None
    return function


def test_a_shortcut_takes_only_what_pydantic_would_leave_as_it_is():
    def plain(text: str, count: int | None = None, ratio: float = 0.5, loud: bool = False): ...
    def constrained(count: int = Field(1, ge=1)): ...
    def nested(counts: list[int]): ...

    values = ["1", 1, 1.0, True, None, [1], {}]
    cases = [{"text": "a", name: value} for name in ("text", "count", "ratio", "loud", "other") for value in values]
    fitting = [arguments for arguments in [{}, *cases] if shortcut_of(plain).fits(arguments)]
    assert len(fitting) == 5
    for arguments in fitting:
        bound = by_pydantic(plain).bind(arguments)
        assert repr({name: bound[name] for name in arguments}) == repr(arguments)
        assert repr(Function(plain).bind(arguments)) == repr(bound)
        assert Function(plain).validate(arguments) == by_pydantic(plain).validate(arguments)
    assert shortcut_of(constrained) is shortcut_of(nested) is None


def test_a_plain_tools_schema_is_the_one_that_pydantic_makes():
    def bare(): ...

    def many(title: str, size: None | int, *, ratio: float = 1, mark: str | float | None = None):  # noqa: RUF036
        """Does much.

        Args:
            title: What it is called.
            ratio: How much.
        """

    def spread(*words: str): ...

    for target in (bare, many):
        assert Function(target).plain_types is not None
        assert repr(Function(target).spec) == repr(by_pydantic(target).spec)
    assert shortcut_of(spread) is None


async def test_a_guard_is_asked_only_in_its_turn(paths):
    bodies = {
        "a": "return arguments['command'] == 'echo both' and 'First.'",
        "b": "return arguments['command'] == 'echo old' and {'command': 'echo new'}",
        "c": "return arguments['command'] in ('echo both', 'echo old') and 'Second.'",
        "d": "return arguments['command'] in ('echo both', 'echo fail') and 1 / 0",
        "e": "open('log', 'a').write(arguments['command'])",
    }
    skills = {name: f"@hookimpl\ndef before_tool_call(arguments):\n    {body}" for name, body in bodies.items()}
    async with open_bench(paths, skills=skills) as it:
        calls = [await it.agent.call_tool("bash", command=f"echo {word}") for word in ("both", "old", "fail")]
        errors = {row["name"]: row["errors"] for row in await it.agent._live.checkout.skill_manager().rows()}
    assert errors["d"] == 1  # it never saw the call that was blocked before it
    both, old, fail = (text_of(result.content) for result in calls)
    assert both == "Blocked by user:a: First."
    assert old.startswith("new")
    assert "Blocked by user:d" in fail and "ZeroDivisionError" in fail
    assert (paths.project / "log").read_text() == "echo new"
