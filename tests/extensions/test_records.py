"""Each skill's record: its versions, its use, its failures and the way back. The models are scripted."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from pi_agent import call as step
from pi_agent.core.errors import AgentError
from pi_agent.extensions.records import store as stores
from pi_agent.extensions.records.entries import Failure, Origin, Use
from pi_agent.extensions.records.store import open_store
from pi_agent.extensions.records.versions import Content
from tests.support import call
from tests.support.agents import open_bench
from tests.support.skills import put, skill, write

pytestmark = pytest.mark.anyio

FRAGILE = skill("raise ValueError(f'no {text} {api_key}')", parameters="text: str, api_key: str = ''")


def save(path, content):
    return step("write", path=path, content=content)


def as_json(pi, *arguments):
    done = pi("skills", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def result_of(bench, tool="probe"):
    return (await bench.agent.call_tool(tool)).content[0].text


def test_versions_and_calls_outlive_the_cache_and_a_rollback_can_be_rolled_back(pi, server, project, paths):
    server.script(write("skills/p.py", skill("return 'one'")), call("probe"), call("probe"), "Done.")
    pi("-p", "make a probe")
    server.script(write("skills/p.py", skill("return 1 / 0")), call("probe"), "Done.")
    pi("-p", "break it")
    second, first = as_json(pi, "log", "p")
    assert [first[name] for name in ("version", "prompt", "calls", "errors")] == [1, "make a probe", 2, 0]
    assert [second[name] for name in ("version", "prompt", "calls", "errors")] == [2, "break it", 1, 1]
    assert {first["session"], second["session"]} == {
        row["id"] for row in json.loads(pi("sessions", "list", "--json").stdout)
    }
    assert "ZeroDivisionError" in second["failures"][0]["error"]
    listed = as_json(pi, "list")[0]
    assert (listed["calls"], listed["errors"], listed["last_used"]) == (3, 1, second["last_used"])
    assert "-    return 'one'\n+    return 1 / 0" in pi("skills", "diff", "p").stdout

    assert pi("clean").returncode == 0
    shutil.rmtree(paths.cache)
    assert "Restored version 1 of p, as version 3" in pi("skills", "rollback", "p").stdout
    done = pi("skills", "run", "probe")
    assert (done.stdout, done.stderr) == ("one\n", "")
    assert "Restored version 2 of p, as version 4" in pi("skills", "rollback", "p").stdout
    assert (project / "skills/p.py").read_text() == skill("return 1 / 0")
    assert "has no version 9. It has 1 to 4." in pi("skills", "rollback", "p", "9").stderr


async def test_a_rollback_keeps_edits_by_hand_leaves_data_and_approves_nothing(paths, project):
    first = [
        save("skills/p/helper.py", "VALUE = 'one'"),
        save("skills/p/skill.py", skill("import helper\nreturn helper.VALUE")),
    ]
    async with open_bench(paths, first, "Done.") as bench:
        await bench.agent.prompt("go")
        by_hand = {"skills/p/helper.py": "VALUE = 'by hand'", "skills/p/more/new.py": "x = 1"}
        put(project, by_hand | {"skills/p/rows.csv": "1,2"})
        assert "have not gone live" in (await bench.agent.prompt("/skills log p")).text
        report = (await bench.agent.prompt("/skills rollback p")).text
        assert "kept as version 2. Its data was left as it is: p/rows.csv" in report
        assert sorted(os.listdir(project / "skills/p")) == ["helper.py", "rows.csv", "skill.py"]
        assert "live" in (await bench.agent.prompt("/skills")).text

        await bench.agent.prompt("/skills rollback p")
        assert {name: (project / name).read_text() for name in by_hand} == by_hand
        assert "untrusted" in (await bench.agent.prompt("/skills list")).text
        assert await result_of(bench) == "one"


async def test_a_deleted_skill_comes_back_and_so_does_an_earlier_form(paths, project):
    folder = [step("bash", command="rm skills/p.py"), save("skills/p/skill.py", skill("return 'folder'"))]
    async with open_bench(paths, save("skills/p.py", skill("return 'file'")), folder, "Done.") as bench:
        await bench.agent.prompt("go")
        await bench.agent.prompt("/skills rollback p 1")
        assert (os.listdir(project / "skills"), await result_of(bench)) == (["p.py"], "file")
        shutil.rmtree(project / "skills")
        assert "has been deleted" in (await bench.agent.prompt("/skills log p")).text
        await bench.agent.prompt("/skills rollback p")
        assert await result_of(bench) == "file"


async def test_a_rollback_follows_no_link_out_of_the_project(paths, project, scratch):
    async with open_bench(paths, save("skills/p/skill.py", skill("return 1")), "Done.") as bench:
        await bench.agent.prompt("go")
        shutil.rmtree(project / "skills/p")
        (scratch / "elsewhere").mkdir()
        (project / "skills/p").symlink_to(scratch / "elsewhere")
        assert "out of the project" in (await bench.agent.prompt("/skills rollback p")).reason
    assert not os.listdir(scratch / "elsewhere")


async def test_instructions_have_versions_and_reading_them_is_a_use(paths, project):
    texts = [f"---\ndescription: About d.\n---\n{body}" for body in ("first", "second")]
    steps = [*(save("skills/d/SKILL.md", text) for text in texts), step("read", path="skills/d/SKILL.md"), "Done."]
    async with open_bench(paths, *steps, "Done.") as bench:
        await bench.agent.prompt("go")
        await bench.agent.prompt("/skill:d")
        assert (await bench.agent.prompt("/skills")).text.split("\n")[1].split()[:5] == [
            "d",
            "project",
            "live",
            "2",
            "0",
        ]
        await bench.agent.prompt("/skills rollback d")
    assert (project / "skills/d/SKILL.md").read_text() == texts[0]


async def test_failures_are_blanked_and_shown_once_to_a_model_that_opens_the_skill(paths, project, monkeypatch):
    monkeypatch.setenv("SHOP_API_TOKEN", 'shop-"9f8e7d6c5b4a"')
    failing = step("probe", text='shop-"9f8e7d6c5b4a"', api_key="Zx81-not-set-anywhere")
    async with open_bench(paths, save("skills/p.py", FRAGILE), failing, "Done.") as bench:
        await bench.agent.prompt('use shop-"9f8e7d6c5b4a"')
    stored = (paths.records / "skills.sqlite").read_bytes()
    assert b"ValueError" in stored
    assert b"9f8e7d6c5b4a" not in stored and b"Zx81" not in stored

    read = step("read", path="skills/p.py")
    again = [step("probe", text="b"), step("bash", command="cat skills/p.py")]
    mend = [save("skills/p.py", skill("return 1")), step("read", path="skills/p.py")]
    async with open_bench(paths, read, step("read", path="skills/p.py"), again, mend, "Done.") as bench:
        assert (await bench.agent.call_tool("read", path="skills/p.py")).content[0].text.strip() == FRAGILE.strip()
        await bench.agent.prompt("go")
    assert "has failed 1 of 1 calls" in bench.results(1)[0]
    assert 'probe {"text": "[key removed]", "api_key": "[key removed]"}' in bench.results(1)[0]
    assert "has failed" not in bench.results(2)[0]
    assert "has failed 2 of 2 calls" in bench.results(3)[1]
    assert "has failed" not in bench.results(4)[1]


async def test_a_filter_that_fails_does_not_record_what_it_withheld(paths, project):
    put(project, {"a.txt": "private words"})
    broken = "@hookimpl\ndef after_tool_call(name, result):\n    raise ValueError('oops')"
    async with open_bench(paths, skills={"filter": broken}) as bench:
        assert (await bench.agent.call_tool("read", path="a.txt")).is_error
        log = (await bench.agent.prompt("/skills log filter")).text
    assert 'after_tool_call {"name": "read"}' in log and "oops" in log and "private" not in log


async def test_disabling_reaches_a_running_agent_and_keeps_to_its_project(pi, paths, project, scratch):
    put(project, {"skills/p.py": skill("return 'project'")})
    put(scratch, {"other/skills/p.py": skill("return 'other'")})
    put(paths.home, {"skills/p.py": skill("return 'user'")})
    async with open_bench(paths, trust=True) as bench:
        assert "project:p is disabled, in this project" in pi("skills", "disable", "p").stdout
        assert "disabled already" in (await bench.agent.prompt("/skills disable p")).text
        assert await result_of(bench) == "user"
        assert pi("skills", "run", "probe", "--trust", cwd=scratch / "other").stdout == "other\n"
        assert "in every project" in (await bench.agent.prompt("/skills disable user:p")).text
        assert "probe" not in bench.agent.tools
        assert [row["status"] for row in as_json(pi, "list")[:2]] == ["disabled", "disabled"]
        written = await bench.agent.call_tool("write", path="skills/p.py", content=skill("return 'project'"))
        assert "as it is disabled" in written.content[-1].text
        await bench.agent.prompt("/skills enable p")
        assert await result_of(bench) == "project"
        assert "Did you mean" in (await bench.agent.prompt("/skills log pp")).reason
        assert "Use /skills" in (await bench.agent.prompt("/skills rollback")).reason


def test_one_skill_of_a_pack_is_switched_off_and_none_is_rolled_back(pi, scratch):
    put(scratch, {"kit/skills/a.py": skill("return 1", "one"), "kit/skills/b.py": skill("return 2", "two")})
    assert pi("pack", "add", scratch / "kit", "--yes").returncode == 0
    assert pi("skills", "disable", "a").returncode == 0
    assert {row["name"]: row["status"] for row in as_json(pi, "list")[:2]} == {"a": "disabled", "b": "live"}
    assert "pi-agent skills add b" in pi("skills", "rollback", "b").stderr


def test_agents_at_once_lose_no_call_and_record_one_version(pi, paths):
    put(paths.home, {"skills/p.py": skill("return 1")})
    running = [pi.start("skills", "run", "probe") for _ in range(4)]
    for stdout, stderr in (process.communicate() for process in running):
        assert stdout == "1\n"
        assert all("Another agent is open" in line for line in stderr.splitlines())
    assert [(row["version"], row["calls"]) for row in as_json(pi, "log", "p")] == [(1, 4)]


def test_commands_cannot_reach_the_record_and_are_not_told_a_falsehood(pi, server, paths):
    records = paths.records
    commands = [
        f"{pi.executable} skills list",
        f"{pi.executable} skills disable p; {pi.executable} skills test p; {pi.executable} skills run probe",
        f"cat {records}/*; echo x > {records}/disabled.toml; rm -rf {records}",
    ]
    steps = [write("skills/p/skill.py", skill("return 1")), write("skills/p/test_p.py", "def test_it(): pass")]
    server.script(steps, call("bash", command="sleep 1"), [call("bash", command=line) for line in commands], "Done.")
    pi("-p", "go")
    listed, changed, reached = (result.text for result in server.results())
    assert "cannot be known" in listed and "unknown" in listed and "untrusted" not in listed
    assert changed.count("cannot be known") == 3 and "not trusted" not in changed
    assert "SQLite" not in reached
    assert os.listdir(records) == ["skills.sqlite"]
    assert len(as_json(pi, "log", "p")) == 2


@pytest.mark.parametrize("fault", ["damaged", "newer"])
async def test_a_record_that_cannot_be_used_costs_one_warning_and_is_left_as_it_is(paths, fault):
    file = paths.records / "skills.sqlite"
    put(paths.records, {file.name: "not a database" * 100 if fault == "damaged" else ""})
    if fault == "newer":
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 2")
    before = file.read_bytes()
    async with open_bench(paths, skills={"p": skill("return 1")}) as bench:
        assert await result_of(bench) == "1"
        await bench.until(bench.warnings)
        assert await result_of(bench) == "1"
        with pytest.raises(AgentError, match="Upgrade" if fault == "newer" else "Move it away"):
            await bench.agent.run_command("/skills log p")
    assert len(bench.warnings()) == 1
    assert file.read_bytes() == before


def test_the_record_is_bounded_and_keeps_the_totals(tmp_path, monkeypatch):
    file = tmp_path / "skills.sqlite"
    helper = os.urandom(100_000)
    with open_store(file) as store:
        for number in range(1, 61):
            store.add_version("a", Content({"a.py": b"%d" % number, "big.py": helper}, code="c"), Origin(), number)
            store.add_use("a", "c", Use(1, 1, 0, number), [Failure(number, "", "probe", "{}", "error")])
    assert file.stat().st_size < 300_000
    with open_store(file) as store:
        assert [version.number for version in store.versions("a")] == list(range(60, 10, -1))
        assert (store.totals()["a"].calls, len(store.health("a", "c")[1])) == (60, 10)

    monkeypatch.setattr(stores, "MAX_BYTES", 1_000_000)
    for number in range(61, 91):
        with open_store(file) as store:
            store.add_version("b", Content({"b.py": os.urandom(200_000)}), Origin(), number)
    assert file.stat().st_size < 1_300_000
    with open_store(file) as store:
        assert store.content("a", 60).source["big.py"] == helper
        assert store.versions("b")[0].number == 30


def test_a_version_that_two_agents_saw_is_recorded_once_with_its_author(tmp_path):
    one, two = (Content({"a.py": text}) for text in (b"1", b"2"))
    with open_store(tmp_path / "skills.sqlite") as store:
        store.add_version("a", one, Origin(), 10)
        store.add_version("a", two, Origin(), 12)
        store.add_version("a", one, Origin("author", "make it"), 9)  # written late
        assert [(item.number, item.origin.session) for item in store.versions("a")] == [(2, None), (1, "author")]


async def test_a_secret_is_blanked_however_long_and_in_a_list_and_as_python_prints_it(paths):
    failing = skill("raise ValueError([private_key, api_keys, password])", parameters="private_key, api_keys, password")
    secrets = {"private_key": "Zq8x" * 800 + "TAIL9", "api_keys": ["LISTED-81xz"], "password": "QUOTED\"7'x9"}
    async with open_bench(paths, step("probe", **secrets), "Done.", skills={"p": failing}) as bench:
        await bench.agent.prompt("go")
        log = (await bench.agent.prompt("/skills log p")).text
    assert "ValueError: ['[key removed]', ['[key removed]'], '[key removed]']" in log
    assert not [part for part in ("Zq8x", "TAIL9", "LISTED", "QUOTED") if part in log]


async def test_a_rollback_names_what_it_removes_and_a_skill_that_cannot_be_read_has_a_log(paths, project):
    async with open_bench(paths, save("skills/p/skill.py", skill("return 1")), "Done.") as bench:
        await bench.agent.prompt("go")
        put(project, {"skills/p/notes.md": "Mine.", "outside": ""})
        assert "Removed p/notes.md." in (await bench.agent.prompt("/skills rollback p")).text
        (project / "skills/p/link").symlink_to(project / "outside")
        assert "have not gone live" in (await bench.agent.prompt("/skills log p")).text
