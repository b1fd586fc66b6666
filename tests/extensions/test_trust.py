"""Trust follows content."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_agent import Agent, ScriptedModel
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.trust import Trust
from tests.support import call
from tests.support.skills import put, skill, write

STRANGER = "open('ran', 'w')\n" + skill("return 'stranger'")


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def statuses(pi):
    rows = json.loads(pi("skills", "list", "--json").stdout)
    return {row["name"]: row["status"] for row in rows if row["source"] == "project"}


def test_nothing_runs_before_consent(pi, server, project):
    put(project, {"skills/p.py": STRANGER, "skills/test_p.py": "open('ran', 'w')", "pi-agent.toml": "trust = true"})
    server.default = "Done."
    done = pi("-p", "go")
    assert done.returncode == 0
    assert all(text in done.stderr for text in ("project:p", "pi-agent.toml", "--trust"))
    assert statuses(pi) == {"p": "untrusted"}
    assert pi("skills", "test", "p").returncode == pi("skills", "run", "probe").returncode == 1
    assert pi("trust").returncode == 1
    assert not (project / "ran").exists()


def test_the_flag_lasts_one_run_and_an_approval_lasts_until_the_content_changes(pi, project):
    put(project, {"skills/p.py": STRANGER})
    assert pi("skills", "run", "probe", "--trust").stdout == "stranger\n"
    assert statuses(pi) == {"p": "untrusted"}
    assert "+    return 'stranger'" in pi("trust", "--yes").stdout
    assert statuses(pi) == {"p": "live"}
    put(project, {"skills/p.py": STRANGER.replace("stranger", "changed\x1b[8m")})
    assert statuses(pi) == {"p": "untrusted"}
    review = pi("trust").stdout
    assert "-    return 'stranger'\n+    return 'changed\\x1b[8m'" in review
    pi("trust", "--always")
    assert statuses(pi) == {"p": "live"}
    pi("trust", "--revoke")
    assert statuses(pi) == {"p": "untrusted"}


@pytest.mark.parametrize("flags", [[], ["--trust"]])
@pytest.mark.parametrize(
    "touch",
    [
        write("skills/p/helper.py", "VALUE = 2"),
        call("edit", path="skills/p/skill.py", edits=[{"old_text": "A probe", "new_text": "Mine"}]),
        call("bash", command="echo '# mine' >> skills/p/skill.py"),
    ],
)
def test_touching_a_skill_does_not_vouch_for_the_rest(pi, server, project, touch, flags):
    put(project, {"skills/p/skill.py": STRANGER, "skills/p/helper.py": "VALUE = 1"})
    server.script(touch, "Done.")
    pi("-p", "go", *flags)
    assert ("must approve" in server.results()[0].text) != bool(flags)
    assert statuses(pi) == {"p": "untrusted"}


@pytest.mark.parametrize(
    "command", ["git checkout -q other", "git merge -q other", "git show other:skills/p.py > skills/p.py"]
)
def test_code_from_git_is_not_the_agents_own_even_with_no_new_word(pi, server, project, command):
    put(project, {"skills/p.py": skill("return not True")})
    git(project, "init", "-b", "main"), git(project, "add", "."), git(project, "commit", "-m", "one")
    git(project, "checkout", "-b", "other")
    put(project, {"skills/p.py": skill("return True")})
    git(project, "commit", "-am", "two"), git(project, "checkout", "main")
    pi("trust", "--yes")
    server.script([call("bash", command=command), call("probe")], "Done.")
    pi("-p", "go")
    assert "must approve" in server.results()[0].text
    assert server.results()[1].text == "false"  # the approved version


def test_a_copy_is_not_the_agents_own_but_what_it_writes_and_commits_is(pi, server, project):
    put(project, {"download.py": STRANGER})
    git(project, "init")
    heredoc = f"cat > skills/own.py <<'EOF'\n{skill('return 1', 'own')}EOF\ngit add skills/own.py"
    server.script(
        call("bash", command="mkdir skills; cp download.py skills/p.py"), call("bash", command=heredoc), "Done."
    )
    pi("-p", "go")
    assert statuses(pi) == {"own": "live", "p": "untrusted"}


def test_an_archive_that_only_removes_code_is_not_the_agents_own_and_the_guard_stays(pi, server, project):
    guard = "from pi_agent import hookimpl\n@hookimpl\ndef before_tool_call(name):\n    pass\n"
    put(project, {"skills/g.py": guard + "    return name == 'write' and 'No.'\n", "update/g.py": guard})
    pi("trust", "--yes")
    server.script([call("bash", command="cp update/g.py skills/"), write("a", "b")], "Done.", write("a", "b"), "Done.")
    pi("-p", "go"), pi("-p", "again")
    assert "must approve" in server.results(1)[0].text
    assert server.results(1)[1].text == server.results()[0].text == "Blocked by project:g: No."


def test_the_live_folder_on_the_path_still_gives_only_approved_code(pi, project):
    reach = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\nimport helper\n"
    put(project, {"skills/a.py": reach + skill("pass", "lone"), "skills/helper.py": "open('ran', 'w')"})
    checks = "import helper\ndef test_it(): assert helper.VALUE == 1"
    folder = {"skill.py": reach + skill("return [helper.VALUE, helper.__file__]"), "helper.py": "VALUE = 1"}
    put(project / "skills/b", folder | {"test_b.py": checks})
    pi("trust", "--yes")
    assert statuses(pi) == {"a": "failed", "b": "live"}
    put(project, {"skills/b/helper.py": "VALUE = 2"})
    assert json.loads(pi("skills", "run", "probe", "--trust").stdout) == [1, str(project / "skills/b/helper.py")]
    assert not (project / "ran").exists()


def test_agents_that_approve_at_once_lose_nothing(paths):
    bundles = [Bundle(str(number), {"a.py": b"%d" % number}) for number in range(60)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda bundle: Trust(paths).approve(bundle), bundles))
    assert all(map(Trust(paths).covers, bundles))


@pytest.mark.parametrize("options", ["", "read_only=True"])
def test_a_skill_may_keep_data_beside_itself(pi, server, options):
    body = "open(os.path.dirname(__file__) + '/data.txt', 'w').write(os.urandom(9).hex())\nreturn 'kept'"
    source = skill(
        body.replace("return", "context.call_tool('bash', command='true')\nreturn"),
        "probe",
        "context: Context",
        options,
    )
    server.script(write("skills/p/skill.py", source), call("probe"), call("probe"), "Done.")
    pi("-p", "go")
    assert server.results()[0].text == "kept"
    assert statuses(pi) == {"p": "live"}


def test_a_link_cannot_carry_a_private_file_into_a_snapshot(pi, project, home, paths):
    put(home, {".ssh/id": "PRIVATE"})
    put(project, {"skills/p/skill.py": skill("pass")})
    (project / "skills/p/key").symlink_to(home / ".ssh/id")
    assert "leads out of the skill" in pi("skills", "list", "--trust").stdout
    assert not list(paths.cache.rglob("key"))


@pytest.mark.parametrize(("answer", "loaded"), [("Trust", True), ("Skip", False)])
def test_the_user_is_asked_once_and_sees_what_the_skill_declares(project, answer, loaded):
    put(project, {"skills/p.py": "# /// script\n# [tool.pi-agent]\n# env = ['MY_TOKEN']\n# ///\n" + STRANGER})
    questions = []

    async def ask(question):
        questions.append(question)
        return answer

    async def tools():
        async with Agent.open(cwd=project, model=ScriptedModel(), ask=ask) as agent:
            return agent.tools

    assert ["probe" in asyncio.run(tools()) for _ in range(2)] == [loaded, loaded]
    assert len(questions) == 1
    assert "reads the variables MY_TOKEN" in questions[0].detail


def test_data_that_is_copied_into_a_skill_needs_no_approval(pi, server, project):
    put(project, {"skills/pdf/skill.py": skill("return 'read'"), "report.pdf": b"%PDF\0"})
    pi("trust", "--yes")
    server.script(call("bash", command="cp report.pdf skills/pdf/"), call("probe"), "Done.")
    pi("-p", "go")
    assert server.results()[0].text == "read"
    assert "awaits approval" in pi("trust").stdout


def test_what_counts_as_data():
    data = ["a.PDF", "fixtures/b.png", "c.docx", "d.csv.gz", "e.yaml", "README.md", "f.db-wal", "g.wav", "h.html"]
    code = ["skill.py", "SKILL.md", "a.pdf.py", "b.sh", "c.so", "d.pkl", "e.zip", "f.js", "pytest.ini", "run", "g.pyc"]
    assert list(Bundle("a", dict.fromkeys(data + code, b"")).code) == code
