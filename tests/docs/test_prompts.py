"""The examples that send a prompt, from a shell, an editor or Python. The model is scripted."""

import json
import re
import shlex
import tomllib

import pytest

from tests.docs.conftest import commit_all
from tests.docs.pages import runs
from tests.frontends.acp.test_acpx import ACPX
from tests.providers.test_live_check import looking_at
from tests.support import KEY, call, extends
from tests.support.responses_server import ResponsesServer
from tests.support.skills import WORD_COUNT, put, write


def prompt_of(command):
    return max(shlex.split(command.text), key=len)


@runs(command=r'sh: (git diff \| )?pi-agent (-c )?-p (?!"/)')
def test_one_run(command, shell, server, project):
    put(project, {"README.md": "Before.\n"})
    commit_all(project, "v1")
    put(project, {"README.md": "After.\n"})
    if " -c " in command.text:
        server.script("Earlier.")
        shell("pi-agent -p Hello")
    server.script("The answer.")
    assert shell(command) == "The answer.\n"
    assert prompt_of(command) in server.user_text()
    assert ("After." in server.user_text()) == ("git diff" in command.text or "@README.md" in command.text)
    if "--tools" in command.text:
        assert f"--tools {','.join(server.tool_names())} " in command.text
    if " -c " in command.text:
        assert extends(*server.requests)


@runs(export=r"sh: export ANTHROPIC_API_KEY=")
def test_the_key_comes_from_the_environment(export, shell, server):
    del shell.env["ANTHROPIC_API_KEY"]
    shell.placeholders = {"...": KEY}
    server.script("Hello.")
    assert shell(f"{export.text}\npi-agent -p Hi") == "Hello.\n"


@runs(plan=r"sh: pi-agent --plan -p ", approve=r'sh: pi-agent -c -p "/plan approve"')
def test_a_plan_changes_nothing_until_it_is_approved(plan, approve, shell, server, project):
    change = write("lexer.py", "tokens")
    server.script([change, call("present_plan", steps=["Move the lexer"])], "Move the lexer.")
    server.script([change, call("finish_step", number=1)], "Moved.")
    assert shell(plan) == "Move the lexer.\n"
    assert not (project / "lexer.py").exists()
    assert shell(approve).endswith("Moved.\n")
    assert (project / "lexer.py").read_text() == "tokens"


@pytest.mark.slow
@runs(command=r"sh: pi-agent try ")
def test_attempts(command, shell, server, project):
    put(project, {"app.py": "VALUE = 0\n", "test_app.py": "import app\ndef test_it(): assert app.VALUE == 1\n"})
    server.default = lambda body: "Mended." if len(body["messages"]) > 1 else write("app.py", "VALUE = 1\n")
    table = shell(command)
    count = int(re.search(r"-n (\d+)", command.text)[1])
    assert len(re.findall(r"done +passed", table)) == count, table
    assert (project / "app.py").read_text() == ("VALUE = 1\n" if "--pick" in command.text else "VALUE = 0\n")


@runs(command=r"sh: pi-agent doctor --live --model openai/")
def test_the_live_check(command, shell):
    with ResponsesServer() as openai:
        shell.env.update(OPENAI_BASE_URL=openai.url, OPENAI_API_KEY=KEY)
        openai.script(call("start_check"), call("get_picture"), looking_at(openai))
        report = shell(command)
    assert re.findall(r"(?m)^(\w+) +(?:call|new tool|image) ", report) == ["ok"] * 3
    assert openai.rejected == []


@pytest.mark.slow
@pytest.mark.fresh_commands
@pytest.mark.skipif(not ACPX.exists(), reason="Needs Node, and `make .venv/installed-npm`.")
@runs(command=r"sh: acpx ")
def test_an_editors_client(command, shell, server):
    shell.env["PATH"] += f":{ACPX.parent}"
    server.script("It is empty.")
    assert "It is empty." in shell(command)
    assert prompt_of(command) in server.user_text()


@pytest.mark.slow
@runs(program=r"python: import asyncio.*tools=\[celsius\]")
def test_a_program_with_a_tool(program, shell, server):
    server.script(call("celsius", fahrenheit=212), "100 C.", "0 C.")
    printed = shell.python(program)
    assert server.results(1)[0].text == "100.0"
    if "agent.branch" in program.text:
        assert re.fullmatch(r"100 C\.\s*finished 0 C\. 0\.\d+\n", printed)
        assert server.user_text() == "What is 32 F in Celsius?"
    else:
        assert printed == "100 C.\n"


@pytest.mark.slow
@runs(program=r"python: import asyncio.*output_schema=Licence")
def test_a_typed_answer(program, shell, server):
    server.script(json.dumps({"name": "MIT", "allows_commercial_use": True}))
    assert shell.python(program) == "MIT True\n"


SCRIPTED_TEST = r'python: import asyncio.*ScriptedModel\(call\("word_count"'


@runs(skill=r"python: (# \S+\n)?from pi_agent import tool\s+@tool\ndef word_count", program=SCRIPTED_TEST)
def test_a_skill_is_tested_without_a_key(skill, program, shell, project):
    del shell.env["ANTHROPIC_API_KEY"]
    put(project, {"skills/words.py": skill.text})
    assert "assert" in program.text  # it checks its own result
    shell.python(program)


@runs(table=r"toml: \[project\.entry-points", program=SCRIPTED_TEST)
def test_an_installed_plugin(table, program, shell, scratch):
    [(group, points)] = tomllib.loads(table.text)["project"]["entry-points"].items()
    [(name, module)] = points.items()
    package = {
        module.replace(".", "/") + ".py": WORD_COUNT,
        "my_package-1.dist-info/METADATA": "Name: my-package\nVersion: 1\n",
        "my_package-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {module}\n",
    }
    put(scratch / "site", package)
    shell.env["PYTHONPATH"] = str(scratch / "site")
    shell.python(program)  # it checks that the plugin's tool answers
