"""A project is known again wherever it goes, and nothing else passes for it."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_agent.config import sightings
from pi_agent.config.births import UNKNOWN, birth_of
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.trust import Trust
from tests.support.skips import skip_on_this_kernel

REPOSITORY = "git init -qb main; echo 1 >a; git add a; git commit -qm one"
SKILL = Bundle("project:words", {"words.py": b"import pi_agent\n"})


def sh(folder, script):
    time.sleep(0.02)  # a tick of the clock that stamps files
    author = {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    subprocess.run(["sh", "-ec", script], cwd=folder, env={**os.environ, **author}, check=True)


@pytest.fixture(autouse=True)
def _needs_birth_times(project):
    if birth_of(project) == UNKNOWN:
        skip_on_this_kernel("this file system keeps no birth times")


REFILL = "find . -mindepth 1 -delete; git init -q; echo 2 >b"
IMITATE = "mkdir ../b; cd ../b"
# How the project is made, what then happens, where to look, and what that place is to the project.
CASES = {
    "renamed": (REPOSITORY, "mv ../project ../b", "b", "itself"),
    "renamed, no repository": ("touch a", "mv ../project ../b", "b", "itself"),
    "renamed, no commit": ("git init -q", "mv ../project ../b", "b", "itself"),
    "becomes a repository": ("touch a", REPOSITORY, "project", "itself"),
    "gets a new history": (REPOSITORY, "rm -rf .git; git init -q", "project", "itself"),
    "moved to another disk": (REPOSITORY, "cp -pR . ../b; rm -rf ../project", "b", "restored"),
    "restored in place": (REPOSITORY, "cd ..; mv project old; cp -pR old project", "project", "restored"),
    "worktree": (REPOSITORY, "git worktree add -q ../b", "b", "relative"),
    "clone": (REPOSITORY, "git clone -q . ../b", "b", "stranger"),
    "copy": (REPOSITORY, "cp -R . ../b", "b", "stranger"),
    "copy with its times": (REPOSITORY, "cp -pR . ../b", "b", "stranger"),
    "copy of a worktree": (REPOSITORY, "git worktree add -q ../w; cp -pR ../w ../b", "b", "stranger"),
    "at the old path": (REPOSITORY, "cd ..; mv project b; git clone -q b project", "project", "stranger"),
    "with the old inode": ("touch a", "cd ..; rm -r project; mkdir project", "project", "stranger"),
    "emptied and refilled": (REPOSITORY, REFILL, "project", "stranger"),
    "points at it": (REPOSITORY, f"{IMITATE}; echo 'gitdir: ../project/.git' >.git", "b", "stranger"),
    "links to it": (REPOSITORY, f"{IMITATE}; ln -s ../project/.git .git", "b", "stranger"),
    "points back at itself": (
        REPOSITORY,
        f"{IMITATE}; mkdir -p worktrees/x; echo 'gitdir: worktrees/x' >.git; echo $PWD/.git >worktrees/x/gitdir; "
        "echo ../../../project/.git >worktrees/x/commondir",
        "b",
        "stranger",
    ),
    "takes a deleted worktree's place": (
        REPOSITORY,
        "git worktree add -q ../b; mv ../b ../gone; sleep 0.02; cp -R ../gone ../b",
        "b",
        "stranger",
    ),
}


@pytest.mark.parametrize(("setup", "event", "place", "role"), CASES.values(), ids=CASES)
def test_what_a_folder_inherits(paths, scratch, setup, event, place, role):
    sh(paths.project, setup)
    Trust(paths).approve(SKILL)
    Trust(paths).approve_folder()
    sh(paths.project, event)
    for _ in range(2):  # when it is first seen, and once it is known
        now = Paths.find(scratch / place, paths.home)
        trust = Trust(now)
        assert (now.folder_key == paths.folder_key) == (role in ("itself", "restored"))
        assert (now.project_key == paths.project_key) == (role != "stranger")
        assert bool(trust.unapproved(SKILL)) == (role == "stranger")
        assert trust.always == (role == "itself")


def test_approvals_flow_both_ways_and_are_revoked_everywhere(paths, scratch):
    sh(paths.project, f"{REPOSITORY}; git worktree add -q ../b")
    other = Paths.find(scratch / "b", paths.home)
    Trust(other).approve(SKILL)
    assert Trust(paths).covers(SKILL) and not Trust(paths).covers(Bundle(SKILL.name, {"words.py": b"changed"}))
    assert other.serve != paths.serve
    sh(scratch, "mv b c; mv project d")  # which breaks git's own links between them
    assert Paths.find(scratch / "c", paths.home).project_key == Paths.find(scratch / "d", paths.home).project_key
    Trust.revoke(Paths.find(scratch / "d", paths.home))
    assert not Trust(Paths.find(scratch / "c", paths.home)).covers(SKILL)


def test_an_original_that_turns_up_after_its_copy_is_a_relative(paths, scratch):
    sh(paths.project, REPOSITORY)
    assert paths.identity
    sh(scratch, "mv project original; cp -pR original copy")
    copy, original = (Paths.find(scratch / name, paths.home) for name in ("copy", "original"))
    assert copy.project_key == original.project_key == paths.project_key
    assert copy.folder_key != original.folder_key


def test_with_no_birth_times_a_project_is_known_by_its_path_and_its_checkout(paths, scratch, monkeypatch):
    monkeypatch.setattr(sightings, "birth_of", lambda _: UNKNOWN)
    sh(paths.project, f"{REPOSITORY}; git worktree add -q ../w")
    assert paths.project_key == Paths.find(scratch / "w", paths.home).project_key
    sh(scratch, "mv project b")
    assert Paths.find(scratch / "b", paths.home).folder_key == paths.folder_key
    sh(scratch, "rm -rf b; git init -q b")
    assert Paths.find(scratch / "b", paths.home).project_key != paths.project_key


def test_agents_that_start_at_once_agree_and_leave_the_project_alone(paths, scratch):
    sh(paths.project, f"{REPOSITORY}; git worktree add -q ../b")
    before = sorted(scratch.glob("[pb]*/**/*"))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda name: Paths.find(scratch / name, paths.home).identity, ["project", "b"] * 8))
    assert len({folder.key for folder in found}) == 2 and len({folder.project for folder in found}) == 1
    assert sorted(scratch.glob("[pb]*/**/*")) == before


@pytest.mark.parametrize(("content", "message"), [("{", "is damaged"), ('{"version": 2}', "newer release")])
def test_a_register_that_cannot_be_read_is_named_and_left_alone(paths, content, message):
    assert paths.identity
    file = paths.home / "projects/folders.json"
    file.write_text(content)
    with pytest.raises(AgentError, match=message):
        Paths.find(paths.project, paths.home).relatives()
    assert file.read_text() == content
    shutil.rmtree(file.parent)
    assert Paths.find(paths.project, paths.home).folder_key == paths.folder_key
