"""What a run changed reaches the user, what the user changed reaches the model, and no secret goes along."""

import json

import pytest

from pi_agent import call
from pi_agent.config.secrets import BLANK
from pi_agent.core.events import ChangedFile, Done
from pi_agent.core.messages import Assistant, Text, ToolCall, ToolResult
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.locate import project_folder
from tests.cli.test_sessions_command import store
from tests.session.test_diffs import git_apply
from tests.session.test_undo import bash, first_prompt
from tests.support import call as server_call
from tests.support.agents import open_bench
from tests.support.skills import put

OLD_KEY = "old-9f8e7d6c5b4a-value"
NEW_KEY = "new-1a2b3c4d5e6f-value"


@pytest.mark.anyio
async def test_done_lists_the_changes_and_a_run_that_only_reads_asks_git_nothing(paths, project, monkeypatch):
    put(project, {"a": "1\n2\n", "gone": "x\n", ".gitignore": "node_modules\n", "node_modules/m": "old\nsame\n"})
    edit = call("edit", path="node_modules/m", edits=[{"old_text": "old", "new_text": "new"}])
    steps = [bash(r"sed -i s/1/one/ a; rm gone; printf '\0' > b; git init -q"), edit, "Done."]
    async with open_bench(paths, *steps, call("read", path="a"), "Read.") as bench:
        assert (await bench.agent.prompt("Go.")).changes == [
            ChangedFile("a", "changed", 1, 1),
            ChangedFile("b", "new", binary=True),
            ChangedFile("gone", "deleted", 0, 1),
            ChangedFile("node_modules/m", "changed", 1, 1),
        ]
        assert bench.of(Done)[0].describe_changes(32) == "4 files, +2 -3: a, b and 2 more"
        monkeypatch.delattr(Store, "sides")
        done = await bench.agent.prompt("Read.")
        assert (done.outcome, done.changes) == ("finished", [])


@pytest.mark.anyio
async def test_the_model_hears_once_of_each_way_in_which_the_disk_leaves_its_history(paths, project):
    read = call("read", path="a")
    steps = [bash("echo 1 > a"), "One.", bash("echo 2 > a"), bash("echo 2 > b"), "Two."]
    steps += ["Kept.", "Talk.", read, "Read."]
    async with open_bench(paths, *steps, "Taken.", bash("true"), "Half.") as bench:
        agent = bench.agent
        await agent.prompt("One")
        one = agent.session.head
        await agent.prompt("Two")
        assert "system-note" not in bench.told()
        half_way = agent.session.path_to(agent.session.head)[-4].id  # the first of two results

        await agent.branch(one)
        await agent.prompt("Go on")
        assert "left them: a (changed), b (new)." in bench.told()

        (project / "b").unlink()
        await agent.prompt("Talk")  # it calls nothing, so the news waits
        await agent.prompt("Read")
        assert "left them: b (gone)." in bench.told()

        assert "Took from" in (await agent.prompt(f"/take {one} a")).text
        await agent.prompt("And now?")
        assert f"{one}: a." in bench.told() and (project / "a").read_text() == "1\n"

        await agent.branch(half_way, restore_files=True)
        await agent.prompt("From the middle")
        assert "a (changed), b (gone)" in bench.told(-2) and "system-note" not in bench.told()


@pytest.mark.anyio
async def test_diff_and_take_explain_bad_input(paths):
    async with open_bench(paths, bash("echo 1 > a"), "Done.") as bench:
        agent = bench.agent
        assert "no prompt has run" in (await agent.prompt("/diff")).reason
        await agent.prompt("Go.")
        start = first_prompt(agent.session)
        causes = {"/diff zz": "No entry", "/diff a b c": "one or two", '/diff "': "quote", "/take": "ENTRY PATH"}
        causes |= {f"/take {start}": "ENTRY PATH", f"/take {start} nope": "no checkpoint has nope"}
        for line, cause in causes.items():
            assert cause in (await agent.prompt(line)).reason
        assert (await agent.prompt(f"/diff now {start} --stat")).text == "a  +0 -1, deleted\n1 file, +0 -1"


def test_a_patch_has_true_values_and_all_else_has_blanks(pi, server, project):
    put(project, {".gitignore": ".env\n", ".env": f"API_TOKEN={OLD_KEY}\n", "a.py": "x = 1\n"})
    put(project, {".next": f"API_TOKEN={NEW_KEY}\n"})
    server.script(server_call("bash", command="mv .next .env; sed -i s/1/2/ a.py"), "Done.")
    run = pi("-p", "--name", "work", "--mode", "json", "Go")
    assert run.stderr == "pi-agent: 3 files, +2 -3: .env, .next, a.py\n"
    assert json.loads(run.stdout.splitlines()[-1])["changes"][2]["path"] == "a.py"

    shown = pi("-c", "-p", "/diff").stdout
    patch = pi("sessions", "diff", "work")
    (project / ".env").unlink()
    pi("sessions", "export", "work", "-o", "../out.html")
    page = (project.parent / "out.html").read_text()
    for text in (shown, page):
        assert f"+API_TOKEN={BLANK}" in text and "+x = 2" in text and OLD_KEY not in text and NEW_KEY not in text
    git_apply(project, shown.encode(), "--reverse")
    assert sorted(file.name for file in project.iterdir()) == [".gitignore", "a.py"]
    git_apply(project, shown.encode())

    assert BLANK not in patch.stdout and "true values of .env" in patch.stderr
    taken = pi("sessions", "take", "work", json.loads(run.stdout.splitlines()[1])["message"]["id"], ".env", "--yes")
    assert taken.returncode == 0 and OLD_KEY in (project / ".env").read_text()
    git_apply(project, patch.stdout.encode(), "--include=.env")
    assert (project / ".env").read_text() == f"API_TOKEN={NEW_KEY}\n"


def test_an_export_blanks_what_was_stored_with_its_secrets(pi, paths, project):
    put(project, {"deep/er/.env": f"API_TOKEN={NEW_KEY}\n"})
    lines = [
        f"{'Use this. ' * 5}{NEW_KEY}",  # a row cuts it short
        Assistant([ToolCall("1", "bash", {"command": "cat .env"})]),
        ToolResult("1", "bash", [Text(f"DB_PASSWORD={OLD_KEY}")]),
        Assistant([Text(f"It is {OLD_KEY}.")]),
    ]
    session = store(project_folder(paths), project, *lines)
    pi("sessions", "export", session.id, "-o", "out.html")
    for text in ((project / "out.html").read_text(), pi("sessions", "show", session.id).stdout):
        assert f"It is {BLANK}." in text and OLD_KEY[:6] not in text and NEW_KEY[:6] not in text
