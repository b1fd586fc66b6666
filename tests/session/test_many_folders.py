"""Sessions and checkpoints follow a project to its worktrees and its new places, and surprise nobody there."""

import json

import pytest

from pi_agent.config.paths import Paths
from pi_agent.session.catalog import list_sessions, workplace
from pi_agent.session.checkpoints.cleaning import clean_checkpoints
from pi_agent.session.checkpoints.journal import Pinned
from pi_agent.session.checkpoints.rewind import RESTORE
from pi_agent.session.comparing import SESSION, comparison
from pi_agent.session.locate import latest_session, session_folder
from pi_agent.session.session import Session
from tests.config.test_identity import REPOSITORY, sh
from tests.session.test_checkpoints import Work, state, work  # noqa: F401
from tests.support import call
from tests.support.agents import open_bench
from tests.support.skills import WORD_COUNT, write


def test_a_worktree_lists_every_session_and_continues_its_own(work, paths, scratch):  # noqa: F811
    work.sh(f"{REPOSITORY}; git worktree add -q ../b")
    work.prompt()
    other = Work(Paths.find(scratch / "b", paths.home))
    assert latest_session(other.paths) == work.session.path
    other.prompt()
    work.prompt()
    assert latest_session(other.paths) == other.session.path
    assert len(list_sessions(paths)) == len(list_sessions(other.paths)) == 2
    assert workplace(other.paths, work.session).project == paths.project
    work.sh("git worktree remove ../b")
    assert workplace(paths, other.session) == paths


def test_a_sessions_diff_leaves_out_what_differs_between_its_worktrees(work, paths, scratch):  # noqa: F811
    work.sh(f"{REPOSITORY}; git worktree add -q ../b; echo secret >.env")
    work.prompt("echo 2 >a")
    other = Work(Paths.find(scratch / "b", paths.home), work.session)
    other.prompt("echo 2 >new")
    diff = comparison(other.session, other.checkpoints, [SESSION]).diff(other.session, other.checkpoints)
    assert [file.name for file in diff.files] == ["new"]


def test_another_worktrees_checkpoint_undoes_only_the_sessions_work(work, paths, scratch):  # noqa: F811
    async def agree(question):
        questions.append(question)
        return RESTORE

    questions = []
    work.sh(f"{REPOSITORY}; git worktree add -q ../b; echo secret >.env")
    asked, _ = work.prompt("echo 2 >a; echo 2 >new; echo 2 >both")
    other = Work(Paths.find(scratch / "b", paths.home), work.session)
    other.sh("echo 2 >a; echo 2 >new; echo mine >both; echo mine >notes")
    pointer = other.read(".git")
    at_home = state(paths.project)
    moved = other.go(asked, confirm=agree)
    assert f"another worktree, {paths.project}" in str(questions[0])
    assert sorted(state(scratch / "b")) == [".git", "a", "both", "notes"]
    assert (other.read("a"), other.read("both")) == ("1", "mine")
    other.go(asked, everything=True)
    assert sorted(state(scratch / "b")) == [".env", ".git", "a"] and other.read(".git") == pointer
    assert state(paths.project) == at_home
    sh(scratch, f"rm -r {work.checkpoints.store.folder}")  # the way back must not depend on it
    clean_checkpoints(paths)
    other.go(work.session.entries[moved.way_back], everything=True)
    assert (other.read("a"), other.read("notes")) == ("2", "mine")


def test_files_are_taken_into_the_worktree_where_the_user_is(work, pi, scratch):  # noqa: F811
    work.sh(f"{REPOSITORY}; git worktree add -q ../b")
    _, answered = work.prompt("echo 2 >a")
    work.prompt("echo 3 >a")
    work.session.close()
    run = pi("sessions", "take", work.session.id, answered.id, "a", "--yes", cwd=scratch / "b")
    assert (work.read("a"), work.read("../b/a")) == ("3", "2"), run.stderr


