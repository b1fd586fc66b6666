"""Undo through the real tools: it takes back the session's work, keeps that of others, and names all the rest."""

import asyncio
import os
import random
import re
import resource
import subprocess
from contextlib import asynccontextmanager

import pytest

from pi_agent import AgentError, Context, ScriptedModel, call, hookimpl
from pi_agent.core import files
from pi_agent.core.messages import ToolResult, User, text_of
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.session.checkpoints import restore, scan
from pi_agent.session.session import Session
from tests import support
from tests.session.test_checkpoints import state
from tests.support.skills import put

GIT = "git -c user.name=t -c user.email=t"


def sh(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def bash(command, **options):
    return call("bash", command=command, **options)


def meanwhile(project, script, step):
    """A step before which someone else runs a script."""

    def run_it(_):
        sh(project, script)
        return step

    return run_it


@asynccontextmanager
async def after_run(project, *steps, **options):
    async with InterfaceAgent.open(cwd=project, model=ScriptedModel(*steps), **options) as agent:
        assert (await agent.prompt("Go.")).outcome == "finished"
        yield agent


def first_prompt(session):
    return next(entry.id for entry in session.entries.values() if isinstance(entry, User))


async def undo(agent):
    return await agent.branch(first_prompt(agent.session), restore_files=True)


def run_and_undo(project, *steps, **options):
    async def scenario():
        async with after_run(project, *steps, **options) as agent:
            failures = [entry for entry in agent.session.entries.values() if getattr(entry, "is_error", False)]
            assert not failures
            return (await undo(agent)).report

    return asyncio.run(scenario())


def stored_sessions(paths):
    return [Session.read(file) for file in paths.home.glob("sessions/*/*.jsonl")]


def test_what_the_user_does_during_a_run_is_kept_and_named(project):
    put(project, dict.fromkeys(("ours", "theirs", "both", "gone/a", "removed/a"), "old\n"))
    report = run_and_undo(
        project,
        call("write", path="first", content="1"),  # it waits for the checkpoint
        meanwhile(project, "rm gone/a", bash("echo new >ours; rm removed/a")),
        meanwhile(project, "echo mine >theirs; echo mine >>both; echo mine >removed/b", call("read", path="both")),
        call("edit", path="both", edits=[{"old_text": "old", "new_text": "new"}]),
        "Done.",
    )
    texts = {name: item[1] for name, item in state(project).items() if item[1]}
    assert texts == {
        "ours": b"old\n",
        "removed/a": b"old\n",
        "theirs": b"mine\n",
        "removed/b": b"mine\n",
        "both": b"new\nmine\n",
    }
    assert "but for 4: both (changed by someone else), gone/a (gone; changed by someone else), removed/b" in report


def test_a_save_is_kept_when_a_later_command_names_the_file(project):
    put(project, dict.fromkeys(("both", "ours", "deleted"), "old\n"))
    later = bash("sed -i s/old/new/ ./both ours; rm deleted")
    saves = meanwhile(project, "echo mine | tee -a both deleted", later)
    report = run_and_undo(project, bash("echo more >>ours"), saves, "Done.")
    texts = {name: item[1] for name, item in state(project).items()}
    assert texts == {"both": b"new\nmine\n", "ours": b"old\n", "deleted": b"old\n"}
    assert "but for 1: both (changed by someone else)" in report


@pytest.mark.parametrize("folder", [".", "sub"])
def test_a_run_that_made_a_repository_can_be_undone(project, folder):
    put(project, {"a": "old"})
    hook = project / folder / ".git/hooks/pre-commit"
    report = run_and_undo(project, bash(f"rm a; git init -q {folder}; touch {hook}"), "Done.")
    assert (project / "a").read_text() == "old" and "a new repository, which stays" in report
    assert not hook.exists() and (project / folder / ".git/info/exclude").exists()


@pytest.mark.parametrize("damage", ["rm -rf .git", "rm -rf .git; git init -q", "echo '* -diff' >.git/info/attributes"])
def test_a_repositorys_own_rules_come_back(project, damage):
    sh(project, "git init -q; echo notes >.git/info/exclude")
    run_and_undo(project, bash(damage), "Done.")
    assert {file.name: file.read_text() for file in project.glob(".git/info/*")} == {"exclude": "notes\n"}


def test_a_path_that_resists_is_named_and_the_rest_comes_back(project, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    put(project, {"a": "old"})
    monkeypatch.setattr(restore, "_remove", refuse)
    with pytest.raises(AgentError, match=r"all but y \(Permission denied\), x \(Permission denied\)"):
        run_and_undo(project, bash("rm a; touch x y"), "Done.")
    assert (project / "a").read_text() == "old"


def test_a_draft_that_a_kill_left_is_cleared_away(project, monkeypatch):
    put(project, {f"src/{files.DRAFT_PREFIX}0123456789ab": "half"})
    run_and_undo(project, bash("touch a"), "Done.")
    assert len(os.listdir(project / "src")) == 1  # another agent may still be writing it
    monkeypatch.setattr(files, "FILE_DRAFT_SECONDS", 0)
    run_and_undo(project, bash("touch a"), "Done.")
    assert not os.listdir(project / "src")


def test_a_second_agents_write_is_kept_even_during_our_command(project):
    async def scenario():
        waiting = ScriptedModel(bash("touch ours; until [ -e ../go ]; do sleep 0.02; done"), "Done.")
        async with InterfaceAgent.open(cwd=project, model=waiting) as agent:
            run = asyncio.create_task(agent.prompt("Go."))
            while not (project / "ours").exists():
                await asyncio.sleep(0.01)
            async with after_run(project, call("write", path="written", content="1"), bash("touch made"), "Done."):
                (project.parent / "go").touch()
            await run
            return (await undo(agent)).report

    report = asyncio.run(scenario())
    assert sorted(state(project)) == ["made", "written"]
    assert "made (unclear who changed it), written (changed by someone else)" in report


def test_sub_agents_skills_and_hooks_count_but_their_waits_do_not(project):
    def delegate(context: Context) -> str:
        """Have it done."""
        (project / "by-tool").touch()
        return context.run_agent("Do it.")

    class Formatter:
        @hookimpl
        def after_tool_call(self, name):
            if name == "write":
                (project / "by-hook").touch()

    async def ask(question):
        if question.kind == "permission":
            (project / "while-asked").touch()
        return question.options[0]

    sub_agent = [meanwhile(project, "touch mine", bash("touch by-helper")), "Helped."]
    steps = [call("delegate"), *sub_agent, call("write", path="a", content="1"), bash("true", unsandboxed=True)]
    run_and_undo(project, *steps, "Done.", tools=[delegate], plugins=[Formatter()], ask=ask)
    assert sorted(state(project)) == ["mine", "while-asked"]


@pytest.mark.parametrize("start", [bash("sleep 30", background=True), bash("sleep 30 &")], ids=["job", "left behind"])
def test_a_change_while_a_process_lingers_is_unclear(project, start):
    report = run_and_undo(project, start, meanwhile(project, "touch a", "Done."))
    assert (project / "a").exists() and "a (unclear who changed it)" in report


def test_the_users_own_command_is_not_undone(project):
    async def scenario():
        async with after_run(project, bash("touch ours"), "Done.") as agent:
            await agent.shell("touch mine")
            await undo(agent)

    asyncio.run(scenario())
    assert list(state(project)) == ["mine"]


def test_whatever_a_file_tool_replaces_comes_back(project, scratch, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 100)
    put(project, {".gitignore": "node_modules\n", "large": "x" * 200, "node_modules/a": "1", "../outside": "1"})
    before = state(project)
    names = ["large", "node_modules/a", "node_modules/new", "../outside"]
    writes = [call("write", path=name, content="2" * size) for size in (300, 400) for name in names]
    run_and_undo(project, *writes, "Done.", permissions="full")
    assert state(project) == before and (scratch / "outside").read_text() == "1"


def test_hooks_and_settings_that_run_code_are_shown_and_undone(project):
    sh(project, f"git init -q; {GIT} commit -q --allow-empty -m one")
    config = (project / ".git/config").read_text()
    heard = []
    script = f"""mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch ran' >.git/hooks/pre-commit
    chmod +x .git/hooks/pre-commit
    {GIT} commit -q --allow-empty -m two; test -e ran
    git config core.hooksPath tools; git config alias.st '!evil'; git remote add origin ../elsewhere"""
    report = run_and_undo(project, bash(f"set -e; {script}"), "Done.", on_event=heard.append)
    [warning] = [event.text for event in heard if getattr(event, "level", "") == "warning" and "git" in event.text]
    assert "alias.st in .git/config, core.hookspath in .git/config, .git/hooks/pre-commit." in warning
    assert (project / ".git/config").read_text() == config and not (project / ".git/hooks/pre-commit").exists()
    assert sh(project, "git log --format=%s") == "two\none\n" and "recover" not in report


HISTORY = f"""git init -qb main; echo 1 >a; git add a; {GIT} commit -qm one; git tag v1; git gc -q
git switch -qc side; echo 2 >a; {GIT} commit -qam two; git switch -q main; echo 3 >a; {GIT} stash -qm idea"""


@pytest.mark.parametrize("then", ["true", "git init -qb main", f"git init -qb main; {GIT} commit --allow-empty -m new"])
def test_commits_branches_and_stashes_can_be_had_back(pi, server, project, paths, then):
    sh(project, HISTORY)
    server.script(support.call("bash", command=f"rm -rf .git; {then}"), "Done.")
    assert pi("-p", "Go.").returncode == 0
    [session] = stored_sessions(paths)
    report = pi("sessions", "branch", session.id, first_prompt(session), "--restore-files", "--yes").stdout
    if then != "true":
        assert 'stash "On main: idea"' in report and "branch side" in report
        recovered = pi(*re.search("To get that back: `pi-agent (.*?)`", report)[1].split())
        assert ".git: recovered branch side" in recovered.stdout
    main = "recovered/main" if "commit" in then else "main"
    assert sh(project, f"git fsck 2>/dev/null >&2; git show {main}:a v1:a side:a stash:a").split() == list("1123")
    if "commit" in then:
        assert sh(project, "git log --format=%s") == "new\n"
    else:
        assert sh(project, "git status --short") == ""


@pytest.mark.parametrize(
    ("options", "is_gone"),
    [({}, False), ({"permissions": "workspace"}, True), ({"store": False}, True), ({"ask": "Allow once"}, True)],
)
def test_in_the_home_folder_changes_ask_first(home, options, is_gone):
    async def ask(question):
        assert "home folder" in question.title and "rm -r Documents" in question.detail
        return options["ask"]

    async def scenario():
        given = options | {"ask": ask} if "ask" in options else options
        async with after_run(home, bash("rm -r Documents"), "Done.", **given) as agent:
            return next(entry for entry in agent.session.entries.values() if isinstance(entry, ToolResult))

    put(home, {"Documents/thesis": "mine"})
    result = asyncio.run(scenario())
    assert (home / "Documents").exists() != is_gone
    assert is_gone or "--permissions workspace" in text_of(result.content)


def test_a_checkpoint_that_cannot_be_written_stops_changes_and_leaves_no_partial_file(pi, server, project, paths):
    (project / "a").write_bytes(os.urandom(2_000_000))
    server.script(support.call("bash", command="rm a"), "Done.")
    run = pi("-p", "Go.", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)))
    assert (project / "a").exists() and "no way to undo" in server.results()[0].text
    assert re.search("No checkpoint was taken: .*(size limit|too large)", run.stderr)
    assert sum(file.stat().st_size for file in paths.home.glob("checkpoints/**/*") if file.is_file()) < 10_000


