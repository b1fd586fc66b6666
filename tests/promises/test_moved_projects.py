"""What the first release stored by a project's path follows the project from now on."""

import json

from pi_agent.config.paths import Paths
from pi_agent.extensions.trust import Trust
from tests.config.test_identity import REPOSITORY, sh
from tests.promises.conftest import ok
from tests.support import call
from tests.support.skills import WORD_COUNT, put


def test_a_repository_and_its_worktree_become_one_project(old, pi, server, project, paths, scratch):
    put(project, {"skills/words.py": WORD_COUNT})
    sh(project, f"{REPOSITORY}; git add skills; git commit -qm two; git worktree add -q ../side")
    server.script(call("bash", command="echo 2 >a"), "Main.", "Side.")
    ok(old("--name", "main", "-p", "In the main folder"))
    ok(old("trust", "--always"))
    ok(old("-p", "In the worktree", cwd=scratch / "side"))
    put(scratch / "side", {"skills/words.py": WORD_COUNT + "side = 1\n"})
    ok(old("trust", "--yes", cwd=scratch / "side"))

    at_once = [pi.start("sessions", "list", "--json", cwd=folder) for folder in (project, scratch / "side")]
    assert [len(json.loads(process.communicate()[0])) for process in at_once] == [2, 2]
    sh(scratch, "mv project renamed; git clone -q renamed project; cp -pR renamed copy")
    trusted = [name for name in ("renamed", "side", "project", "copy") if Trust(Paths.find(scratch / name)).always]
    assert trusted == ["renamed"]
    assert "no session to continue" in pi("-c", "-p", "Go").stderr

    first = json.loads(ok(pi("sessions", "tree", "main", "--json")))[0]["id"]
    ok(pi("sessions", "branch", "main", first, "--restore-files", "--yes"))
    assert (scratch / "renamed/a").read_text() == "1\n"
    sh(scratch, "git -C renamed worktree add -q ../third; cp side/skills/words.py third/skills")
    ok(pi("clean"))
    server.script(call("word_count", text="a b"), "Done.")
    ok(pi("-p", "Count", cwd=scratch / "third"))
    assert server.results()[0].text == "2"


def test_a_newer_repository_at_the_path_gets_nothing(old, pi, server, project, paths, scratch):
    sh(project, REPOSITORY)
    server.script("Done.")
    ok(old("-p", "Private"))
    ok(old("trust", "--always"))
    sh(scratch, "mv project away; git clone -q away project")
    assert ok(pi("sessions", "list", "--json")) == "[]\n" and not Trust(Paths.find(project)).always
    sh(scratch, "rm -rf project; mv away project")
    assert "Private" in ok(pi("sessions", "list")) and Trust(Paths.find(project)).always
