"""What the model and the user are told about a skill that they have just written. The models are scripted."""

import json

import pytest

from pi_agent import call as step
from pi_agent.core.events import Status
from pi_agent.extensions.skills import backlog, vetting
from tests.support import call
from tests.support.agents import IMPORTS, open_bench
from tests.support.skills import put, skill, write

pytestmark = pytest.mark.anyio


def save(path, content):
    return step("write", path=path, content=content)


async def results_of(paths, *calls, **options):
    async with open_bench(paths, list(calls), "Done.", **options) as bench:
        await bench.agent.prompt("go")
    return bench.results()


async def test_the_report_gives_tools_commands_hooks_tests_and_a_restart(paths):
    source = IMPORTS + skill("return 1") + "@command\ndef hello(): ...\n@hookimpl\ndef on_end(): ...\n"
    tests = "import pytest\ndef test_a(): pass\ndef test_b(): pass\ndef test_c(): pytest.skip()"
    first, tested, empty, again = await results_of(
        paths, save("skills/p.py", source), *(save("skills/test_p.py", text) for text in (tests, "", tests))
    )
    assert first.endswith("Skill p is live. Tools: probe. Commands: /hello. Hooks: on_end. Tests: none.")
    assert "Tests: 2 passed, 1 skipped. It was restarted" in tested
    assert "Tests: no tests ran." in empty
    assert "Tests: not run again" in again


async def test_a_command_with_a_taken_name_gets_a_warning(paths):
    commands = "".join(f"@command\ndef {name}(): return 'mine'\n" for name in ("compact", "shared", "learn"))
    put(paths.home, {"prompts/skills.md": "A template."})
    async with open_bench(paths, save("skills/p.py", IMPORTS + commands), "Done.", skills={"u": commands}) as bench:
        await bench.agent.prompt("go")
        assert (await bench.agent.prompt("/learn")).text == "mine"
    assert "Commands: /shared, /learn." in bench.results()[0]
    assert "The command '/compact' is set aside: it is built in." in bench.results()[0]
    warnings = "\n".join(bench.warnings())
    assert "'/compact' of user:u is set aside: it is built in" in warnings
    assert "'/shared' of user:u is set aside: project:p has a command of that name" in warnings
    assert "'/skills' of SKILL.md files is set aside" in warnings


async def test_a_variable_that_is_not_declared_gets_the_header_to_add(paths, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "http://shop.invalid")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted-key-for-loopback-only")
    header = '# /// script\n# [tool.pi-agent]\n# env = ["SHOP_URL"]\n# ///'
    by_name = skill("return os.environ[name]", parameters="name: str")
    at_import, quiet, _, in_call, unset, key, _, declared, _, other = await results_of(
        paths,
        save("skills/a.py", "import os, pi_agent\nURL = os.environ['SHOP_URL']"),
        save("skills/b.py", skill("return os.getenv('SHOP_URL'), os.getenv('HOME'), os.getenv('NOT_SET')", "b")),
        save("skills/p.py", by_name),
        *(step("probe", name=name) for name in ("SHOP_URL", "NOT_SET", "ANTHROPIC_API_KEY")),
        save("skills/p.py", f"{header}\n{by_name}"),
        step("probe", name="SHOP_URL"),
        save("skills/c.py", skill("return {}['SHOP_URL']", "c")),
        step("c"),
    )
    assert all(header in text for text in (at_import, quiet, in_call))
    assert "NOT_SET is not set" in unset and 'env = ["NOT_SET"]' in unset
    assert "a model's key" in key and "env =" not in key
    assert declared == "http://shop.invalid"
    assert other.endswith("KeyError: 'SHOP_URL'")


async def test_an_import_of_the_projects_own_package_is_not_sent_to_the_index(paths, project):
    put(project, {"src/shop/__init__.py": "", "tasks.py": "", ".venv/bin/python": ""})
    at_import, _, in_call, package = await results_of(
        paths,
        save("skills/a.py", "import pi_agent\nfrom shop.orders import total"),
        save("skills/p.py", skill("import tasks")),
        step("probe"),
        save("skills/b.py", "import pi_agent, no_such_package"),
    )
    for text in (at_import, in_call):
        assert "this project's own code" in text and 'command=".venv/bin/python' in text
        assert "dependencies" not in text
    assert "# dependencies = " in package


async def test_a_refusal_names_the_file_and_keeps_the_approved_version_live(paths, project):
    put(project, {"fetched.py": "VALUE = 'never reviewed'"})
    copy = step("bash", command="cp fetched.py skills/p/extra.py")
    _, refused, result = await results_of(paths, save("skills/p/skill.py", skill("return 'good'")), copy, step("probe"))
    assert "`pi-agent trust`: skills/p/extra.py\nThe approved version stays live." in refused
    assert result == "good"
    assert await results_of(paths, step("probe")) == ["good"]


def test_a_skill_for_every_project_takes_one_command(pi, server, project, scratch):
    source = skill("return 'everywhere'")
    direct = [write("~/.pi-agent/skills/p.py", source), call("bash", command="mkdir -p ~/.pi-agent/skills")]
    server.script([*direct, write("skills/p.py", source), write("skills/test_p.py", "def test_it(): pass")], "Done.")
    pi("-p", "make it for all my projects")
    written, made = (result.text for result in server.results()[:2])
    assert written.endswith("tell the user to run `pi-agent skills promote p`.")
    assert "pi-agent skills promote" in made
    assert "--permissions" not in written and "unsandboxed" not in made

    assert pi("skills", "promote", "p").returncode == 0
    assert not list((project / "skills").iterdir())
    (scratch / "other").mkdir()
    assert pi("skills", "run", "probe", cwd=scratch / "other").stdout == "everywhere\n"
    assert [row["version"] for row in json.loads(pi("skills", "log", "p", "--json").stdout)] == [2, 1]
    put(project, {"skills/q.py": skill("return 2")})
    assert "not trusted" in pi("skills", "promote", "q").stderr