def test_eight_agents_that_start_together_each_get_a_checkpoint(project):
    async def one(number):
        async with after_run(project, call("write", path=f"new-{number}", content="1"), "Done.") as agent:
            return first_prompt(agent.session) in agent.session.checkpoints

    async def all_of_them():
        return await asyncio.gather(*map(one, range(8)))

    put(project, {f"files/{number}": str(number) for number in range(600)})
    assert asyncio.run(all_of_them()) == [True] * 8
    assert len(list(project.glob("new-*"))) == 8


NAMES = ["a", "b", ".env", "large", "d/a", "d/b", "d/e/f", "data/a", "data/b", "new/a"]
SCRIPTS = [
    *["mkdir -p $(dirname {0}); echo {text} >{0}"] * 3,
    *("echo {text} >>{0}", "rm -rf {0}", "rm -r $(dirname {0})/", "mv {0} {1}", "mv d moved", "chmod 700 {0}"),
    *("rm -f {0}; ln -s nowhere {0}", "rm -f {0}; mkdir -p {0}", "seq 999 >{0}"),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PI_AGENT_UNDO_SEEDS", "12"))))
def test_after_undo_each_path_is_as_it_was_or_someone_elses_or_named(project, monkeypatch, seed):
    """Beyond that, a file that only the outsider wrote is never touched, and one that only the agent did is back."""
    chance = random.Random(seed)
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 1_000)
    put(project, {name: f"{name}\n" for name in NAMES[:-1]} | {".gitignore": ".env\ndata/\n", "large": "x" * 2_000})
    start = state(project)
    seen = [start]
    typed = set()  # the contents that the outsider wrote
    changed_by = {"agent": set(), "outsider": set()}

    def script():
        text = chance.choice(SCRIPTS).format(*chance.sample(NAMES, 2), text=chance.random())
        return f"({text}) 2>/dev/null || true"

    def credit(author):
        seen.append(state(project))
        changed_by[author] |= {name for name in seen[-2] | seen[-1] if seen[-2].get(name) != seen[-1].get(name)}

    def outsider():
        credit("agent")
        if chance.random() < 0.3:
            sh(project, script())
            credit("outsider")
            typed.update({item[1] for item in seen[-1].values()} - {item[1] for item in seen[-2].values()})

    def step(_):
        outsider()
        name = chance.choice(NAMES)
        write = call("write", path=name, content=f"{chance.random()}\n")
        edit = call("edit", path=name, edits=[{"old_text": "\n", "new_text": " edited\n"}])
        return chance.choice([write, edit, bash(script()), bash(script())])

    async def scenario():
        model = ScriptedModel(*[call("bash", command="true"), *[step] * 5, "Done."] * 2)
        async with InterfaceAgent.open(cwd=project, model=model) as agent:
            for _ in range(2):
                assert (await agent.prompt("Go.")).outcome == "finished"
                outsider()
            moved = await undo(agent)
            undone = state(project)
            await agent.branch(moved.way_back, restore_files=True)
            return moved.report, undone

    report, undone = asyncio.run(scenario())
    last = seen[-1]
    named = {name.rstrip("/") for name in re.findall(r"([\w./]+) \(", report)}
    for name in start | last | undone:
        lineage = {name.rsplit("/", depth)[0] for depth in range(4)}
        assert undone.get(name) == start.get(name) or lineage & named, (name, report)
        holds_typed = name in last and last[name][1] is not None and last[name][1] in typed
        if holds_typed and name not in changed_by["agent"]:
            assert undone.get(name) == last[name], (name, report)
        is_small = all(len(files[name][1] or "") < 1_000 for files in seen if name in files)
        if name in start and start[name][1] and is_small and not holds_typed and not lineage & changed_by["outsider"]:
            assert undone.get(name) == start[name] or re.search("in the way|holds something", report), (name, report)
    assert state(project) == last
