"""What is asked, allowed and refused in each mode."""

import os

import pytest

from pi_agent.api.tools import Tool
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import ToolSpec
from pi_agent.sandbox.consent import ALWAYS, ONCE, REFUSE
from tests.support import KEY, call
from tests.support.skills import put, write
from tests.support.skips import linux_only
from tests.support.toolbox import needs_sandbox, toolbox_fixture  # noqa: F401

SECRETS = [
    *(".ssh/id", ".aws/credentials", ".gnupg/key", ".config/anthropic/credentials/default.json"),
    *(".pi-agent/sessions/a/b.jsonl", ".pi-agent/mcp.json"),
]


@pytest.mark.parametrize("name", SECRETS)
def test_file_tools_stay_out_of_secrets_even_through_links(toolbox, home, project, name):
    secret = home / name
    secret.parent.mkdir(parents=True, exist_ok=True)
    secret.write_text("hunter2")
    (project / "link").symlink_to(secret.parent)
    (project / "loop").symlink_to("loop")
    box = toolbox([REFUSE])
    for path in (f"~/{name}", f"link/{secret.name}", f"../home/{name}", f"loop/../link/{secret.name}"):
        for result in (box("read", path=path), box.edit(path, "hunter", "x"), box("write", path=path, content="")):
            assert result.failed and "hunter2" not in result.text
    assert toolbox(permissions="full")("read", path=str(secret)).text == "hunter2"


@linux_only("there is no /proc")
def test_read_does_not_show_the_agents_environment(toolbox):
    assert "keeps tools out" in toolbox()("read", path="/proc/self/environ").text


@pytest.mark.parametrize("path", ["../outside", "link", "~/.pi-agent/skills/new.py", "../project-two/file"])
def test_a_write_outside_the_project_needs_approval(toolbox, project, scratch, path):
    (project / "link").symlink_to(scratch / "target")
    target = (project / os.path.expanduser(path)).resolve()
    remedy = "skills promote new" if "skills" in path else "--permissions full"
    assert remedy in toolbox()("write", path=path, content="new\n").text
    box = toolbox([REFUSE, None, ONCE])
    assert box("write", path=path, content="new\n").failed and box("write", path=path, content="new\n").failed
    assert not target.exists()
    assert not box("write", path=path, content="new\n").failed and target.read_text() == "new\n"
    assert str(target) in box.questions[0].title and box.questions[0].detail.endswith("\n+new")


def test_the_project_temporary_folders_and_configured_paths_need_none(toolbox, scratch, tmp_path):
    box = toolbox(writable=(str(scratch / "extra"),))
    for path in ("file", tmp_path / "file", scratch / "extra/file"):
        assert not box("write", path=str(path), content="").failed


@pytest.mark.parametrize("name", ["config.toml", "trust/x.toml", "cache/x", "packs/x/skill.py"])
def test_the_agents_own_files_cannot_be_written(toolbox, paths, home, name):
    box = toolbox([], writable=(str(home),))
    assert "The sandbox keeps tools" in box("write", path=str(paths.home / name), content="").text


def test_ask_confirms_each_change_until_it_is_allowed_for_the_session(toolbox, project):
    box = toolbox([ONCE, ALWAYS, REFUSE], permissions="ask")
    box("write", path="a", content="1")
    box.edit("a", "1", "2")
    box.edit("a", "2", "3")
    assert box("read", path="a").text == "3" and box("write", path="b", content="").failed
    assert box.questions[1].detail.endswith("-1\n+2") and os.listdir(project) == ["a"]


def test_a_file_that_changes_during_the_question_is_left_alone(toolbox, project):
    async def save_then_allow(question):
        (project / "a").write_text("the user's")
        return ONCE

    box = toolbox(permissions="ask")
    box.consent.ask = save_then_allow
    assert "changed in the meantime" in box("write", path="a", content="the model's").text
    assert (project / "a").read_text() == "the user's"


@needs_sandbox
def test_ask_confirms_commands_and_keeps_the_sandbox(toolbox, scratch):
    box = toolbox([REFUSE, ONCE], permissions="ask")
    assert "refused" in box.bash("touch ../x").text
    assert "sandbox" in box.bash("touch ../x").text and not (scratch / "x").exists()
    assert "--permissions workspace" in toolbox(permissions="ask").bash("true").text


def test_leaving_the_sandbox_is_approved_for_one_exact_command(toolbox, scratch):
    command = "echo >> ../out"
    assert "--permissions full" in toolbox().bash(command, unsandboxed=True).text
    box = toolbox([ONCE, ALWAYS, REFUSE])
    for _ in range(3):
        assert not box.bash(command, unsandboxed=True).failed
    assert box.bash(f"{command} #\r\x1b[2Kls", unsandboxed=True).failed
    assert [question.detail for question in box.questions] == [command, command, rf"{command} #\r\x1b[2Kls"]
    assert (scratch / "out").read_text() == "\n" * 3


