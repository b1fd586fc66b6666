"""The pages show what the product really prints: sessions, and the tools' messages. The model is scripted."""

import re
import shutil

import pytest

from pi_agent import call, events
from tests import support
from tests.docs.pages import ROOT, runs
from tests.session.test_undo import GIT, HISTORY
from tests.support.agents import open_bench
from tests.support.skills import put


def command_and_output(transcript):
    command, _, output = transcript.text.removeprefix("$ ").partition("\n")
    return command, output


def without_figures(text):
    """Ids, times and costs differ from run to run."""
    return re.sub(r"\b[0-9a-f]{8,12}\b|\d+s\b|\$\d+\.\d+", "…", text)


@runs(transcript=r"console: \$ pi-agent sessions tree sessions/example\.jsonl")
def test_the_tree_of_the_example_session(transcript, shell, project):
    shutil.copytree(ROOT / "sessions", project / "sessions")
    command, output = command_and_output(transcript)
    assert shell(command).endswith(output)


@runs(file=r'json: \{"type":"pi-agent-session"')
def test_a_session_file_opens(file, shell, project):
    put(project, {"small.jsonl": file.text})
    assert "[greeted] assistant: Hi." in shell("pi-agent sessions tree small.jsonl --all")


@pytest.mark.anyio
@runs(command=r"sh: pi-agent sessions diff ID")
async def test_what_a_run_changed(command, shell, paths):
    async with open_bench(paths, call("write", path="a.txt", content="new\n"), "Done.") as bench:
        await bench.agent.prompt("Write")
    shell.placeholders = {"ID": bench.agent.session.id}
    assert "+++ b/a.txt\n@@ -0,0 +1 @@\n+new\n" in shell(command)


@pytest.mark.anyio
@runs(transcript=r"console: \$ pi-agent sessions recover ")
async def test_commits_are_recovered(transcript, shell, paths):
    shell(HISTORY.replace("git tag v1;", ""))
    destroy = call("bash", command=f"rm -rf .git; git init -qb main; {GIT} commit --allow-empty -m new")
    async with open_bench(paths, destroy, "Done.") as bench:
        await bench.agent.prompt("Start afresh")
    command, output = command_and_output(transcript)
    *_, session, entry = command.split()
    shell.placeholders = {session: bench.agent.session.id, entry: bench.of(events.UserMessage)[0].message.id}
    assert shell(command) == output


@runs(transcript=r"console: \$ pi-agent sessions tree \w+\n.*↳")
def test_subagents_in_the_tree(transcript, shell, server):
    def subagents_reply(body):
        if "Run the test suite" not in str(body["messages"][0]):
            return "Found."
        if len(body["messages"]) == 1:
            return support.call("read", path="Makefile")
        return support.HttpError(400, "invalid_request_error")

    tasks = ["Find every caller of parse()", "Run the test suite"]
    server.script(support.call("subagent", tasks=tasks), *[subagents_reply] * 3, "Two of them reported.")
    shell("pi-agent skills add subagent --user; pi-agent --name release -p 'Check the release.'")
    command, output = command_and_output(transcript)
    shell.placeholders = {command.split()[-1]: "release"}
    printed = without_figures(shell(command)).splitlines()
    assert set(without_figures(output).splitlines()) <= set(printed)


@runs(message=r"text: pi-agent: Refused: bash git push")
def test_a_refusal_on_stderr(message, shell, server):
    server.script(support.call("bash", command="git push", unsandboxed=True), "I could not push.")
    assert shell("pi-agent -p Push 2>&1 >/dev/null") == message.text


@pytest.mark.anyio
@runs(message=r"text: total\.py is unchanged")
async def test_an_edit_that_misses(message, paths):
    put(paths.project, {"total.py": "def total(prices):\n\ttotal = sum(prices)\n\treturn total\n"})
    edit = call("edit", path="total.py", edits=[{"old_text": "    return total", "new_text": ""}])
    async with open_bench(paths, edit, "Done.") as bench:
        await bench.agent.prompt("Edit")
    assert bench.results() == [message.text.rstrip()]


@pytest.mark.anyio
@runs(message=r"text: Nothing was written: notes\.txt")
async def test_a_write_over_someone_elses_change(message, paths):
    notes = "Buy milk.\nPost the letter.\nWater the plants.\n"
    put(paths.project, {"notes.txt": notes})
    steps = [call("read", path="notes.txt"), "Read.", call("write", path="notes.txt", content=""), "Done."]
    async with open_bench(paths, *steps) as bench:
        await bench.agent.prompt("Read my notes")
        put(paths.project, {"notes.txt": f"{notes}Call the bank.\n"})
        await bench.agent.prompt("Clear them")
    assert bench.results() == [message.text.rstrip()]


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed.")
@runs(command=r"sh: jq .* sessions/example\.jsonl")
def test_jq_lists_the_prompts(command, shell):
    shell.cwd = ROOT
    assert shell(command) == "Write a greeter.\nMake it shout.\nMake it French, and run it.\n"


@pytest.mark.anyio
@runs(listing=r"sh: git --git-dir STORE ls-tree", printing=r"sh: git --git-dir STORE cat-file")
async def test_git_reads_a_checkpoint(listing, printing, shell, paths):
    put(paths.project, {"a.txt": "old\n"})
    async with open_bench(paths, call("write", path="a.txt", content="new\n"), "Done.") as bench:
        await bench.agent.prompt("Write")
    [store] = paths.home.glob("checkpoints/v1/*/")
    tree = re.search(r'"tree":"(\w+)"', bench.agent.session.path.read_text())[1]
    shell.placeholders = {"STORE": store, "TREE": tree}
    shell.placeholders["ID"] = re.search(r"blob (\w+)\t.*:a\.txt", shell(listing))[1]
    assert shell(printing) == "old\n"
