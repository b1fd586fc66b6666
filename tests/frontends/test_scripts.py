"""What scripts rely on: a schema, a time limit, a stderr that is worth reading, and the CI job of the docs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import pi_agent
from tests.support import HttpError, Stall, call
from tests.support.agents import open_bench
from tests.support.skills import WORD_COUNT, put, write

DOCS = Path(__file__).parents[2] / "docs"


def events_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_stdout_holds_an_answer_that_fits_or_nothing(pi, server, project):
    put(project, {"s.json": '{"type": "array", "items": {"type": "integer"}}', "bad.json": '{"type": "list"}'})
    server.script("One and two.", "[1,\n2]", *['["x"]'] * 4, "[3]")
    mended = pi("--output-schema", "s.json", "Count")
    assert (mended.returncode, mended.stdout, mended.stderr) == (0, "[1,2]\n", "")

    failed = pi("--output-schema", "s.json", "Count")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "after 3 more tries:\n  $[0]: 'x' is not of type 'integer'" in failed.stderr

    assert events_of(pi("--output-schema", "s.json", "--mode", "json", "-c", "Again"))[-1]["output"] == [3]

    refused = pi("--output-schema", "bad.json", "Count")
    assert refused.returncode == 2 and "bad.json is not a valid JSON Schema" in refused.stderr
    assert len(server.requests) == 7


def test_a_skills_further_run_still_leaves_one_answer(pi, server, project, paths):
    again = """from pi_agent import hookimpl

@hookimpl
def transform_input(context):
    context.send("Check it.", when="after")
"""
    put(paths.home, {"skills/again.py": again})
    put(project, {"s.json": '{"type": "integer"}'})
    server.script("1", "It is two.", "2")
    assert pi("--output-schema", "s.json", "Count").stdout == "2\n"


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (call("bash", command="sleep 600"), "The time limit interrupted while this call ran"),
        (Stall("A long and partial reply, which never comes to its end."), "The time limit interrupted that reply"),
        (HttpError(429, "rate_limit_error", headers={"retry-after": "50"}), "Go on"),
    ],
    ids=["command", "stream", "retry wait"],
)
@pytest.mark.anyio
async def test_the_time_limit_ends_a_run_that_can_be_continued(server, project, step, told):
    server.script("Ready.", step, "Finished.")
    async with pi_agent.Agent.open(cwd=project) as agent:
        await agent.prompt("Load the SDK, which can take long")
    async with pi_agent.Agent.open(cwd=project, session=agent.session.id, timeout=3) as agent:
        assert (await agent.prompt("Work")).outcome == "limit"
    async with pi_agent.Agent.open(cwd=project, session=agent.session.id) as agent:
        assert (await agent.prompt("Go on")).text == "Finished."
    assert told in json.dumps(server.requests[-1])


def test_the_time_limit_has_the_exit_code_of_a_limit(pi, server):
    server.script(call("bash", command="sleep 600"))
    result = pi("-p", "--timeout", "3", "Work", timeout=60)
    assert (result.returncode, result.stdout) == (3, "")
    assert result.stderr.count("Reached the time limit of 3 s (--timeout).") == 1


def test_the_time_limit_covers_a_start_that_hangs(pi, server, paths):
    put(paths.home, {"mcp.json": json.dumps({"mcpServers": {"mute": {"command": "sleep", "args": ["600"]}}})})
    result = pi("--mode", "json", "--timeout", "1", "Work", timeout=25)
    assert result.returncode == 3 and events_of(result)[-1]["outcome"] == "limit"
    assert not server.requests
    assert pi("-p", "--timeout", "nan", "Work").returncode == 2


@pytest.mark.anyio
async def test_in_a_program_each_run_has_the_whole_time_and_a_sub_agent_ends_with_it(paths):
    skill = '''
        @tool(read_only=True)
        def delegate(context: Context) -> str:
            """Ask a sub-agent."""
            return context.run_agent("Wait")
    '''
    steps = [pi_agent.call("delegate"), pi_agent.call("bash", command="sleep 600"), "Finished."]
    async with open_bench(paths, *steps, skills={"helper": skill}, in_process=True, timeout=3) as bench:
        assert (await bench.agent.prompt("Work")).outcome == "limit"
        assert (await bench.agent.prompt("Go on")).text == "Finished."
    with pytest.raises(pi_agent.AgentError, match="above zero"):
        async with open_bench(paths, timeout=0):
            pass


def test_each_refusal_is_named_and_counted_and_a_slip_is_neither(pi, server, paths, home, scratch):
    guard = """from pi_agent import hookimpl

