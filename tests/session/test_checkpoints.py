"""Checkpoints bring back exactly what they stored, and never harm what they did not."""

import asyncio
import errno
import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Text, ToolResult, User
from pi_agent.session.branching import branch
from pi_agent.session.catalog import delete_session, fork_session
from pi_agent.session.checkpoints import cleaning, layout, recorder, rewind, scan
from pi_agent.session.checkpoints.points import remember_files
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.recovery import recoveries
from pi_agent.session.checkpoints.rewind import KEEP, RESTORE, RESTORE_ALL
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.locate import project_folder
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows


class Work:
    """Stands in for the agent: a prompt runs a script in the project, with a checkpoint before and after."""

    def __init__(self, paths, session=None):
        self.paths, self.events = paths, []
        self.session = session or Session.create(project_folder(paths), paths.project)
        self.checkpoints = Checkpoints(paths, self.events.append)

    def prompt(self, script="true"):
        async def take(entry):
            self.checkpoints.begin(self.session, entry.id)
            await self.checkpoints.settle()
            return entry

        asked = asyncio.run(take(self.session.append(User([Text(script)]))))
        journal = self.checkpoints.journal
        span = journal.begin("command")
        self.sh(script)
        journal.end(span)
        self.session.append(ToolResult("call", "bash", []))
        return asked, asyncio.run(take(self.session.append(Assistant([Text("Done.")]))))

    def sh(self, script):
        identity = {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        subprocess.run(["sh", "-ec", script], cwd=self.paths.project, env={**os.environ, **identity}, check=True)

    def go(self, entry, restore=True, confirm=None, **options):
        move = branch(self.session, entry, self.checkpoints, restore_files=restore, confirm=confirm, **options)
        return asyncio.run(move)

    def read(self, name):
        return (self.paths.project / name).read_text().strip()

    @property
    def notices(self):
        return [event.text for event in self.events if hasattr(event, "level")]


@pytest.fixture
def work(paths):
    work = Work(paths)
    yield work
    work.session.close()


def state(folder):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {
        str(path.relative_to(folder)): (stat.filemode(path.lstat().st_mode), content(path))
        for path in folder.rglob("*")
    }


def stored_bytes(paths):
    command = ["git", "--git-dir", Store(paths).folder, "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, capture_output=True).stdout


ROUND_TRIPS = {
    "edit, create, delete": ("echo 1 >a; echo 1 >b", "echo 2 >a; rm b; mkdir -p c/d; echo 2 >c/d/e"),
    "from nothing": ("true", "echo 1 >a"),
    "modes": ("echo 1 >a; echo 1 >b; chmod 600 a; chmod 640 b; mkdir -m 700 d", "chmod 755 a d; rm b"),
    "links": ("ln -s nowhere a; ln -s / b; echo 1 >c", "rm a b c; echo 2 >a; ln -s . b; ln -s a c"),
    "file and folder swap": ("echo 1 >a; mkdir b; echo 1 >b/c", "rm -r a b; mkdir a; echo 2 >a/c; echo 2 >b"),
    "folder becomes a link": ("mkdir a ../out; echo 1 >a/b", "rm -r a; ln -s ../out a"),
    "empty folders": ("mkdir a b", "rmdir a; touch b/c; mkdir d"),
    "read-only folder": ("mkdir a; echo 1 >a/b; chmod 555 a", "chmod 755 a; echo 2 >a/b; touch a/c; chmod 500 a"),
    "attributes": (
        r"echo '* text eol=crlf ident working-tree-encoding=UTF-16' >.gitattributes; printf '$Id$\r\n\n\0' >a",
        "rm a",
    ),
    "same size and time": ("echo 1 >a; touch -t 200001010000 a", "echo 2 >a; touch -t 200001010000 a"),
    "nested repository": ("git init -q a; cd a; echo 1 >b; git add b; git commit -qm b", "echo 2 >a/b; touch a/c"),
    "submodule": (
        "git init -q ../s; cd ../s; echo 1 >b; git add b; git commit -qm b; cd ../project; git init -q; "
        "git -c protocol.file.allow=always submodule -q add ../s a",
        "echo 2 >a/b",
    ),
    "ignored": (
        "printf '.env\\ndata/' >.gitignore; echo 1 >.env; mkdir data; echo 1 >data/a",
        "echo 2 >.env; rm data/*",
    ),
    "ignored then": ("echo a >.gitignore; echo 1 >a", "rm .gitignore; echo 2 >a"),
    "ignored now": ("echo 1 >a", "echo a >.gitignore; echo 2 >a"),
    "renamed folder": ("mkdir -p a/b; echo 1 >a/b/c", "mv a z"),
    "tracked but ignored": (
        "git init -q; echo out >.gitignore; mkdir out; echo 1 >out/a; git add -f out/a",
        "echo 2 >out/a",
    ),
}


@pytest.mark.parametrize(("before", "change"), ROUND_TRIPS.values(), ids=ROUND_TRIPS)
def test_a_restore_is_exact_in_both_directions(work, project, scratch, before, change):
    work.sh(before)
    old = state(project)
    asked, answered = work.prompt(change)
    new = state(project)
    work.go(asked)
    assert state(project) == old != new
    work.go(answered)
    assert state(project) == new
    assert not work.notices and not list(scratch.glob("out/*"))


def test_odd_names_come_back_and_are_shown_as_text(work, project):
    names = ["-rf", ":(glob)*", 'a "b"\\', "new\nline", "\x1b[31m", "%41", "é" * 127, "git~1", ".git.", " "]
    names += [os.fsdecode(b"caf\xe9")] if os.uname().sysname == "Linux" else []
    for name in names:
        (project / name).write_bytes(os.fsencode(name))
    old = state(project)
    asked, _ = work.prompt("find . -mindepth 1 -delete")
    restored = work.go(asked).restored
    assert state(project) == old
    assert len(restored) == len(names) and all(str(change).isprintable() for change in restored)


def test_an_old_file_is_read_again_only_when_it_changes(work, monkeypatch):
    monkeypatch.setattr(layout, "_FINE_TICK", 0)
    work.sh("echo 1 >a; echo 1 >b; touch -t 200001010000 a")
    time.sleep(0.02)
    first, _ = work.prompt("echo 2 >a; touch -t 200001010000 a; chmod 600 b")
    second, _ = work.prompt()
    third, _ = work.prompt("rm a b")
    trees = work.session.checkpoints
    assert trees[first.id] != trees[second.id] == trees[third.id]
    work.go(third)
    assert (work.read("a"), work.read("b")) == ("2", "1")


@pytest.mark.parametrize(
    "rule",
    [
        "echo secret >.gitignore",
        "git init -q; echo secret >.git/info/exclude",
        "git init -q d; echo secret >d/.git/info/exclude",
        "mkdir -p ~/.config/git; echo secret >~/.config/git/ignore",
        "echo secret >~/rules; git config --global core.excludesFile '~/rules'",
        "git init -q ../m; echo secret >../m/.git/info/exclude; git -C ../m commit -q --allow-empty -m m; "
        "git -C ../m worktree add -q ../project",
    ],
)
def test_ignored_folders_that_can_be_rebuilt_are_never_stored_or_deleted(work, paths, rule):
    work.sh(f"{rule.replace('secret', 'node_modules')}; mkdir -p d/node_modules; echo hunter2 >d/node_modules/a")
    work.sh("echo public >a; mkdir env; echo '*' >env/.gitignore; echo hunter3 >env/pyvenv.cfg")
    asked, _ = work.prompt("echo hunter4 >d/node_modules/a; mkdir -p d/new/node_modules; touch d/new/b")
    report = work.go(asked).report
    assert (work.read("d/node_modules/a"), os.listdir(paths.project / "d/new")) == ("hunter4", ["node_modules"])
    assert b"public" in stored_bytes(paths) and b"hunter" not in stored_bytes(paths)
    assert "d/new/node_modules (can be rebuilt)" in report and "do not cover d/node_modules (can be rebuilt)" in report


BIG = "head -c 2000 /dev/zero >a"
UNSTORED = {
    "in a folder too full then": ("echo a/ >.gitignore; mkdir a; touch a/b a/c a/d", "rm .gitignore a/b"),
    "in a folder too full now": ("echo a/ >.gitignore; mkdir a; echo 1 >a/b", "echo 2 >a/b; touch a/c a/d"),
    "too large then": (BIG, "echo 2 >a"),
    "too large now": ("echo 1 >a", BIG),
    "new and too large": ("true", BIG),
    "now a folder with a large file": ("echo 1 >a", f"rm a; mkdir a; {BIG}/b"),
    "a pipe": ("echo 1 >a", "rm a; mkfifo a"),
}


@pytest.mark.parametrize(("before", "change"), UNSTORED.values(), ids=UNSTORED)
def test_what_either_checkpoint_skipped_is_left_alone(work, project, monkeypatch, before, change):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(scan, "MAX_IGNORED_FOLDER_FILES", 3)
    work.sh(before)
    asked, _ = work.prompt(f"{change}; touch other")
    wanted = {name: item for name, item in state(project).items() if name.startswith("a")}
    assert re.search(r"but for \d: a/? \(", work.go(asked).report)
    assert {name: item for name, item in state(project).items() if name not in (".gitignore",)} == wanted


def test_the_project_cannot_make_git_run_code_and_its_repository_is_untouched(work, project, scratch, monkeypatch):
    work.sh(
        f"""printf '#!/bin/sh\\ntouch {scratch}/ran' >../hook; chmod +x ../hook
        for repository in . nested; do (
            git init -q $repository; cd $repository; mkdir -p .git/hooks
            echo 1 >a; echo log >.gitignore; touch log; git add a; git commit -qm a; echo '* filter=f' >.gitattributes
            for key in core.fsmonitor filter.f.clean filter.f.smudge; do git config $key {scratch}/hook; done
            for hook in post-index-change reference-transaction; do cp {scratch}/hook .git/hooks/$hook; done
        ) done; git config --global core.fsmonitor {scratch}/hook"""
    )
    work.sh("mkdir bin; cp ../hook bin/git")
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    old = state(project)
    for name, place in {"DIR": "", "INDEX_FILE": "index", "OBJECT_DIRECTORY": "objects", "WORK_TREE": "hooks"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(project / ".git" / place))
    asked, _ = work.prompt("echo 2 >a; echo 2 >nested/a")
    work.go(asked)
    assert state(project) == old and not (scratch / "ran").exists()


def test_sessions_and_the_home_are_never_stored_or_rewound(project):
    paths = Paths.find(project, project / ".home")
    work = Work(paths, Session.create(project / "sessions", project))
    asked, _ = work.prompt("echo hunter2 >.home/keys.toml; echo 1 >sessions/data.jsonl")
    other = work.session.fork(project / "more", project)
    work.go(asked)
    assert other.path.exists() and not (project / "sessions/data.jsonl").exists()
    assert Session.read(work.session.path).entries == work.session.entries
    assert work.read(".home/keys.toml") == "hunter2" and b"hunter2" not in stored_bytes(paths)


def test_in_the_agents_own_home_skills_are_rewound_and_keys_are_not_stored(project):
    work = Work(Paths.find(project, project))
    work.sh("echo hunter2 >keys.toml")
    asked, _ = work.prompt("mkdir skills; touch skills/a.py")
    assert [str(change) for change in work.go(asked).restored] == ["delete skills/", "delete skills/a.py"]
    assert b"hunter2" not in stored_bytes(work.paths)


def test_a_restore_asks_first_and_changes_only_what_it_listed(work):
    async def answer(question):
        questions.append(question.detail)
        work.sh(f"echo mine {len(questions)} >notes")
        return answers.pop(0)

    questions, answers = [], [None, KEEP, RESTORE_ALL]
    asked, answered = work.prompt("echo 1 >a")
    assert not work.go(asked, confirm=answer).moved and work.session.head == answered.id
    assert work.go(asked, confirm=answer).text == "echo 1 >a" and work.read("a") == "1"
    moved = work.go(asked, confirm=answer)
    assert questions[0] == "delete a" and list(state(work.paths.project)) == ["notes"]
    assert "but for 1: notes (changed while you were asked)" in moved.report
    work.go(work.session.entries[moved.way_back])
    assert (work.read("a"), work.read("notes")) == ("1", "mine 3")


def test_a_branch_left_without_a_restore_still_brings_its_files_back(work):
    asked, red = work.prompt("echo red >a")
    work.go(asked, restore=False)
    _, blue = work.prompt("echo blue >a")
    for passing in (red, blue):
        work.go(passing, restore=False)
    work.go(red)
    assert work.read("a") == "red"
    work.go(blue)
    assert work.read("a") == "blue"


def test_no_state_is_lost_when_one_place_is_left_twice(work):
    asked, answered = work.prompt("echo agent >a")
    work.go(asked)
    work.go(answered)
    work.sh("echo mine >a")
    work.go(asked)
    work.go(answered)
    assert work.read("a") == "mine"
    entries = [work.session.entries[key] for key in work.session.checkpoints]
    held = {work.go(entry, everything=True) and str(state(work.paths.project)) for entry in entries}
    assert any("agent" in text for text in held)


def test_each_entry_gets_the_nearest_files(work):
    _, first = work.prompt("echo 1 >a")
    _, second = work.prompt("echo 2 >a")
    work.prompt("echo 3 >a")
    work.go(work.session.entries[second.parent])
    assert work.read("a") == "2"
    work.go(first)
    assert work.read("a") == "1"


def test_checkpoints_belong_to_one_folder_and_one_session(work, paths, scratch):
    asked, _ = work.prompt("echo 1 >a")
    (scratch / "twin").mkdir()
    twin = Work(Paths.find(scratch / "twin", paths.home))
    assert twin.session.checkpoints[twin.prompt("echo mine >b")[0].id] == work.session.checkpoints[asked.id]
    assert "No file was restored" in Work(twin.paths, work.session).go(asked).report and twin.read("b") == "mine"
    renamed = Work(Paths.find(paths.project.rename(scratch / "renamed"), paths.home), work.session)
    assert [str(change) for change in renamed.go(asked).restored] == ["delete a"]


def test_passing_through_an_entry_never_changes_its_files(work):
    (first, v1), (second, v2) = work.prompt("echo v1 >f"), work.prompt("echo v2 >f")
    work.go(second, restore=False)
    way_back = work.go(first).way_back
    work.go(v2, restore=False)  # the end of a branch, but with another entry's files
    for entry, text in ((v1, "v1"), (work.session.entries[way_back], "v2"), (v1, "v1"), (v2, "v2")):
        work.go(entry)
        assert work.read("f") == text


def test_the_end_of_a_branch_takes_hand_edits_and_stays_its_last_row(work):
    asked, answered = work.prompt("echo agent >a")
    work.sh("echo mine >b")
    assert work.go(asked).way_back == answered.id == tree_rows(work.session)[-1].id
    work.go(answered)
    assert (work.read("a"), work.read("b")) == ("agent", "mine")


def test_the_users_file_stays_through_consecutive_restores(work, paths):
    (first, _), (second, tip) = work.prompt("echo 1 >a"), work.prompt("echo .env >.gitignore")
    work.sh("echo hunter2 >.env")
    for entry in (second, first, second, tip):
        work.go(entry)
        work.session.close()
        work.session = Session.open(work.session.path)
        assert work.read(".env") == "hunter2"


def test_what_was_never_stored_is_reported_as_lost(work, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 1000)
    work.sh(f"{BIG}; cp a b; cp a c")
    report = work.go(work.prompt("rm a; echo 1 >>b")[0]).report
    assert "but for 2: a (gone; too large to store), b (too large to store)." in report


def test_the_question_counts_and_sets_apart_what_the_agent_did_not_do(work, project):
    async def dismiss(question):
        questions.append(question)

    questions = []
    work.sh("git init -q; echo 1 >a; echo 1 >b")
    first, _ = work.prompt("echo 2 >a")
    work.sh("echo mine >b")
    second, _ = work.prompt("touch z")
    work.go(second, confirm=dismiss)
    work.sh("touch y; git commit -q --allow-empty -m m")
    work.go(first, confirm=dismiss)
    plain, careful = questions
    assert plain.title == f"Restore the files as they were at that point, in {project}?\n1 to delete."
    assert (plain.options, careful.options) == ([RESTORE, KEEP], [RESTORE, KEEP, RESTORE_ALL])
    assert "1 to delete, 1 to revert. 2 that others changed" in careful.title and "HEAD has moved" in careful.title
    mark = " (changed by someone else)"
    assert careful.detail.split("\n") == ["delete z", "revert a", f"keep   b{mark}", f"keep   y{mark}"]


def test_a_cancelled_restore_still_moves_and_reports(work, project, monkeypatch):
    async def scenario():
        def cancelled_apply(*arguments):
            loop.call_soon_threadsafe(task.cancel)
            time.sleep(0.05)
            apply(*arguments)

        loop, task, apply = asyncio.get_running_loop(), asyncio.current_task(), rewind.apply
        monkeypatch.setattr(rewind, "apply", cancelled_apply)
        await branch(work.session, asked, work.checkpoints, restore_files=True, confirm=None, on_moved=heard.append)
        await asyncio.sleep(5)

    heard, (asked, answered) = [], work.prompt("touch a")
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(scenario())
    assert state(project) == {} and work.session.head is None and f"/tree {answered.id}" in heard[0].report
    assert [event.text for event in work.events][-2:] == ["Restoring the files", ""]


def test_two_agents_share_a_project(paths, project):
    async def both():
        for work, asked in zip(works, prompts, strict=True):
            work.checkpoints.begin(work.session, asked.id)
        await asyncio.gather(*(work.checkpoints.settle() for work in works))

    for number in range(300):
        (project / str(number)).write_text(str(number))
    works, old = [Work(paths), Work(paths)], state(project)
    prompts = [work.session.append(User([Text("Go.")])) for work in works]
    asyncio.run(both())
    works[0].session.close()
    delete_session(paths, works[0].session.path)
    works[1].sh("rm 1*")
    works[1].go(prompts[1], everything=True)
    assert state(project) == old and not works[0].notices + works[1].notices


def test_deleting_a_copy_of_the_file_frees_nothing(work, paths, scratch):
    asked, _ = work.prompt("echo 1 >a")
    delete_session(paths, Path(shutil.copy(work.session.path, scratch / "backup.jsonl")))
    assert work.go(asked).restored and not (scratch / "backup.jsonl").exists()


def test_deleting_frees_all_but_what_a_fork_uses(work, paths):
    work.sh("echo shared >a")
    asked, _ = work.prompt("rm a")
    fork = Work(paths, fork_session(paths, work.session, project_folder(paths)))
    work.prompt("echo private >a")
    work.session.close()
    assert b"private" in stored_bytes(paths)
    delete_session(paths, work.session.path)
    assert b"private" not in stored_bytes(paths)
    fork.go(asked, everything=True)
    assert fork.read("a") == "shared"
    fork.session.close()
    delete_session(paths, fork.session.path)
    assert not Store(paths).folder.exists()


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_TOTAL_BYTES", "MAX_SECONDS"])
def test_a_folder_that_is_too_large_turns_checkpoints_off_with_one_line(work, monkeypatch, limit):
    monkeypatch.setattr(scan, limit, 0)
    work.prompt("echo 1 >a")
    asked, _ = work.prompt()
    work.prompt("touch b")
    assert len(work.notices) == 1 and "Checkpoints are off" in work.notices[0]
    assert "No file was restored" in work.go(asked).report


@pytest.mark.parametrize("below", [".", "someone"])
def test_the_home_folder_gets_no_checkpoints(work, paths, monkeypatch, below):
    monkeypatch.setenv("HOME", str(paths.project / below))
    work.sh("mkdir -p ~/.ssh; echo hunter2 >~/.ssh/key")
    work.prompt()
    assert len(work.notices) == 1 and "home folder" in work.notices[0] and b"hunter2" not in stored_bytes(paths)


def test_without_git_one_line_says_so(work, scratch, monkeypatch):
    (scratch / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(scratch))
    work.prompt()
    work.prompt()
    assert work.notices == ["Checkpoints are off: git is not installed."]


def test_a_damaged_store_changes_nothing_and_mends_itself(work, paths):
    work.sh("echo 1 >a")
    asked, _ = work.prompt("echo 2 >a; touch b")
    blob = Store(paths).listing(work.session.checkpoints[asked.id])[b"a"].blob.decode()
    Path(Store(paths).folder, "objects", blob[:2], blob[2:]).unlink()
    with pytest.raises(AgentError, match="is damaged"):
        work.go(asked)
    assert sorted(state(paths.project)) == ["a", "b"]
    shutil.rmtree(Store(paths).folder / "objects")
    work.prompt()
    later, _ = work.prompt("rm a")
    work.go(later)
    assert work.read("a") == "2" and len(work.notices) <= 1


def test_a_cancelled_wait_leaves_the_checkpoint_running_and_close_ends_it(work, monkeypatch):
    async def interrupt():
        first, second = (work.session.append(User([Text("Go.")])) for _ in range(2))
        work.checkpoints.begin(work.session, first.id)
        waiting = asyncio.create_task(work.checkpoints.settle())
        await asyncio.sleep(0)
        waiting.cancel()
        await work.checkpoints.settle()
        work.checkpoints.begin(work.session, second.id)
        monkeypatch.setattr(recorder, "_CLOSING_SECONDS", 0)
        await work.checkpoints.close()
        assert list(work.session.checkpoints) == [first.id]

    asyncio.run(interrupt())
    assert not work.notices


@pytest.mark.parametrize("history", ["away and back", "killed run"])
def test_a_hand_edit_stays_marked_as_not_the_agents(work, history):
    asked, answered = work.prompt("echo 1 >a")
    if history == "killed run":
        work.session.append(ToolResult("call", "bash", []))
    work.sh("echo mine >thesis")
    if history == "killed run":
        work.prompt()
    else:
        work.go(asked), work.go(answered)
    questions = []

    async def dismiss(question):
        questions.append(question)

    work.go(asked, confirm=dismiss)
    assert "keep   thesis (changed by someone else)" in questions[0].detail


def test_a_label_holds_the_files_of_its_moment(work):
    _, answered = work.prompt("echo 1 >a")
    work.sh("echo mended >a")
    asyncio.run(remember_files(work.session, work.checkpoints))
    work.prompt("echo 3 >a")
    work.go(answered)
    assert work.read("a") == "mended"


def test_a_run_that_outgrew_the_limit_can_be_undone_once_that_is_cleared_up(work, monkeypatch):
    monkeypatch.setattr(scan, "MAX_TOTAL_BYTES", 100)
    work.sh("echo good >a")
    asked, _ = work.prompt("echo bad >a; seq 1000 >big")
    work.sh("rm big")
    work.go(asked)
    assert work.read("a") == "good"


def test_a_command_that_was_killed_with_the_agent_leaves_its_changes_in_doubt(work, paths):
    work.sh("echo 1 >a; echo 1 >b")
    asked, _ = work.prompt("touch sure")
    work.checkpoints.journal.begin("command")
    os.close(work.checkpoints.journal._file)
    work.sh("echo 2 >a; rm b")
    report = Work(paths, work.session).go(asked).report
    assert sorted(state(paths.project)) == ["a", "b"] and work.read("a") == "2"
    assert "a (unclear who changed it)" in report and "b (unclear who deleted it)" in report


def test_a_huge_ignored_folder_is_named_and_leaves_checkpoints_on(work, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 20)
    monkeypatch.setattr(scan, "MAX_IGNORED_FOLDER_FILES", 10)
    work.sh("printf 'data/\\n.env' >.gitignore; echo 1 >.env; mkdir data; cd data; touch $(seq 50)")
    report = work.go(work.prompt("rm .env data/7")[0]).report
    assert work.read(".env") == "1" and "Checkpoints do not cover data (ignored, and too large to store)" in report


def test_a_growing_database_costs_about_what_was_added(work, project, paths):
    with closing(sqlite3.connect(project / "shop.db")) as database, database:
        database.execute("create table rows (data)")
        database.executemany("insert into rows values (?)", [(os.urandom(40_000),) for _ in range(100)])
    original = (project / "shop.db").read_bytes()
    add_row = f"""{sys.executable} -Sc "import sqlite3; db = sqlite3.connect('shop.db')
db.execute('insert into rows values (1)'); db.commit()" """
    prompts = [work.prompt(add_row)[0] for _ in range(8)]
    assert sum(file.stat().st_size for file in Store(paths).folder.rglob("*") if file.is_file()) < 10_000_000
    work.go(prompts[0])
    assert (project / "shop.db").read_bytes() == original


def test_at_the_cap_the_oldest_checkpoints_go_and_a_restore_says_so(work, paths, monkeypatch):
    monkeypatch.setattr(cleaning, "MAX_STORE_BYTES", 450_000)
    prompts = [work.prompt("head -c 100000 /dev/urandom >a")[0] for _ in range(3)]
    assert all(work.checkpoints.has(work.session, tree) for tree in work.session.checkpoints.values())
    prompts += [work.prompt("head -c 100000 /dev/urandom >a")[0] for _ in range(3)]
    kept = [work.checkpoints.has(work.session, work.session.checkpoints[entry.id]) for entry in prompts]
    assert kept == [False, False, False, True, True, True]
    assert work.go(prompts[3]).restored
    assert "reached its cap" in work.go(prompts[1]).report


def test_partial_files_go_at_the_next_checkpoint_and_with_clean(work, paths):
    asked, _ = work.prompt("echo 1 >a")
    folder = Store(paths).folder
    partial = folder / "objects/pack/tmp_pack_abc"
    partial.write_bytes(b"x" * 50_000)
    (folder / "writing").touch()
    work.prompt()
    assert not partial.exists()
    partial.write_bytes(b"x" * 50_000)
    assert cleaning.clean_checkpoints(paths) > 45_000 and not partial.exists()
    assert work.go(asked).restored


@pytest.mark.parametrize("can_link", [True, False])
def test_commits_outlast_gc_and_go_with_their_session(work, paths, monkeypatch, can_link):
    def other_file_system(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    work.sh("git init -qb main; echo 1 >a; git add a; git commit -qm one; echo 2 >a; git commit -qam two")
    if not can_link:
        monkeypatch.setattr(os, "link", other_file_system)
    asked, _ = work.prompt("git reset -q --hard @~; git reflog expire --expire=now --all; git gc -q --prune=now")
    cleaning.clean_checkpoints(paths)
    assert "branch main. To get that back" in work.go(asked).report
    store = Store(paths)
    tree = work.session.checkpoints[asked.id]
    [repository] = recoveries(store, tree, store.listing(tree))
    assert repository.recover() == ["branch main, as branch recovered/main"] and not repository.recover()
    work.sh('git fsck 2>/dev/null; test "$(git show recovered/main:a) $(git show main:a)" = "2 1"')
    assert len(list(store.folder.glob("mirrors/*/*"))) == 2
    other = Work(paths)
    other.prompt()
    work.session.close()
    delete_session(paths, work.session.path)
    assert len(list(store.folder.glob("mirrors/*/*"))) == 1


def test_a_linked_worktrees_hooks_are_shown_and_undone(work, scratch):
    work.sh("git init -q ../m; git -C ../m commit -q --allow-empty -m m; git -C ../m worktree add -q ../project")
    asked, _ = work.prompt("mkdir -p ../m/.git/hooks; echo evil >../m/.git/hooks/pre-commit")
    assert "../m/.git/hooks/pre-commit" in work.notices[0]
    work.go(asked)
    assert not (scratch / "m/.git/hooks/pre-commit").exists()


def test_the_users_file_is_kept_even_after_a_run_has_renamed_it(work):
    asked, _ = work.prompt()
    work.sh("echo mine >notes")
    work.prompt("mv notes renamed")
    assert "renamed (changed by someone else)" in work.go(asked).report and work.read("renamed") == "mine"