@pytest.mark.parametrize("wipe", ["rm -rf .git", "rm -rf .git a"])
def test_undo_works_after_the_repository_was_replaced(work, paths, wipe):  # noqa: F811
    work.sh(REPOSITORY)
    asked, _ = work.prompt(f"{wipe}; git init -q; echo 2 >a")
    later = Work(Paths.find(paths.project, paths.home), work.session)
    assert latest_session(later.paths) == work.session.path
    later.go(asked)
    assert later.read("a") == "1"


def test_a_moved_project_keeps_its_commits_and_its_session_dir_but_not_its_surroundings(paths, scratch):
    first = Work(paths, Session.create(session_folder(paths, "talks"), paths.project))
    first.sh(f"{REPOSITORY}; echo original >../outside")
    asked, _ = first.prompt()
    tree = first.checkpoints.store.save_file(first.session.id, b"../outside")
    first.checkpoints.journal.add(Pinned(b"../outside", tree, bytes(scratch / "outside")))
    first.prompt("rm -rf .git")
    first.session.close()
    sh(scratch, "mkdir far; mv project far")
    moved = Paths.find(scratch / "far/project", paths.home)
    later = Work(moved, Session.open(latest_session(moved)))
    later.go(asked)
    later.sh('test "$(git show main:a)" = 1')
    assert not (scratch / "far/outside").exists()


def test_the_worktree_flag(pi, server, project, paths):
    assert "needs a git repository" in pi("--worktree", "-p", "Go").stderr
    sh(project, "git init -qb main")
    assert "needs a commit" in pi("--worktree", "-p", "Go").stderr
    sh(
        project,
        f"{REPOSITORY}; printf '#!/bin/sh\ntouch {project}/ran' >.git/hooks/post-checkout; chmod +x .git/hooks/*",
    )
    assert "cannot name a branch" in pi("-p", "--worktree", "Fix the bug").stderr
    commit = "echo 2 >a; git -c user.name=t -c user.email=t commit -qam two"
    server.script(write("skills/words.py", WORD_COUNT), call("bash", command=commit), "Done.")
    run = pi("--worktree", "fix/a", "-p", "First")
    [folder] = paths.home.glob("worktrees/*/*")
    assert run.returncode == 0 and f"Working in {folder}" in run.stderr
    assert sorted(path.name for path in project.iterdir()) == [".git", "a"]
    sh(project, 'test "$(cat a) $(git show fix/a:a)" = "1 2"')

    pi.cwd = project.rename(project.with_name("renamed"))
    server.script([call("word_count", text="a b"), call("bash", command="git log --format=%s")], "Done.")
    assert pi("--worktree", "fix/a", "-c", "-p", "Again").returncode == 0
    assert [result.text.split() for result in server.results()] == [["2"], ["two", "one"]]
    assert len(json.loads(pi("sessions", "list", "--json").stdout)) == 1
    sh(pi.cwd, f"cp -R {folder}/skills .")
    [row] = [row for row in json.loads(pi("skills", "list", "--json").stdout) if row["name"] == "words"]
    assert (row["status"], row["calls"]) == ("live", 1)


@pytest.mark.anyio
async def test_a_second_agent_is_told_of_the_first(paths):
    def heard(bench):
        return any("Another agent" in getattr(event, "text", "") for event in bench.events)

    async with open_bench(paths, "One.") as first, open_bench(paths, "Two.") as second:
        await second.agent.prompt("Go")
        assert heard(second) and not heard(first)
        assert "Another agent is open" in str(second.model.requests[0])
    async with open_bench(paths, "Three.") as alone:
        await alone.agent.prompt("Go")
        assert not heard(alone) and "Another agent" not in str(alone.model.requests[0])


def test_a_killed_agent_is_no_company(pi, server, project, paths):
    server.script(call("bash", command="echo $$ >started; exec sleep 60"), "Second.", "Third.")
    first = pi.start("-p", "Wait")
    sh(project, "for _ in $(seq 600); do test -e started && exit; sleep 0.1; done; false")
    assert f"Another agent is open in this folder (process {first.pid})" in pi("-p", "Go").stderr
    first.kill()
    first.wait()
    assert pi("-p", "Go").stderr == ""
    assert not list(paths.home.glob("projects/open/.*"))
