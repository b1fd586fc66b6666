"""Calls that are written for another agent's tools."""

import asyncio
import json

import pytest

from pi_agent import Agent
from pi_agent.core.events import ToolStarted
from pi_agent.core.messages import Assistant, ToolCall, ToolResult
from pi_agent.frontends.acp.updates import Translator
from pi_agent.frontends.terminal.call_rows import subject_of
from pi_agent.providers import scripted
from tests.engine.attempts.helpers import make_repository, play
from tests.support import call
from tests.support.agents import open_bench

GUARD = """
@hookimpl
def before_tool_call(name, arguments):
    if arguments.get("path") == "kept.txt":
        raise AgentError("It is guarded.")
"""


def run(paths, *calls, **options):
    async def converse():
        async with open_bench(paths, list(calls), "Done.", in_process=True, **options) as bench:
            await bench.agent.prompt("go")
            return bench

    return asyncio.run(converse())


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "a.txt", "old_text": "b", "new_text": "X"},
        {"path": "a.txt", "oldText": "b", "newText": "X"},
        {"path": "a.txt", "edits": [{"oldText": "b", "newText": "X"}]},
        {"path": "a.txt", "edits": '[{"oldText": "b", "newText": "X"}]'},
        {"file_path": "a.txt", "old_string": "b", "new_string": "X", "replace_all": False},
    ],
)
def test_an_edit_is_understood_and_its_call_is_stored_as_it_came(paths, project, arguments):
    (project / "a.txt").write_text("a\nb\n")
    bench = run(paths, scripted.call("edit", **arguments))
    assert bench.results() == ["Made 1 edit in a.txt, at line 2."]
    assert (project / "a.txt").read_text() == "a\nX\n"
    assert bench.of(ToolStarted)[0].call.arguments == {"path": "a.txt", "edits": [{"old_text": "b", "new_text": "X"}]}
    assert bench.model.requests[-1].turns[1].content[0].arguments == arguments


def test_a_guard_cannot_be_passed_with_another_name(paths, project):
    bench = run(paths, scripted.call("write", file_path="kept.txt", content="x"), skills={"guard": GUARD})
    assert "It is guarded." in bench.results()[0]
    assert not (project / "kept.txt").exists()


def test_what_could_mean_two_things_is_refused(paths, project):
    (project / "a.txt").write_text("b b")
    bench = run(
        paths,
        scripted.call("write", path="one.txt", file_path="two.txt", content="x"),
        scripted.call("write", path="settings.toml", content={"a": 1}),
        scripted.call("edit", path="a.txt", old_string="b", new_string="X", replace_all=True),
        scripted.call("bash", command="touch ran", timeout=120000),
    )
    causes = ["file_path", "valid string", "more than once", "in seconds, and at most 3600"]
    assert [cause in result for cause, result in zip(causes, bench.results(), strict=True)] == [True] * 4
    assert {path.name for path in project.iterdir()} - {".git", "sessions"} == {"a.txt"}


def test_a_skill_that_replaces_a_tool_keeps_its_own_names(paths):
    source = "@tool(replace=True)\ndef read(file_path: str):\n    return f'own {file_path}'"
    assert run(paths, scripted.call("read", file_path="x"), skills={"reader": source}).results() == ["own x"]


def test_through_the_command(pi, server, project):
    writing = call("write", file_path="package.json", content={"name": "café"})
    server.script([writing, call("bash", command="cat package.json", description="Look")], "Done.")
    pi("-p", "go")
    assert json.loads(server.results()[1].text) == {"name": "café"}


def test_a_skill_written_in_another_shape_is_the_models_own(paths, project):
    source = """from pi_agent import Context, tool
@tool
def note(context: Context) -> str:
    "Write a note."
    context.call_tool("write", file_path="a.txt", content="first")
    return context.call_tool("read", file_path="a.txt")
"""
    bench = run(
        paths,
        scripted.call("write", file_path="skills/notes.py", content=source),
        scripted.call("edit", file_path="skills/notes.py", old_string="rst", new_string="nal"),
        scripted.call("note"),
    )
    assert bench.results()[2] == "final"


@pytest.mark.anyio
async def test_an_attempt_edits_its_own_copy(project, server):
    make_repository(project)
    before = (project / "draft.txt").read_text()
    async with Agent.open(cwd=project) as agent:
        play(server, [call("edit", file_path="draft.txt", old_string="uncommitted", new_string="new"), "Done."])
        [attempt] = await agent.try_several("Change it.", 1)
    assert [file.path for file in attempt.changes] == ["draft.txt"]
    assert (project / "draft.txt").read_text() == before


def test_the_terminal_and_an_editor_show_the_file_and_its_diff(project):
    edit = ToolCall("1", "edit", {"file_path": "a.txt", "old_string": "b", "new_string": "X"})
    assert subject_of(edit) == "a.txt"
    updates = Translator(project, shows_notices=False)
    [start] = updates.replay(Assistant([edit], "tool_use"))
    [end] = updates.replay(ToolResult("1", "edit", [], diff="@@ -1 +1 @@\n-b\n+X\n"))
    assert start.title == "edit a.txt"
    assert (end.content[0].path, end.content[0].new_text) == (str(project / "a.txt"), "X\n")
