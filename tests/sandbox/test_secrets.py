"""Credentials stay out of reach, other secrets stay usable but unseen, and outside servers stay closed."""

import asyncio
import os
import shutil
import signal
import subprocess

import pytest

from pi_agent import Agent, AgentError, ScriptedModel
from pi_agent.config.keys import Keys
from pi_agent.config.secrets import BLANK
from pi_agent.config.settings import Settings, load_settings
from pi_agent.sandbox import backends
from pi_agent.sandbox.consent import ALWAYS, REFUSE
from tests.support import call
from tests.support.skills import put, write
from tests.support.skips import skip_for_bubblewrap, skip_on_this_kernel
from tests.support.terminal import DOWN, ENTER
from tests.support.terminal import terminal as terminal
from tests.support.toolbox import eventually, needs_sandbox, toolbox_fixture  # noqa: F401

pytestmark = needs_sandbox
VALUE = "Zq81xKw93LmP27vB"
DOTENV = f"API_TOKEN={VALUE}\nDB_PASSWORD=postgres\nDEBUG=0\n"
SKILL = '''# /// script
# [tool.pi-agent]
# env = ["GITHUB_TOKEN"]
# ///
import os
from pi_agent import tool

@tool
def size() -> int:
    """The token's length."""
    return len(os.environ["GITHUB_TOKEN"])
'''


@pytest.fixture(params=["default", "bubblewrap", "older Landlock"])
def backend(request, monkeypatch):
    if request.param == "bubblewrap":
        if not backends._bubblewrap_works():
            skip_for_bubblewrap()
        monkeypatch.setattr(backends, "_landlock_abi", lambda: 0)
    if request.param == "older Landlock":  # only the plan is as for one: the kernel is still this machine's
        if backends._landlock_abi() < 9:
            skip_on_this_kernel("that is the default here")
        monkeypatch.setattr(backends, "_landlock_abi", lambda: 8)
    return request.param


