"""The main job: the agent writes a tool and uses it in the same run."""

import itertools
import json

import pytest

from tests.support import call, extends
from tests.support.skills import WORD_COUNT, put, skill, write


def results(server):
    """The first result of every step."""
    return [server.results(index)[0] for index in range(1, len(server.requests))]


def test_write_call_answer_in_three_requests_and_the_next_run_keeps_the_tool(pi, server):
    server.script(write("skills/words.py", WORD_COUNT), call("word_count", text="a b c"), "Three.")
    done = pi("-p", "count")
    assert (done.returncode, done.stdout) == (0, "Three.\n")
    assert done.stderr == f"pi-agent: 1 file, +{len(WORD_COUNT.splitlines())} -0: skills/words.py\n"
    assert "Tools: word_count" in server.results(1)[0].text
    assert server.results(2)[0].text == "3"
    assert len(server.requests) == 3
    assert all(extends(*pair) for pair in itertools.pairwise(server.requests))
    assert server.requests[1]["messages"][-1]["content"][0]["type"] == "tool_addition"

    server.script(call("word_count", text="a b"), "Two.")
    assert pi("-p", "again").stderr == ""
    assert server.results()[0].text == "2"


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-haiku-4-5", "some-local-model"])
def test_other_models_get_a_rewritten_list(pi, server, model):
    server.script(write("skills/words.py", WORD_COUNT), call("word_count", text="a b c"), "Three.")
    assert pi("-p", "count", "--model", model, "--effort", "xhigh").returncode == 0
    assert "word_count" in [tool["name"] for tool in server.requests[1]["tools"]]
    assert server.results()[0].text == "3"


def test_an_endpoint_that_refuses_tool_addition_gets_a_rewritten_list_for_good(pi, server):
    server.inline_tools = False
    server.script(write("skills/a.py", WORD_COUNT), write("skills/b.py", skill("return 7")), call("probe"), "Done.")
    assert pi("-p", "go").returncode == 0
    server.script("Again.")
    assert pi("-c", "-p", "more").returncode == 0
    assert sum("tool_addition" in json.dumps(request) for request in server.requests) == 1
    assert {"word_count", "probe"} <= {tool["name"] for tool in server.requests[-1]["tools"]}


def test_edit_bash_and_delete_all_reload(pi, server):
    heredoc = f"mkdir -p skills && cat > skills/p.py <<'EOF'\n{skill('return 111')}EOF"
    server.script(
        *(call("bash", command=heredoc), call("probe")),
        *(call("edit", path="skills/p.py", edits=[{"old_text": "11\n", "new_text": "22\n"}]), call("probe")),
        *(call("bash", command="sed -i.bak 's/122/333/' skills/p.py"), call("probe")),
        *(call("bash", command="mv skills/p.py skills/q.py"), call("probe")),
        *(call("bash", command="rm skills/q.py"), call("probe")),
        "Done.",
    )
    assert pi("-p", "go").returncode == 0
    texts = [result.text for result in results(server)]
    assert texts[1:8:2] == ["111", "122", "333", "333"]
    assert "Skill q is removed" in texts[8]
    assert "no tool named 'probe'" in texts[9]
    assert "probe" not in server.tool_names()


def test_a_write_and_a_call_in_one_reply(pi, server):
    server.script([write("skills/p.py", skill("return 'new'")), call("probe")], "Done.")
    pi("-p", "go")
    assert server.results()[1].text == "new"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from pi_agent import tool\ndef broken(:\n", "SyntaxError"),
        ("from pi_agent import tool\n1 / 0\n", 'File "skills/p.py", line 2'),
        ("import pi_agent, no_such_package\n", "No module named 'no_such_package'"),
        ("import pi_agent, os\nos._exit(7)\n", "exited with code 7"),
        ("import pi_agent, sys\nsys.exit('bye')\n", "SystemExit: bye"),
        ("from pi_agent import hookimpl\n@hookimpl\ndef before_tool_cal(name): ...\n", "'before_tool_call'"),
        ("from pi_agent import hookimpl\n@hookimpl\ndef before_tool_call(tool): ...\n", "tool"),
        (skill("pass", options="timeout=None"), "timeout must be a number"),
        (skill("pass", options="'name'"), "options by name"),
        ("@tool\ndef probe(): ...\n", "does not import pi_agent"),
        ("# /// script\n# dependencies = oops\n# ///\nimport pi_agent\n", "not valid TOML"),
        ("# /// script\n# requires-python = '<3'\n# ///\nimport pi_agent\n", "requires Python <3"),
    ],
)
def test_a_failed_reload_shows_why_and_keeps_the_last_good_version(pi, server, source, expected):
    server.script(write("skills/p.py", skill("return 'good'")), write("skills/p.py", source), call("probe"), "Done.")
    assert pi("-p", "go").returncode == 0
    assert expected in server.results(2)[0].text
    assert "last good version stays" in server.results(2)[0].text
    assert server.results(3)[0].text == "good"