def test_read_only_refuses_without_asking(toolbox, project):
    box = toolbox([], permissions="read-only")
    for result in (box("write", path="a", content=""), box.bash("touch a", unsandboxed=True)):
        assert result.failed and "read-only mode" in result.text
    assert not os.listdir(project)


def test_full_has_no_limits(toolbox, scratch):
    box = toolbox(permissions="full")
    assert not box("write", path="../a", content="").failed and not box.bash("mv ../a ../b", unsandboxed=True).failed
    assert (scratch / "b").exists()


def test_with_no_sandbox_every_process_needs_approval(toolbox):
    headless, box = toolbox(), toolbox([ONCE, ALWAYS])
    headless.policy.backend = box.policy.backend = None
    assert "no sandbox" in headless.bash("true").text
    assert [box.bash(f"echo {number}").text for number in range(3)] == ["0", "1", "2"]
    assert len(box.questions) == 2 and "no sandbox" in box.questions[0].title and "echo 0" in box.questions[0].detail


@pytest.mark.parametrize(
    ("limited_by", "read_only", "backend", "outcomes"),
    [
        ("itself", False, None, "runs runs runs runs"),
        ("sandbox", False, "landlock", "runs asks runs runs"),
        ("sandbox", True, "landlock", "runs asks runs runs"),
        ("sandbox", False, None, "asks asks asks runs"),
        ("nothing", False, "landlock", "refused asks runs runs"),
        ("nothing", True, "landlock", "runs runs runs runs"),
    ],
)
def test_other_tools(toolbox, limited_by, read_only, backend, outcomes):
    def outcome(mode):
        box = toolbox([ONCE], permissions=mode)
        box.policy.backend = backend
        tool = Tool(ToolSpec("t", "", {}), None, read_only, limited_by=limited_by)
        try:
            box.run(box.consent.require(box.policy.for_tool(tool, {})))
        except AgentError:
            return "refused"
        return "asks" if box.questions else "runs"

    assert [outcome(mode) for mode in ("read-only", "ask", "workspace", "full")] == outcomes.split()


@needs_sandbox
def test_the_command_is_safe_by_default(pi, server, scratch, home):
    (scratch / "outside").touch()
    commands = [call("bash", command=command) for command in ("rm ../outside", "env")]
    server.script([*commands, call("bash", command="rm ../outside", unsandboxed=True)], "Done.")
    assert pi("-p", "go").stdout == "Done.\n"
    removal, environment, escape = map(str, server.results())
    assert "sandbox is the likely cause" in removal and "--permissions full" in escape
    assert (scratch / "outside").exists()
    assert "PATH=" in environment and "ANTHROPIC_API_KEY" not in environment
    stored = "".join(session.read_text() for session in home.rglob("*.jsonl"))
    assert "PATH=" in stored and KEY not in stored


def test_a_repository_in_the_home_does_not_make_it_the_project(home):
    (home / ".git").mkdir()
    (home / "code/app").mkdir(parents=True)
    assert Paths.find(home / "code/app").project == home / "code/app"


def test_a_key_is_neither_overwritten_by_its_blank_nor_passed_under_another_name(pi, server, project, paths, home):
    put(project, {".env": f"KEY={KEY}\nDEBUG=0\n", "app.py": "BACKEND = 'lm-studio'"})
    put(paths.home, {"config.toml": 'hidden = ["~/.kube"]'})
    put(home, {".kube/config": "token"})
    steps = [
        write(".env", "KEY=[key removed]\nDEBUG=1\n"),
        call("read", path="app.py"),
        call("read", path="~/.kube/config"),
    ]
    server.script([*steps, call("bash", command='echo "${#ALIAS}"')], "Done.")
    pi("-p", "go", env={"ALIAS": KEY, "OPENAI_API_KEY": "lm-studio"})
    overwrite, source, hidden, alias = server.results()
    assert (overwrite.is_error, source.text, hidden.is_error, alias.text) == (True, "BACKEND = 'lm-studio'", True, "0")
    assert KEY in (project / ".env").read_text()


def test_editing_a_package_leaves_other_projects_that_share_it_alone(toolbox, project, scratch):
    put(scratch, {"shared.py": "old"})
    (project / "site-packages").mkdir()
    (project / "site-packages/six.py").hardlink_to(scratch / "shared.py")
    toolbox()("write", path="site-packages/six.py", content="new")
    assert [file.read_text() for file in (scratch / "shared.py", project / "site-packages/six.py")] == ["old", "new"]
