"""Approvals of a command's prefix, and refusals with a reason. The model is scripted."""

import json
import subprocess

import pytest

from pi_agent import call
from pi_agent.config.paths import Paths
from pi_agent.sandbox.kept_approvals import KeptApproval, KeptApprovals
from pi_agent.sandbox.prefixes import prefix_of
from tests.support.agents import open_bench
from tests.support.toolbox import needs_sandbox
from tests.support.toolbox import toolbox_fixture as toolbox_fixture

PREFIXES = {
    "git push origin HEAD~1:main": "git push",
    'git commit -m \'a; b && $(c)\n\nmore\' -m "say \\"hi\\""': "git commit",
    "  git\t'status'\n": "git status",
    "pytest -q tests/a.py::test_b": "pytest",
    ".venv/bin/python3.12 -m pytest -x": ".venv/bin/python3.12 -m pytest",
    "uv run python -m mypy .": "uv run python -m mypy",
    "npx tsc --noEmit": "npx tsc",
    "npm run test:unit -- -t name": "npm run test:unit",
    "npm install left-pad": "npm install",
    "gh pr view 7": "gh pr view",
    "docker compose up -d": "docker compose up",
    "./gradlew test": "./gradlew test",
}
NOT_SIMPLE = [
    *(f"git status{rest}" for rest in ("; id", " && id", " | sh", " &", "\nid", "\rid", " > f", " < f", " 2>&1")),
    *(f"git status {word}" for word in ("$(id)", "`id`", '"$(id)"', '"`id`"', "$X", "<(id)", "$'a'", "{a,b}", "*")),
    *("git status # '\nid\n'", 'git status "\\\\"; id "', "git status \\", "git status 'open", "(git status)", ""),
    *("X=1 git status", "X=ls git", "! git status", "git\u00a0status", "'git status' x"),
]
OPEN_ENDED = [
    *("bash build", "/bin/SH run", "env git status", "sudo ls", "python manage", "python3.12 x.py", "time make"),
    *("git", "git -c a=b status", "git config a b", "git rebase main", "npm run", "npx", "python -m pdb x", "gh api x"),
    *("uv run python x.py", "uv run --with a pytest", "docker run a", "docker compose exec a", "wrapper bash"),
    *("rm build", "xargs ls", "find src", "unknown --flag", "make test SHELL=a", "go test -exec a", "rg --pre a b"),
    *("git push --receive-p=a", "git fetch '--upload-pack' a", "git grep -Oa b", "git diff --output=a", "npx " * 2000),
]


@pytest.mark.parametrize(("command", "prefix"), PREFIXES.items())
def test_the_prefix_says_what_the_command_does(command, prefix):
    assert prefix_of(command) == prefix


def test_nothing_else_has_a_prefix():
    assert [command for command in NOT_SIMPLE + OPEN_ENDED if prefix_of(command)] == []


@needs_sandbox
def test_an_approval_covers_its_prefix_in_later_sessions_and_nothing_more(toolbox, paths, project):
    first = toolbox(["Always allow `mkdir …` in this project"], permissions="ask")
    assert not first.bash("mkdir one").failed
    assert [path.name for path in project.iterdir()] == ["one"]

    later = toolbox(permissions="ask")  # in which nobody can be asked
    assert not later.bash("mkdir -p two").failed
    assert later.bash("mkdir three; touch four").failed
    assert later.bash("mkdirs five").failed
    assert later.bash("mkdir six", unsandboxed=True).failed
    assert sorted(path.name for path in project.iterdir()) == ["one", "two"]

    [file] = (paths.home / "trust/commands").iterdir()
    assert file.read_text().startswith("version = 1\n")
    assert toolbox().bash(f"echo >> {file}").failed and toolbox()("read", path=str(file)).failed

    KeptApprovals(paths).remove("mkdir")
    assert later.bash("mkdir seven").failed


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"unattended": True}, {"permissions": "read-only"}], ids=str)
async def test_leaving_the_sandbox_holds_neither_unattended_nor_in_read_only_mode(paths, scratch, options):
    KeptApprovals(paths).add(KeptApproval("mkdir", unsandboxed=True))
    step = call("bash", command=f"mkdir {scratch}/outside", unsandboxed=True)
    async with open_bench(paths, step, "Over.", **options) as bench:
        await bench.agent.prompt("Go")
    assert (scratch / "outside").exists() == (not options)


def test_worktrees_share_approvals_and_other_projects_do_not(paths, project, scratch):
    script = "git init -q; git -c user.name=A -c user.email=a@b.c commit -qm a --allow-empty; git worktree add -q ../w"
    subprocess.run(script, shell=True, cwd=project, check=True)
    (scratch / "other").mkdir()
    KeptApprovals(paths).add(KeptApproval("git push"))
    assert KeptApprovals(Paths.find(scratch / "w", paths.home)).all() == [KeptApproval("git push")]
    assert KeptApprovals(Paths.find(scratch / "other", paths.home)).all() == []


def test_the_command_lists_and_removes_them(pi, paths):
    kept = KeptApprovals(paths)
    for approval in (KeptApproval("python -m pytest"), KeptApproval("git push"), KeptApproval("git push", True)):
        kept.add(approval)
    assert pi("approvals").stdout == "git push          also outside the sandbox\npython -m pytest  in the sandbox\n"
    assert pi("approvals", "remove", "python", "-m", "pytest").returncode == 0
    assert "These are: git push." in pi("approvals", "remove", "git").stderr
    assert json.loads(pi("approvals", "list", "--json").stdout) == [{"prefix": "git push", "unsandboxed": True}]
    pi("trust", "--revoke")
    assert kept.all() == []

    kept.add(KeptApproval("ls"))
    [file] = (paths.home / "trust/commands").iterdir()
    file.write_text("approvals = 5")
    assert "is damaged" in pi("approvals").stderr
    assert pi("approvals", "remove", "--all").returncode == 0 and kept.all() == []


@pytest.mark.anyio
async def test_a_program_can_refuse_with_a_reason(paths):
    async def ask(question):
        question.reason = "Write b.txt instead."
        return "Refuse"

    async with open_bench(paths, call("write", path="a.txt", content=""), "Over.", permissions="ask", ask=ask) as bench:
        assert (await bench.agent.prompt("Go")).refusals == 1
    assert bench.results() == ["The user refused (Write a.txt), and said: Write b.txt instead."]