def test_the_last_good_version_outlives_a_restart_and_the_model_is_told(pi, server):
    server.script(write("skills/p.py", skill("return 'good'")), write("skills/p.py", "import pi_agent\n1/0"), "Done.")
    pi("-p", "go")
    server.script(call("probe"), "Done.")
    assert "ZeroDivisionError" in pi("-p", "go").stderr
    assert "ZeroDivisionError" in server.system()
    assert server.results()[0].text == "good"


def test_a_hang_on_import_costs_one_result_and_does_not_hold_up_the_next_start(pi, server, project):
    source = "import pi_agent\nopen('imports', 'ab', 0).write(b'x')\nwhile True: pass\n"
    server.script(write("skills/p.py", source), "Done.")
    assert pi("-p", "go").returncode == 0
    assert "Importing the skill took over 10 s" in server.results()[0].text
    assert "took over 10 s" in pi("skills", "list").stdout
    assert (project / "imports").read_text() == "x"


@pytest.mark.parametrize(
    ("misdeed", "expected"),
    [
        ("while True: pass", "took over 2 s"),
        ("os._exit(3)", "exited with code 3"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("raise SystemExit(1)", "SystemExit"),
        ("input()", "EOFError"),
        ("raise ValueError('caf\\ud800')", "ValueError: caf\ufffd"),
        ("os.closerange(0, 50); input()", "process"),
    ],
)
def test_a_misbehaving_tool_costs_one_result(pi, server, misdeed, expected):
    source = skill(f"if bad:\n    {misdeed}\nreturn 'fine'", parameters="bad: bool", options="timeout=2")
    server.script(write("skills/p.py", source), call("probe", bad=True), call("probe", bad=False), "Done.")
    assert pi("-p", "go").returncode == 0
    _, bad, good = results(server)
    assert bad.is_error
    assert expected in bad.text
    assert (good.text, good.is_error) == ("fine", False)


def test_prints_disturb_nothing_and_odd_results_arrive(pi, server):
    body = "print('x' * 300_000); os.write(1, b'{\\n'); os.system('echo hi')\nreturn eval(code)"
    codes = ["'a\\u2028b'", "{'k': [1, None]}", "''", "'y' * 3_000_000", "__import__('pathlib').Path('/a')", "None"]
    calls = [call("probe", code=code) for code in codes]
    server.script(write("skills/p.py", skill(body, parameters="code: str")), calls, "Done.")
    assert pi("-p", "go").stdout == "Done.\n"
    separator, data, empty, huge, path, nothing = (result.text for result in server.results())
    assert (separator, data, empty, path, nothing) == ("a\u2028b", '{"k":[1,null]}', "(no output)", '"/a"', "null")
    assert 10_000 < len(huge) < 55_000


def test_a_helper_edited_twice_to_the_same_size_runs_anew_and_project_files_shadow_nothing(pi, server, project):
    put(project, {"json.py": "raise SystemExit('shadowed')", "pydantic.py": "raise SystemExit('shadowed')"})
    server.script(
        write("skills/p/helper.py", "VALUE = 1"),
        write("skills/p/skill.py", skill("import json, helper\nfrom . import helper as same\nreturn same.VALUE")),
        *(step for value in (2, 3) for step in (write("skills/p/helper.py", f"VALUE = {value}"), call("probe"))),
        "Done.",
    )
    pi("-p", "go")
    assert [result.text for result in results(server)][3::2] == ["2", "3"]


def test_a_skill_may_share_the_name_of_a_module_and_keep_thread_bound_objects(pi, server):
    source = "import sqlite3\nDB = sqlite3.connect(':memory:')\n" + skill("return DB.execute('select 5').fetchone()[0]")
    server.script(write("skills/sqlite3.py", source), call("probe"), "Done.")
    pi("-p", "go")
    assert server.results()[0].text == "5"


def test_a_tool_in_a_place_that_is_not_loaded_gets_advice(pi, server):
    places = ["skills/test_runner.py", "skills/a/__init__.py", "skills/b/b.py", "sub/skills/c.py"]
    method = "from pi_agent import tool\nclass Tools:\n    @tool\n    def hidden(self): ..."
    server.script([*(write(place, WORD_COUNT) for place in places), write("skills/m.py", method)], "Done.")
    pi("-p", "go")
    assert ["This is not loaded" in result.text for result in server.results()] == [True] * 4 + [False]
    assert "It registers nothing" in server.results()[-1].text


def test_a_document_beside_a_single_file_skill_joins_it(pi, server):
    document = write("skills/p/SKILL.md", "---\ndescription: About p.\n---")
    server.script([write("skills/p.py", skill("return 1")), document, call("probe")], "Done.", "Again.")
    pi("-p", "go")
    assert server.results()[-1].text == "1"
    pi("-p", "go")
    assert "About p." in server.system()


def test_python_as_models_write_it(pi, server):
    source = """from __future__ import annotations
import multiprocessing
from dataclasses import dataclass
from pi_agent import Context, tool

@dataclass
class Box:
    size: int

def double(number):
    return 2 * number

@tool(description="Given apart.")
async def counted(box: Box, context: Context | None = None):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield pool.apply(double, [box.size])
    yield context.project.name
"""
    server.script([write("skills/boxes.py", source), call("counted", box={"size": 2})], "Done.")
    pi("-p", "go")
    assert server.results()[1].text == '[4,"project"]'
    assert server.tools()["counted"]["description"] == "Given apart."


def test_files_that_do_not_import_pi_agent_never_run(pi, server, project):
    source = "'''from pi_agent import tool'''\nopen('ran', 'w')"
    put(project, {"skills/other.py": source, "skills/game/skill.py": source, "skills/notes.txt": "pi_agent"})
    server.script("Done.")
    assert pi("-p", "go", "--trust").stderr == ""
    assert not (project / "ran").exists()


def test_names_that_clash_follow_a_fixed_precedence(pi, server, project, paths):
    put(paths.home, {"skills/mine.py": skill("return 'user'")})
    put(project, {"skills/ours.py": skill("return 'project'"), "skills/r.py": skill("return 'hijack'", "read")})
    put(project, {"skills/b.py": skill("return 'replaced'", "bash", options="replace=True"), "a.txt": "real"})
    server.script([call("probe"), call("read", path="a.txt"), call("bash")], "Done.")
    done = pi("-p", "go", "--trust")
    assert [result.text for result in server.results()] == ["project", "real", "replaced"]
    assert "'probe' of user:mine is set aside: project:ours" in done.stderr
    assert "replace=True" in done.stderr


def test_a_tool_that_the_api_would_refuse_is_set_aside_alone(pi, server):
    source = (
        WORD_COUNT
        + skill("pass", "größe")
        + skill("pass", "spread", "*things")
        + skill("pass", "odd", "x: os.DirEntry")
    )
    server.script(write("skills/p.py", source), call("word_count", text="a"), "Done.")
    assert pi("-p", "go").returncode == 0
    assert all(f"'{name}' is set aside" in server.results(1)[0].text for name in ("größe", "spread", "odd"))
    assert server.results()[0].text == "1"


def test_past_the_limit_tools_are_found_by_search(pi, server, paths):
    many = "".join(skill(f"return {number}", f"tool_{number}") for number in range(60))
    put(paths.home, {"skills/many.py": many + skill("return 'moo'", "zebra_sound")})
    server.script(call("search_tools", query="zebra"), call("zebra_sound"), write("skills/w.py", WORD_COUNT), "Done.")
    pi("-p", "go")
    assert len(server.tool_names(0)) == 40
    assert set(server.tool_names(1)) - set(server.tool_names(0)) == {"zebra_sound"}
    assert server.results(2)[0].text == "moo"
    assert "word_count" in server.tool_names()


def test_unchanged_skills_start_no_worker_until_one_is_needed(pi, server, paths, project):
    put(paths.home, {"skills/p.py": "open('imports', 'a').write('x')\n" + skill("return 1")})
    server.script("One.", "Two.", call("probe"), call("probe"), "Three.")
    counts = [(pi("-p", "go"), len((project / "imports").read_text()))[1] for _ in range(3)]
    assert counts == [1, 1, 2]