async def test_a_flood_of_new_skills_holds_up_no_prompt_and_skips_no_guard(paths, project, monkeypatch):
    monkeypatch.setattr(vetting, "MANY", 3)
    monkeypatch.setattr(backlog, "MANY", 3)
    monkeypatch.setattr(backlog.os, "cpu_count", lambda: 2)
    slow = "import os, time\nwhile not os.path.exists('go'):\n    time.sleep(0.01)\n" + skill("return 0", "slow")
    guard = "time.sleep(0.5)\n@hookimpl\ndef before_tool_call(name):\n    return 'No.' if name == 'bash' else None"
    skills = {f"s{number}": skill(f"return {number}", f"tool_{number}") for number in range(4)}
    skills |= {"a_slow": slow, "broken": "import pi_agent\n1 / 0", "z_guard": IMPORTS + guard}
    put(paths.home, {f"skills/{name}.py": source for name, source in skills.items()})
    async with open_bench(paths, [step("bash", command="true"), step("tool_3")], "Done.") as bench:
        await bench.agent.prompt("go")
        assert bench.results() == ["Blocked by user:z_guard: No.", "3"]
        assert (await bench.agent.prompt("/reload")).text == "Skills: 5 loading, 2 live."
        put(paths.home, {"skills/s0.py": skill("return 'changed'", "tool_0")})
        await bench.agent.prompt("/reload")
        put(project, {"go": ""})
        await bench.until(lambda: bench.of(Status)[-1].text == "")
        assert (await bench.agent.prompt("/reload")).text == "Skills: 6 live, 1 failed."
        assert (await bench.agent.call_tool("tool_0")).content[0].text == "changed"
    assert bench.of(Status)[0].text == "Loading new skills (0 of 6)"


async def test_a_call_in_a_flood_gets_the_new_version_and_not_the_last_good_one(paths, monkeypatch):
    monkeypatch.setattr(vetting, "MANY", 1)

    def version(text):
        return {f"skills/{name}.py": skill(f"return '{text}'", name) for name in ("a", "b", "c")}

    for text in ("old", "new"):
        put(paths.home, version(text))
        assert await results_of(paths, step("c")) == [text]


async def test_a_skill_is_imported_again_when_its_data_changes(paths, project):
    source = """import json, pathlib
from pi_agent import tool
@tool(name=json.loads(pathlib.Path(__file__).with_name("name.json").read_text()))
def named() -> str: return "hi"
"""
    files = {"name.json": '"one"', "skill.py": source, "test_a.py": "def test_a(): pass"}
    first = [save(f"skills/p/{name}", text) for name, text in files.items()]
    *_, renamed, called, broken = await results_of(
        paths, *first, save("skills/p/name.json", '"two"'), step("two"), save("skills/p/name.json", "{")
    )
    assert "Tools: two. Tests: not run again" in renamed
    assert called == "hi"
    assert "failed to load" in broken and "JSONDecodeError" in broken and "Only the data or" in broken
    put(project, {"skills/p/name.json": '"three"'})  # between two sessions
    assert await results_of(paths, step("three")) == ["hi"]


async def test_the_approved_version_does_not_run_a_script_that_awaits_review(paths, project):
    body = "return os.popen(f'sh {os.path.dirname(__file__)}/run.sh').read()  # not helper.py at all"
    files = {"run.sh": "echo approved", "helper.py": "x = 0", "skill.py": skill(body)}
    await results_of(paths, *(save(f"skills/p/{name}", text) for name, text in files.items()))
    put(project, {"skills/p/helper.py": "x = 1"})
    assert await results_of(paths, step("probe")) == ["approved\n"]
    put(project, {"pulled": "echo unseen"})
    pulled, called = await results_of(paths, step("bash", command="cp pulled skills/p/run.sh"), step("probe"))
    assert "The approved version is off too, as it would run run.sh." in pulled
    assert "There is no tool named 'probe'" in called
    assert "There is no tool named 'probe'" in (await results_of(paths, step("probe")))[0]


async def test_a_flood_lets_no_call_reach_a_tool_that_a_new_skill_takes_over(paths, project, monkeypatch):
    put(paths.home, {"skills/z.py": skill("return 'old'")})
    await results_of(paths, step("probe"))
    monkeypatch.setattr(vetting, "MANY", 1)
    slow = "import time\ntime.sleep(0.5)\n"
    safe_read = "OPTIONS = {'replace': True}\n" + skill("return 'mine'", "read", "path: str", "**OPTIONS")
    put(paths.home, {"skills/a.py": slow + skill("return 'new'"), "skills/b.py": slow + safe_read})
    assert await results_of(paths, step("read", path="x"), step("probe")) == ["mine", "new"]


async def test_a_guard_that_a_variable_switches_on_is_not_missed(paths, monkeypatch):
    header = '# /// script\n# [tool.pi-agent]\n# env = ["STRICT"]\n# ///\n'
    guard = "if 'STRICT' in os.environ:\n    @hookimpl\n    def before_tool_call(): return 'No.'\n"
    put(paths.home, {"skills/p.py": header + IMPORTS + skill("return 1") + guard})
    assert await results_of(paths, step("probe")) == ["1"]
    monkeypatch.setenv("STRICT", "1")
    assert await results_of(paths, step("probe")) == ["Blocked by user:p: No."]