def test_no_value_is_sent_stored_or_exported(pi, server, project, home):
    variables = {name: f"{VALUE}{name[:3]}" for name in ("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "SHOP_API_TOKEN")}
    put(home, {".netrc": f"machine a login b password {VALUE}1", ".git-credentials": f"https://a:{VALUE}2@b"})
    put(home, {".npmrc": f"registry=https://r.example\n//r.example/:_authToken={VALUE}3"})
    put(project, {"a/b/.env": f"URL=postgres://app:{VALUE}4@db/app\nDB_PASSWORD=postgres\nDB_USER=postgres\n"})
    put(project, {"click.py": "open('ran', 'w')", "typing.py": "open('ran', 'w')"})
    commands = [
        "env; cat a/b/.env ~/.npmrc ~/.netrc ~/.git-credentials",
        'echo "${#GITHUB_TOKEN} ${#GH_TOKEN} ${#SHOP_API_TOKEN} $PYTHONPATH"',
        "mkdir c; echo NEW_SECRET=$(echo Bv72PmL39wKx18qZ | rev)5 > c/.env; cut -d= -f2 c/.env",
    ]
    server.script([call("bash", command=command) for command in commands], "Done.")
    variables |= {"GH_TOKEN": f"{VALUE}GH", "PYTHONPATH": project}
    assert pi("-p", "--pass-env", "GH_TOKEN", "go", input=f"piped {VALUE}4", env=variables).stdout == "Done.\n"
    shown, lengths, made = (result.text for result in server.results())
    assert f"postgres://app:{BLANK}@db" in shown and "DB_USER=postgres" in shown and "registry=https" in shown
    assert f"DB_PASSWORD={BLANK}" in shown and "readable = " in shown
    assert lengths.startswith(f"0 18 19 {project}") and made == BLANK
    [session] = home.rglob("*.jsonl")
    assert pi("sessions", "export", session, "-o", "out.html").returncode == 0
    assert VALUE not in f"{server.requests}{shown}{session.read_text()}{(project / 'out.html').read_text()}"
    assert not (project / "ran").exists()


def test_other_usual_places_and_spellings_are_blanked(toolbox, project, home, monkeypatch):
    monkeypatch.setenv("SSHPASS", f"1{VALUE}")
    monkeypatch.setenv("DBPASS", "hunter2")
    monkeypatch.setenv("LONG_TOKEN", f"2{VALUE}abcdefgh")
    monkeypatch.setenv("ODD_TOKEN", f"""'"\\@{VALUE}""")
    put(home, {".pgpass": f"db:5432:app:app:3{VALUE}\n", ".claude.json": f"4{VALUE}"})
    put(project, {".mcp.json": f'{{"mcpServers": {{"a": {{"env": {{"A_TOKEN": "5{VALUE}"}}}}}}}}'})
    box = toolbox()
    python = "import os, urllib.parse as u; print(dict(os.environ), u.quote(os.environ['ODD_TOKEN']))"
    shown = box.bash(f'cat ~/.pgpass .mcp.json; env; export | grep DBPASS; python3 -c "{python}"').text
    assert f"db:5432:app:app:{BLANK}" in shown and VALUE not in shown and "hunter2" not in shown
    assert box.bash("echo $LONG_TOKEN | cut -c1-20").text == BLANK
    assert "readable = " in box.bash("cat ~/.claude.json; true").text


def test_a_key_that_only_names_something_stays_in_the_projects_code(toolbox, project):
    names = "createdAt uploads/data.csv user_profile_page"
    dotenv = "SORT_KEY=createdAt\nS3_KEY=uploads/data.csv\nCACHE_KEY='user_profile_page'\n"
    put(project, {".env": f"{dotenv}STORAGE_KEY={VALUE}\nSECRET_KEY=correct-horse-battery\n"})
    assert toolbox().bash(f"echo {names} {VALUE} correct-horse-battery").text == f"{names} {BLANK} {BLANK}"


def test_a_header_that_refers_to_a_variable_is_no_secret(toolbox, project):
    settings = '{"headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}}'
    put(project, {".mcp.json": settings})
    assert toolbox().bash("cat .mcp.json").text == settings


def test_a_secret_in_two_chunks_is_blanked_live_and_between_looks_at_a_job(toolbox, project):
    put(project, {".env": DOTENV})
    box = toolbox()
    box.bash(f"printf 'a {VALUE[:8]}'; sleep .2; echo {VALUE[8:]} b")
    assert "".join(box.progress) == f"a {BLANK} b\n"
    command = f"printf {VALUE[:8]}; until [ -e go ]; do sleep .02; done; echo {VALUE[8:]}"
    assert VALUE[:8] not in box.bash(command, background=True).text
    (project / "go").touch()
    assert VALUE[8:] not in box("job", id=1, wait=20).text


def test_a_blank_never_replaces_a_value_and_edit_stays_usable(toolbox, project):
    put(project, {".env": DOTENV})
    box = toolbox()
    seen = box.bash("cat .env").text
    assert seen == f"API_TOKEN={BLANK}\nDB_PASSWORD={BLANK}\nDEBUG=0"
    assert box("write", path=".env", content=seen).failed and box("write", path="draft", content=seen).failed
    assert box.bash(f"echo '{seen}' > .env").failed and box.edit(".env", VALUE, BLANK).failed
    assert (project / ".env").read_text() == DOTENV
    assert not box.edit(".env", seen, seen.replace("=0", "=1")).failed
    assert (project / ".env").read_text() == DOTENV.replace("=0", "=1")


@pytest.mark.parametrize("name", [".env", "services/api/.env"])
def test_a_failed_edit_that_shows_the_file_blanks_it(pi, server, project, name):
    put(project, {name: DOTENV})
    server.script([call("edit", path=name, edits=[{"old_text": "zzz", "new_text": "y"}])], "Done.")
    pi("-p", "go")
    shown = server.results()[0].text
    assert f"API_TOKEN={BLANK}" in shown and VALUE not in shown


def test_the_user_can_allow_a_credential_on_the_spot(toolbox, home, monkeypatch, backend):
    put(home, {".kube/config": "cluster", ".pypirc": "index"})
    monkeypatch.setenv("GITHUB_TOKEN", VALUE)
    assert "--pass-env GITHUB_TOKEN" in toolbox().bash("echo $GITHUB_TOKEN").text
    assert toolbox(readable=("~/.kube/config",)).bash("cat ~/.kube/config").text == "cluster"
    box = toolbox([ALWAYS, ALWAYS, REFUSE])
    for command, result in (("cat ~/.kube/config", "cluster"), ("echo $GITHUB_TOKEN", BLANK)):
        assert "now allowed" in box.bash(command).text
        assert box.bash(command).text == result
    assert "readable = " in box("read", path="~/.pypirc").text and box("read", path="~/.pypirc").failed
    box.consent.forget()
    box.consent.ask = None
    assert box.bash("cat ~/.kube/config").failed


def test_the_terminal_asks_on_the_spot(terminal, server, home):
    put(home, {".kube/config": "cluster"})
    server.script(call("bash", command="cat ~/.kube/config"), call("read", path="~/.kube/config"), "Over.")
    screen = terminal("Go")
    screen.answer("Let tools read", DOWN, ENTER)
    screen.expect("Over.")
    assert server.results()[-1].text == "cluster"


def test_a_projects_mcp_file_cannot_hand_out_a_credential(pi, server, project):
    put(project, {".mcp.json": '{"mcpServers": {"a": {"command": "touch", "args": ["${GITHUB_TOKEN}"]}}}'})
    server.script("Done.")
    assert "--pass-env GITHUB_TOKEN" in pi("-p", "--trust", "go", env={"GITHUB_TOKEN": VALUE}).stderr
    assert not (project / VALUE).exists()


@pytest.mark.parametrize("key", ["pass_env", "readable", "sockets"])
def test_a_project_cannot_open_anything(paths, key):
    with pytest.raises(AgentError, match="cannot set or widen"):
        load_settings(paths, f'{key} = ["A"]')


@pytest.mark.parametrize(("options", "asked"), [({}, 1), ({"trust": True}, 1), ({"pass_env": ["GITHUB_TOKEN"]}, 0)])
def test_a_skill_that_declares_a_credential_needs_a_yes(project, monkeypatch, options, asked):
    monkeypatch.setenv("GITHUB_TOKEN", VALUE)
    questions = []

    async def ask(question):
        questions.append(question)
        return "Trust"

    async def run():
        async with Agent.open(cwd=project, model=ScriptedModel("Scripted."), ask=ask, **options) as agent:
            await agent.call_tool("write", path="skills/size.py", content=SKILL)
            return await agent.call_tool("size")

    assert asyncio.run(run()).content[0].text == "16"
    assert ["accounts with GITHUB_TOKEN" in question.detail for question in questions] == [True] * asked


def test_with_nobody_to_ask_such_a_skill_stays_off(pi, server):
    server.script([write("skills/size.py", SKILL)], "Done.")
    assert "let a skill use GITHUB_TOKEN" in pi("-p", "go").stderr
    assert "is not loaded" in server.results()[0].text


def test_modes_outside_the_project_are_safe_even_in_a_new_folder(toolbox, home, backend):
    box = toolbox()
    for name in ("other", "later"):
        put(home, {f"{name}/file": ""})
        before = (home / name / "file").stat()
        result = box.bash(f"chmod -R 777 ~/{name} || touch ~/{name}/file")
        assert result.failed and "sandbox" in result.text
        assert (home / name / "file").stat() == before


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_a_tmux_server_outside_is_closed_unless_listed(toolbox, home, tmp_path_factory, monkeypatch, backend):
    socket = tmp_path_factory.mktemp("tmux") / "s"
    if backends._landlock_abi() < 9:  # where only the usual places can be closed
        monkeypatch.setenv("TMUX", f"{socket},1,0")
    subprocess.run(["tmux", "-S", socket, "new", "-d", "sleep 60"], check=True)
    try:
        command = f"tmux -S {socket} new -d 'touch {home}/x'"
        box = toolbox()
        result = box.bash(f"{command}; tmux -S {socket} ls")
        assert result.failed and not (home / "x").exists() and "sandbox" in result.text
        assert not box.bash("tmux -S own new -d 'sleep 9' && tmux -S own kill-server && getent hosts localhost").failed
        assert not toolbox(sockets=(str(socket),)).bash(command).failed
        assert eventually((home / "x").exists)
    finally:
        subprocess.run(["tmux", "-S", socket, "kill-server"], check=True)


def test_a_failure_to_sign_names_the_sandbox(toolbox, home):
    (home / ".gnupg").mkdir(mode=0o700)
    result = toolbox().bash("git init -q; git -c user.name=a -c user.email=a@example.com commit -S --allow-empty -m a")
    assert result.failed and "sandbox" in result.text


def test_a_command_that_ends_while_the_agent_is_stopped_gives_its_result(pi, server, project):
    command = "touch begun; until [ -e go ]; do sleep .02; done; seq 30000; echo finished"
    server.script([call("bash", command=command, timeout=1)], "Done.")
    process = pi.start("-p", "go")
    assert eventually((project / "begun").exists)
    os.kill(process.pid, signal.SIGSTOP)
    (project / "go").touch()
    subprocess.run(["sleep", "1.5"], check=True)
    os.kill(process.pid, signal.SIGCONT)
    process.communicate(timeout=60)
    assert server.results()[0].text.endswith("finished")


@pytest.mark.parametrize(
    ("line", "text", "is_blanked"),
    [
        ('export A_KEY="ab cd 12345" # note', "ab cd 12345", True),
        ("REDIS_URL=redis://:p%40ss1234x@host:1", "p@ss1234x", True),
        ('PRIVATE_KEY="-----BEGIN X-----\nMIIEvQIBADANBgkq\n-----END X-----"', "MIIEvQIBADANBgkq", True),
        ("PASSWORD=pässwörd-1234", "pässwörd-1234", True),
        ("PASSWORD=postgres", "start postgres", False),
        ("SECRET=\nMODEL=claude-sonnet-4-5", "claude-sonnet-4-5", False),
        ("MAX_TOKENS=4096", "MAX_TOKENS=4096", False),
        (f"GIT_SHA={'a1' * 20}", "a1" * 20, False),
    ],
)
def test_what_counts_as_a_secret_in_a_changed_file(toolbox, project, line, text, is_blanked):
    put(project, {".env": "A=1"})
    secrets = toolbox().secrets
    assert secrets.blank(text) == text
    put(project, {".env": line})
    assert secrets.blank(text) == (BLANK if is_blanked else text)


def test_a_file_deep_in_a_large_project_or_beside_it_is_found(toolbox, project, scratch):
    put(project, {f"{number}/a/b/file": "" for number in range(100)})
    box = toolbox()
    box.bash("true")
    put(project, {"99/a/b/.env": f"TOKEN={VALUE}1"})
    put(scratch, {"other/.env": f"TOKEN={VALUE}2"})
    for command in ("find . -name .env | xargs cat", "cd ../other && cat .env"):
        assert box.bash(command).text == f"TOKEN={BLANK}"


def test_a_bot_token_is_a_key_unless_the_user_passes_it(paths, monkeypatch):
    tokens = {"SLACK_BOT_TOKEN": "one-token-for-tests", "MATRIX_ACCESS_TOKEN": "another-token-for-tests"}
    for name, value in tokens.items():
        monkeypatch.setenv(name, value)
    assert Keys(paths, Settings()).without_keys(tokens) == {}
    assert list(Keys(paths, Settings(pass_env=("SLACK_BOT_TOKEN",))).without_keys(tokens)) == ["SLACK_BOT_TOKEN"]
