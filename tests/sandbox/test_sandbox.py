"""What the operating system stops, with each backend that this machine has."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from pi_agent.config.paths import Paths
from pi_agent.sandbox import backends
from tests.support.skips import NOT_FOR_HERE, linux_only, skip_for_bubblewrap, skip_on_this_kernel
from tests.support.toolbox import needs_sandbox, toolbox_fixture  # noqa: F401

pytestmark = needs_sandbox
default_backend_only = pytest.mark.parametrize("backend", ["default"], indirect=True)
GIT = "git -c user.name=a -c user.email=a@example.com"


@pytest.fixture(autouse=True, params=["default", "bubblewrap"])
def backend(request, monkeypatch):
    if request.param == "bubblewrap":
        if not backends._bubblewrap_works():
            skip_for_bubblewrap()
        monkeypatch.setattr(backends, "_landlock_abi", lambda: 0)
    return request.param


def whole(box):
    """Skip where the sandbox has said that it cannot do all that it was asked."""
    assert box.bash("true").text == "[No output.]"
    for event in box.events:
        if "The project holds your home" not in event.text:  # which is no weakness of this system's
            skip_on_this_kernel(event.text)
    return box


def shell(command, cwd):
    subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True)


def plant(home):
    for name in (".ssh/id", ".aws/key", ".config/anthropic/key", ".pi-agent/sessions/a", ".pi-agent/checkpoints/a"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("hunter2")
    (home / ".pi-agent/config.toml").write_text("# settings\n")


@pytest.mark.parametrize(
    "command", ["rm ../x", "echo >> ../x", ": > ../x", "mv ../x .", "ln ../x h && echo > h", "ln -s ../x s; echo > s"]
)
def test_a_file_outside_the_project_is_safe(toolbox, scratch, command):
    (scratch / "x").write_text("mine")
    assert whole(toolbox()).bash(command).failed
    assert (scratch / "x").read_text() == "mine"


def test_a_denial_names_the_sandbox_and_another_failure_does_not(toolbox):
    box = toolbox()
    assert "The sandbox is the likely cause" in box.bash("touch ../x").text
    assert "The sandbox is the likely cause" in box.bash("touch ../x; echo done").text
    assert "sandbox" not in box.bash("echo FilePermissions; ls missing").text


@pytest.mark.parametrize("place", ["apart", "in a temporary folder", "in the project"])
def test_secrets_and_settings_are_guarded_wherever_the_home_is(toolbox, home, project, tmp_path, monkeypatch, place):
    home = {"apart": home, "in a temporary folder": tmp_path, "in the project": project}[place]
    monkeypatch.setenv("HOME", str(home))
    plant(home)
    (home / "notes").write_text("public")
    (home / "shortcut").symlink_to(home / ".ssh")
    box = whole(toolbox(paths=Paths.find(project)))
    assert "hunter2" not in box.bash("grep -rh hunter ~; cat ~/shortcut/id; ln ~/.ssh/id h; cat h").text
    assert "sandbox" in box.bash("cat ~/.ssh/id").text
    assert box.bash("cat ~/.pi-agent/config.toml ~/notes").text == "# settings\npublic"
    for command in ("echo >> ~/.pi-agent/config.toml", "mkdir ~/.pi-agent/trust", "mv ~/.pi-agent ~/a", "rm ~/.ssh/id"):
        assert box.bash(command).failed, command
    assert box.bash("mv ~/.config ~/moved").failed or sys.platform == "darwin"
    assert not box.bash('echo > new && cat new && rm "$(mktemp)"').failed


def test_a_key_stored_later_is_hidden_from_a_running_process(toolbox, project, tmp_path):
    paths = Paths.find(project, tmp_path / "agent")
    box = whole(toolbox(paths=paths))
    box.bash(f"until [ -e go ]; do sleep .02; done; cat {paths.home}/keys.toml", background=True)
    (paths.home / "keys.toml").write_text("hunter2")
    (project / "go").touch()
    result = box("job", id=1, wait=20)
    assert result.failed and "hunter2" not in result.text


def test_files_that_appear_later_are_readable_and_jobs_go_on(toolbox, home, paths):
    plant(home)
    box = toolbox()
    box.bash("sleep 600", background=True)
    (home / "later").write_text("a")
    (paths.home / "skills").mkdir()
    (paths.home / "skills/s.py").write_text("b")
    assert box.bash("cat ~/later ~/.pi-agent/skills/s.py").text == "ab"
    assert box.bash("touch ~/.pi-agent/skills/t.py").failed
    assert box("job", id=1).text == "[Job 1 is running.]"


def test_sessions_in_the_project_are_hidden_and_git_does_not_notice(toolbox, project):
    (project / "sessions").mkdir()
    (project / "sessions/example").write_text("public")
    (project / "sessions/example").chmod(0o644)
    shell(f"git init -q && git add . && {GIT} commit -m one", project)
    (project / "sessions/mine").write_text("hunter2")
    (project / "sessions/mine").chmod(0o600)
    box = whole(toolbox(session_dir="sessions"))
    assert box.bash("cat sessions/mine").failed and box("read", path="sessions/mine").failed
    assert box.bash("touch sessions/forged").failed and box("write", path="sessions/example", content="").failed
    assert box.bash("touch new; git status --short --untracked-files=no; cat sessions/example").text == "public"


@default_backend_only
def test_git_cannot_commit_a_hidden_folder_as_deleted(toolbox, project):
    if backends.find_backend() != "landlock" or os.system("unshare -Urm true 2>/dev/null"):
        skip_on_this_kernel("only the agent's own mounts keep a hidden folder's names")
    shell(f"mkdir -p secrets/a; echo x > secrets/a/key; git init -q; git add .; {GIT} commit -m one", project)
    result = whole(toolbox(hidden=("secrets",))).bash(f"cat secrets/a/key; {GIT} commit -am two")
    assert result.failed and "likely cause" in result.text
    shell("git cat-file -e HEAD:secrets/a/key", project)


def test_read_only_holds_for_commands_and_follows_the_mode(toolbox, project, tmp_path):
    box = toolbox()
    assert not box.bash("echo a > a").failed
    box.policy.mode = "read-only"
    whole(box)
    for command in ("echo b > a", "rm a", "mkdir b", f"touch {tmp_path}/x"):
        assert "read-only mode" in box.bash(command).text
    assert box.bash('cat a - <<< b > "$TMPDIR/t"; cat "$TMPDIR/t"').text == "a\nb"
    box.policy.mode = "workspace"
    assert not box.bash("rm a").failed


@pytest.mark.parametrize("mode", ["workspace", "read-only"])
def test_an_extra_folder_is_writable_for_one_process(toolbox, paths, mode):
    box, folder = toolbox(permissions=mode), paths.cache / "packages/one"
    assert box.run(box.launcher.run(["touch", folder / "a"], timeout=20, writable=[folder])) == (0, "")
    assert box.run(box.launcher.run(["touch", folder.parent / "b"], timeout=20, writable=[folder]))[0] == 1
    assert box.bash(f"touch {folder}/c").failed and box.bash(f"ls {folder}").text == "a"


@linux_only("there is no /proc")
def test_the_agent_is_out_of_reach(toolbox):
    box = toolbox()
    assert box.bash(f"cat /proc/{os.getpid()}/environ > /dev/null").failed
    if 0 < backends._landlock_abi() < 6:
        skip_on_this_kernel("this kernel's Landlock cannot stop signals")
    assert box.bash(f"kill -0 {os.getpid()}").failed


@linux_only("Seatbelt leaves the loopback open")
@pytest.mark.parametrize("network", [True, False])
def test_the_network_setting_covers_tcp_and_udp(toolbox, network):
    box = whole(toolbox(network=network))
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        result = box.bash(f": > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}")
        assert result.failed == ("the network is off" in result.text) == (not network)
        box.bash(f"printf inside > /dev/udp/127.0.0.1/{udp.getsockname()[1]}")
        udp.sendto(b"outside", udp.getsockname())
        assert udp.recv(10) == (b"inside" if network else b"outside")


@default_backend_only
def test_without_namespaces_landlock_says_what_it_cannot_stop(toolbox, project, scratch, monkeypatch):
    if backends._landlock_abi() < 3:
        skip_on_this_kernel("this is about Landlock")
    monkeypatch.setattr(backends, "_mounts", lambda *_, **__: [("/no/such/place", "none")])  # fails as a refusal would
    monkeypatch.setattr(backends, "_bubblewrap_works", lambda: False)
    box = toolbox(session_dir="sessions")
    assert not box.bash("touch new").failed and box.bash("touch ../x").failed
    [warning] = box.events
    assert f"cannot stop commands from reading or changing {project}/sessions" in warning.text


@default_backend_only
def test_without_namespaces_landlock_cuts_the_network(toolbox, monkeypatch):
    if backends._landlock_abi() < 10:
        skip_on_this_kernel("this needs a Landlock that covers UDP")
    monkeypatch.setattr(backends, "_mounts", lambda *_, **__: [("/no/such/place", "none")])
    monkeypatch.setattr(backends, "_bubblewrap_works", lambda: False)
    box = toolbox(network=False)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        for kind, server in (("tcp", tcp), ("udp", udp)):
            assert "Permission denied" in box.bash(f"echo > /dev/{kind}/127.0.0.1/{server.getsockname()[1]}").text


@pytest.mark.parametrize(
    ("setup", "folder"),
    [
        ("git worktree add ../tree", "tree"),
        (f"git clone -q . ../lib && {GIT} -c protocol.file.allow=always submodule add ../lib sub", "project/sub"),
    ],
    ids=["worktree", "submodule"],
)
def test_git_works_with_its_folder_outside_the_project(toolbox, project, scratch, setup, folder):
    shell(f"git init -q && {GIT} commit --allow-empty -m one && {setup}", project)
    box = toolbox(paths=Paths.find(scratch / folder))
    assert box.bash(f"touch a && git add a && {GIT} commit -qm two && git log --format=%s").text == "two\none"
    assert box.bash(f"touch {project}/x").failed


def test_a_rewritten_git_file_opens_up_no_other_repository(toolbox, project, scratch):
    shell(f"git init -q other && cd other && {GIT} commit --allow-empty -m one && git worktree add ../tree", scratch)
    for target in ("other/.git", "other/.git/worktrees/tree"):
        (project / ".git").write_text(f"gitdir: {scratch / target}\n")
        assert toolbox().bash("touch ../other/.git/x").failed


def test_ordinary_work_does_not_notice(toolbox, project):
    (project / "test_work.py").write_text(
        "import multiprocessing, os, socket\n"
        "def test_work(tmp_path):\n"
        "    (tmp_path / 'a').touch()\n"
        "    os.write(os.openpty()[1], b'x')\n"
        "    multiprocessing.Lock()\n"
        "    with socket.create_server(('127.0.0.1', 0)) as server:\n"
        "        socket.create_connection(server.getsockname()).close()\n"
    )
    commands = [f"{sys.executable} -m pytest -q", "mkdir -p ~/.cache/tool a b; touch a/x; ln a/x b/y; cat <(echo)"]
    commands += ["echo 'int main(){}' > m.c && cc m.c && ./a.out"] if shutil.which("cc") else []
    box = toolbox()
    for command in commands:
        result = box.bash(f"set -e; {command}")
        assert not result.failed, result.text


@pytest.mark.skipif(os.system("unshare -Urm true 2>/dev/null"), reason=f"{NOT_FOR_HERE}it forbids namespaces")
@pytest.mark.parametrize("online", [True, False])
def test_a_change_in_the_home_does_not_cut_a_server_off(toolbox, home, online):
    plant(home)
    box = whole(toolbox(network=online))
    network = box.bash("readlink /proc/self/ns/net; sleep 30 & echo $! > pid").text
    (home / ".viminfo").write_text("new")
    assert not box.bash("kill $(cat pid)").failed
    assert box.bash("readlink /proc/self/ns/net").text == network
    assert box.bash("cat ~/.viminfo").text == "new"
    assert "hunter2" not in box.bash("cat ~/.ssh/id ~/.pi-agent/sessions/a").text


def test_a_denial_is_noticed_behind_a_pipe_and_a_missing_mode_bit_is_not_one(toolbox, project):
    box = toolbox()
    assert "likely cause" in box.bash(f"{sys.executable} -c \"open('../x', 'w')\" 2>&1 | tail -1").text
    assert "likely cause" not in box.bash("echo true > s.sh; ./s.sh").text


@default_backend_only
def test_a_cache_can_be_linked_into_the_project(toolbox, home):
    if backends.find_backend() == "bubblewrap":
        skip_on_this_kernel("bubblewrap mounts each writable folder")
    plant(home)
    assert not whole(toolbox()).bash("echo > ~/.cache/a && ln ~/.cache/a linked").failed
