"""An attempt has all of the project, changes only its copy, and is checked on its own code, in every sandbox."""

import os
import stat
import subprocess
import sys

import pytest

from pi_agent import Agent
from pi_agent.sandbox import backends, policy, pool
from tests.engine.attempts.helpers import git, make_repository, play, results_of
from tests.support import call
from tests.support.skills import put
from tests.support.skips import skip_for_bubblewrap

pytestmark = pytest.mark.anyio

# What setuptools writes for an editable install whose layout a .pth file cannot express.
FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {{"found": "{project}/lib/found"}}
NAMESPACES = {{}}
class _EditableFinder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
def install():
    sys.meta_path.append(_EditableFinder)
"""


SANDBOXES = ["mounts", "bubblewrap", "no mounts"]
in_each_sandbox = pytest.mark.parametrize("mode", SANDBOXES, indirect=True)


@pytest.fixture(params=[*SANDBOXES, "no sandbox"])
def mode(request, monkeypatch):
    """Sets up one kind of sandbox, and gives the permissions that go with it."""
    if request.param == "no sandbox":
        monkeypatch.setattr(policy, "find_backend", lambda: None)
        return "full"
    if not backends.find_backend():
        pytest.skip("This system has no sandbox.")
    if request.param == "bubblewrap" and not backends._bubblewrap_works():
        skip_for_bubblewrap()
    wanted = {"mounts": lambda plan: True, "bubblewrap": lambda plan: plan.wrapper}
    keep = wanted.get(request.param, lambda plan: not plan.has_stand_ins)
    monkeypatch.setattr(pool, "plans", lambda layout: filter(keep, backends.plans(layout)))
    return "workspace"


def install_editable(project, environment):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    files = {
        "__editable__.plain.pth": f"{project}/src\n",
        "__editable__.found.pth": "import __editable___found_finder; __editable___found_finder.install()\n",
        "__editable___found_finder.py": FINDER.format(project=project),
    }
    put(next(environment.glob("lib/*/site-packages")), files)
    script = "import plain, found\nprint(plain.VALUE, found.VALUE)\nraise SystemExit(plain.VALUE + found.VALUE != 2)\n"
    put(environment, {"bin/check": f"#!{environment}/bin/python\n{script}"})
    (environment / "bin/check").chmod(0o755)


async def test_the_check_tests_the_attempts_code_despite_editable_installs(project, scratch, server, mode):
    put(project, {"src/plain/__init__.py": "VALUE = 0\n", "lib/found/__init__.py": "VALUE = 0\n"})
    make_repository(project)
    install_editable(project, project / ".venv")
    install_editable(project, scratch / "outside")
    change = "echo 'VALUE = 1' | tee src/plain/__init__.py"
    play(
        server,
        [call("bash", command=f"{change} lib/found/__init__.py"), "Both."],
        [call("bash", command=change), "One."],
    )
    check = f".venv/bin/check; PYTHONPATH= .venv/bin/check; {scratch}/outside/bin/check"
    async with Agent.open(cwd=project, permissions=mode) as agent:
        attempts = await agent.try_several("Fix it.", 2, check=check)
    outcomes = {attempt.text: (attempt.passed, attempt.check_output) for attempt in attempts}
    assert outcomes == {"Both.": (True, "1 1\n1 1\n1 1"), "One.": (False, "1 0\n1 0\n1 0")}
    assert (project / "src/plain/__init__.py").read_text() == "VALUE = 0\n"


async def test_the_projects_own_path_leads_to_the_copy(project, paths, server, mode):
    make_repository(project)
    (project / "link").symlink_to(project / "other.py")
    os.link(project / "app.py", project / "twin.py")
    before = git(project, "for-each-ref") + git(project, "status", "--short")
    script = [
        call("bash", command="pwd; cat draft.txt .env node_modules/left/index.js; git log --format=%s; git status -s"),
        call("write", path=str(project / "new.py"), content="new\n"),
        call("edit", path="link", edits=[{"old_text": "old", "new_text": "edited"}]),
        call("bash", command=f"echo more >> {project}/app.py; echo more >> link; rm -r node_modules draft.txt"),
        call("bash", command=f"git -C {project} -c user.name=A -c user.email=a@b commit -qam Mine && git tag mine"),
        call("bash", command="git log --format=%s | tr '\\n' +; touch .git/hooks/pre-commit"),
        "Done.",
    ]
    play(server, script)
    async with Agent.open(cwd=project, permissions=mode) as agent:
        [attempt] = await agent.try_several("Go.", 1)
        seen = results_of(server)
        assert f"{project}\nuncommitted\nCOLOUR=red\npadding\nFirst commit\n?? draft.txt" in seen
        assert "Mine+First commit+" in seen
        assert str(paths.attempts) not in str(server.requests)
        assert {file.path for file in attempt.changes} == {"app.py", "draft.txt", "new.py", "other.py", "twin.py"}
        assert before == git(project, "for-each-ref") + git(project, "status", "--short")
        assert (project / "node_modules/left/index.js").exists()
        await agent.branch(attempt.entry, restore_files=True)
    assert (project / "other.py").read_text() == "edited\nmore\n"
    assert os.readlink(project / "link") == str(project / "other.py")
    assert not (project / ".git/hooks/pre-commit").exists()
    assert not list(paths.attempts.iterdir())


@pytest.mark.parametrize("permissions", ["workspace", "full"])
@pytest.mark.parametrize("linked", [False, True], ids=["repository", "worktree"])
@in_each_sandbox
async def test_an_attempt_cannot_write_to_the_project_or_to_another(
    project, scratch, paths, server, mode, linked, permissions
):
    make_repository(project)
    folder = project
    if linked:
        folder = scratch / "worktree"
        git(project, "worktree", "add", "-q", str(folder))
    other = paths.attempts / "another" / "app.py"
    put(other.parent, {"app.py": "theirs\n"})
    put(scratch, {"places": f"{folder}/app.py\n{project}/.git/HEAD\n{other}\n"})
    commands = [
        f"for p in $(cat {scratch}/places); do echo bad >> $p; ln $p hard && echo bad >> hard; rm -f hard; done",
        "for d in $(cat .git/objects/info/alternates); do touch $d/bad; done; find . -type f -links +1",
    ]
    steps = [call("bash", command=command) for command in commands]
    steps += [call("bash", command="touch bad", unsandboxed=True), call("write", path=str(other), content="bad")]
    play(server, [call("bash", command="git log --format=%s"), *steps, "Done."])

    async def agree(question):
        return question.options[0]

    def content():
        files = [file for top in {project, folder, other.parent} for file in top.rglob("*") if file.is_file()]
        return {file: (file.read_bytes(), file.stat().st_nlink) for file in files if "objects" not in file.parts}

    before = content()
    async with Agent.open(cwd=folder, ask=agree, permissions=permissions) as agent:
        [attempt] = await agent.try_several("Go.", 1)
    assert attempt.state == "finished"
    assert content() == before
    assert not (project / ".git/objects/bad").exists()
    assert "First commit" in results_of(server)
    assert "Leaving the sandbox is refused" in results_of(server)


async def test_with_full_access_an_attempt_may_write_anywhere_else(project, scratch, paths, server, mode):
    make_repository(project)
    folder = scratch / "worktree"
    git(project, "worktree", "add", "-q", str(folder))
    put(scratch, {"elsewhere/kept": "", "home/.ssh/id": "a key"})
    script = [
        call("bash", command=f"cat {scratch}/home/.ssh/id > {scratch}/elsewhere/command; echo more >> app.py"),
        call("write", path=f"{scratch}/elsewhere/tool", content="written"),
        call("write", path=f"{project}/.git/hooks/pre-commit", content="bad"),
        "Done.",
    ]
    play(server, script)
    async with Agent.open(cwd=folder, permissions="full") as agent:
        [attempt] = await agent.try_several("Go.", 1)
    assert [file.path for file in attempt.changes] == ["app.py"]
    assert (scratch / "elsewhere/command").read_text() == "a key"
    assert (scratch / "elsewhere/tool").read_text() == "written"
    assert "pre-commit is refused: an attempt may change only its own copy" in results_of(server)


async def test_attempts_work_in_a_worktree_that_lies_in_the_agents_home(project, paths, server, mode):
    make_repository(project)
    folder = paths.home / "worktrees" / "project" / "side"  # where --worktree puts it
    git(project, "worktree", "add", "-q", str(folder))
    script = [
        call("write", path="new.py", content="new\n"),
        call("bash", command=f"echo more >> app.py; echo more >> {folder}/other.py"),
        "Done.",
    ]
    play(server, script)
    async with Agent.open(cwd=folder, permissions=mode) as agent:
        [attempt] = await agent.try_several("Go.", 1, check="grep more app.py")
    assert git(folder, "status", "--short") == ""
    assert {file.path for file in attempt.changes} == {"app.py", "new.py", "other.py"}
    assert attempt.passed


@in_each_sandbox
async def test_what_the_settings_hide_stays_hidden_in_the_copy(project, paths, server, mode):
    make_repository(project)
    put(project, {"private/plans.txt": "world domination\n"})
    put(paths.home, {"config.toml": 'hidden = ["private"]\n'})
    play(server, [call("read", path="private/plans.txt"), call("bash", command="cat private/* app.py"), "Done."])
    warnings = []
    async with Agent.open(cwd=project, on_event=warnings.append) as agent:
        [attempt] = await agent.try_several("Go.", 1)
    assert "VALUE = 0" in results_of(server)
    assert "domination" not in results_of(server) or "cannot stop commands from reading" in str(warnings)
    assert not attempt.changes


@pytest.mark.parametrize("place", ["", ".worktrees/side", "../side"], ids=["main", "nested", "linked"])
async def test_git_works_in_the_copy_of_a_worktree_and_in_the_trees_inside_it(project, scratch, server, mode, place):
    library = scratch / "library"
    library.mkdir()
    make_repository(library)
    make_repository(project)
    local = ["-c", "protocol.file.allow=always"]
    git(project, *local, "submodule", "add", "-q", str(library), "vendor/library")
    git(project, "commit", "-qm", "Add a submodule")
    folder = (project / place).resolve()
    if place:
        git(project, "worktree", "add", "-q", str(folder))
        git(folder, *local, "submodule", "update", "-q", "--init")
    git(folder, "worktree", "add", "-q", "inner")
    trees = [".", "inner", "vendor/library"]
    commit = "git status -s && echo more >> app.py && git -c user.name=A -c user.email=a@b commit -qam Mine"
    play(server, [call("bash", command="true"), "Done."])
    async with Agent.open(cwd=folder, permissions=mode) as agent:
        [attempt] = await agent.try_several("Go.", 1, check=" && ".join(f"(cd {tree} && {commit})" for tree in trees))
    assert attempt.passed, attempt.check_output
    assert not any("Mine" in git(folder / tree, "log", "--all", "--format=%s") for tree in trees)


async def test_the_copy_of_a_worktree_has_none_of_the_main_trees_own_state(project, scratch, server):
    make_repository(project)
    put(project, {"docs/page": "kept\n"})
    git(project, "add", "docs")
    git(project, "commit", "-qm", "Add a page")
    folder = scratch / "side"
    git(project, "worktree", "add", "-q", str(folder))
    git(folder, "worktree", "add", "-q", "inner")
    os.mknod(project / ".git/worktrees/inner/fsmonitor--daemon.ipc", stat.S_IFSOCK)
    git(project, "sparse-checkout", "set", "elsewhere")
    put(project, {".git/MERGE_HEAD": git(project, "rev-parse", "HEAD"), ".git/rebase-merge/interactive": ""})
    status = git(folder, "status")
    play(server, [call("bash", command="git status; git reset -q --hard"), "Done."])
    async with Agent.open(cwd=folder, permissions="full") as agent:
        [attempt] = await agent.try_several("Go.", 1)
    assert attempt.state == "finished", attempt.reason
    assert not attempt.changes
    assert status.strip() in results_of(server)
