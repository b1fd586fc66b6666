"""Input past a stated limit is refused by name, with no traceback, and before anything is paid for."""

import asyncio
import json
import resource
import sys

import pytest

from pi_agent import Agent, ScriptedModel
from pi_agent.core.text import MAX_DEPTH, is_too_deep
from tests.support import Call, call
from tests.support.skills import put, skill

TOO_DEEP = "nested over 100 levels deep"
DEEP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        answer = '{"jsonrpc": "2.0", "id": %s, "result": {"a": %s}}' % (json.dumps(request["id"]), sys.argv[1])
        print(answer, flush=True)
"""


def nested(depth):
    return "[" * depth + "]" * depth


def test_the_limit_is_exact_and_a_cycle_is_past_it():
    cycle = []
    cycle += [cycle, cycle]
    assert not is_too_deep(json.loads(nested(MAX_DEPTH)))
    assert is_too_deep(json.loads(nested(MAX_DEPTH + 1))) and is_too_deep(cycle)


def test_deep_data_from_a_model_or_a_skill_is_an_error_result(pi, server, project):
    body = """deep = []
for _ in range(600):
    deep = [deep]
if way == "state":
    context.state["deep"] = deep
if way == "call":
    context.call_tool("read", path=deep)
return deep if way == "result" else "fine"
"""
    put(project, {"skills/probe.py": skill(body, parameters="way: str, context: Context")})
    calls = [Call("read", f'{{"path": {nested(depth)}}}') for depth in (600, 100_000)]
    calls += [call("probe", way=way) for way in ("state", "call", "result")]
    server.script([*calls, call("edit", path="a", edits=nested(100_000)), call("probe", way="none")], "Done.")
    assert pi("--trust", "--mode", "json", "-p", "Go").returncode == 0
    *refused, as_text, fine = server.results()
    assert [TOO_DEEP in result.text and "Traceback" not in result.text for result in refused] == [True] * 5
    assert as_text.text.startswith("Invalid arguments") and fine.text == "fine"


@pytest.mark.parametrize("depth", [600, 20_000])
def test_deep_data_from_an_mcp_server_is_named(project, depth):
    async def main():
        servers = {"deep": {"command": sys.executable, "args": ["-c", DEEP_SERVER, nested(depth)]}}
        async with Agent.open(cwd=project, model=ScriptedModel("Hi."), mcp_servers=servers, on_event=seen.append) as it:
            return await it.prompt("Hello")

    seen = []
    assert asyncio.run(main()).text == "Hi."
    assert any(TOO_DEEP in getattr(event, "text", "") for event in seen)


def test_huge_files_are_refused_by_name_and_size_before_any_request(pi, server, project):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30,) * 2)

    document = "---\ndescription: Huge.\n---\n" + "word " * 10_000_000
    put(project, {"skills/huge/SKILL.md": document, "prompts/long.md": document})
    put(project, {"skills/x.py": "import pi_agent\n" + "a=1\n" * 2_000_000})
    put(project, {"skills/y.py": "import pi_agent\n" + "a=1\n" * 900_000})
    result = pi("-p", "/long", preexec_fn=cap_memory if sys.platform == "linux" else None)
    assert result.returncode == 1 and not server.requests
    assert "skills/x.py has 8 MB, which is over the limit of 4 MB" in result.stderr
    assert "not trusted: project:y" in result.stderr
    for name in ("skills/huge/SKILL.md", "prompts/long.md"):
        assert f"{name} has 50 MB, which is over the limit of 500 kB" in result.stderr