@hookimpl
def before_tool_call(arguments):
    return "Not on Fridays." if arguments.get("command") == "deploy" else None
"""
    put(paths.home, {"skills/guard.py": guard})
    put(home, {".ssh/id": "private"})
    refused = [
        call("bash", command="git push\n\x1b[2Jpi-agent: forged", unsandboxed=True),
        call("bash", command="deploy"),
        call("bash", command=f"touch {scratch}/outside"),
        write(f"{scratch}/outside", "x"),
        call("read", path="~/.ssh/id"),
        call("job", id=1),
    ]
    slips = [call("bsh"), call("read"), call("read", path="missing"), call("bash", command="false")]
    server.script(refused + slips, "Over.")
    result = pi("--mode", "json", "--tools", "bash,read,write", "Go")
    assert [line for line in result.stderr.splitlines() if not line.startswith("  ")] == [
        "pi-agent: Refused: bash git push pi-agent: forged",
        "pi-agent: Refused: bash deploy",
        f"pi-agent: Refused: bash touch {scratch}/outside",
        f"pi-agent: Refused: write {scratch}/outside",
        "pi-agent: Refused: read ~/.ssh/id",
        "pi-agent: Refused: job",
    ]
    assert "--permissions full" in result.stderr and "Not on Fridays." in result.stderr
    assert "unsandboxed=true" not in result.stderr
    assert (result.returncode, events_of(result)[-1]["refusals"]) == (0, 6)


def test_only_the_errors_that_the_model_leaves_are_reported(pi, server):
    hook = "from pi_agent import hookimpl\n\n@hookimpl\ndef choose_tools():\n    {}\n"
    server.script(
        [write("skills/words.py", WORD_COUNT + "oops("), write("skills/hook.py", hook.format("1 / 0"))],
        [write("skills/words.py", WORD_COUNT), write("skills/hook.py", hook.format("pass"))],
        write("skills/left.py", "import pi_agent\nbroken("),
        "Over.",
    )
    result = pi("-p", "Go")
    assert "ZeroDivisionError" in json.dumps(server.requests[-1])
    assert "The skill left failed to load" in result.stderr
    assert "oops" not in result.stderr and "ZeroDivisionError" not in result.stderr


@pytest.mark.skipif(not shutil.which("jq"), reason="The job needs jq.")
def test_the_ci_job_of_the_docs(pi, server, project, scratch, env):
    page = (DOCS / "scripting.md").read_text()
    [schema] = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    [workflow] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    steps = {step.get("name"): step.get("run") for step in yaml.safe_load(workflow)["jobs"]["review"]["steps"]}
    summary = scratch / "summary.md"
    env = env | {"GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": str(summary)}
    env["PATH"] = f"{pi.executable.parent}{os.pathsep}{env['PATH']}"

    def run(script):
        return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=project, env=env, timeout=120).returncode

    put(project, {".github/review.schema.json": schema})
    commit = "git add . && git -c user.name=A -c user.email=a@example.com commit -qm change"
    assert run(f"git init -q; {commit}; git update-ref refs/remotes/origin/main HEAD") == 0
    assert run(f"echo 'total = 1 / 0' > cart.py; {commit}") == 0
    problem = {"file": "cart.py", "problem": "It divides by zero.", "blocking": True}
    blocking = json.dumps({"summary": "One fault.", "problems": [problem]})
    server.script(call("read", path="cart.py"), blocking, '{"summary": "Fine.", "problems": []}')

    assert (run(steps["Review"]), run(steps["Report"])) == (0, 1)
    assert "+total = 1 / 0" in server.user_text(0)
    assert summary.read_text() == "One fault.\n- cart.py: It divides by zero.\n"
    assert (run(steps["Review"]), run(steps["Report"])) == (0, 0)
    assert run(steps["Review"]) == 1  # the script has run out, so the provider fails
