"""How the terminal says where things stand: the status line, the title, the bell and notifications."""

import os
import re
import shutil
import signal
import subprocess

import pexpect
import pytest

from pi_agent.frontends.terminal.notifications import notification
from pi_agent.frontends.terminal.status import StatusPart, Worth, branch_of, fitted
from tests.support import HttpError, Stall, call
from tests.support.command import EXECUTABLE
from tests.support.terminal import ALT_ENTER, ENTER, ESC, ctrl
from tests.support.terminal import terminal as terminal

BELL = "\a"
RESTORE_TITLE = "\x1b]2;\x1b\\\x1b[23;2t"
WAIT_FOR_FILE = "echo waiting-$((6 * 7)); until [ -e go ]; do sleep 0.05; done"
SKILL = """from pi_agent import Context, command

@command
def mark(ctx: Context) -> None:
    "Put up a status."
    ctx.status("構築中 " + "going " * 30)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def notifications(screen):
    return re.findall(r"\x1b]777;notify;(.*?)\x1b\\", screen.raw)


def wait_for_title(screen, state):
    screen.until(lambda: screen.screen.title == f"project: {state} · pi-agent", f"the title {state}")


def test_a_short_run_is_quiet_and_a_question_calls(terminal, server):
    server.script("Quick.", call("bash", command="true"), "Over.")
    screen = terminal("--permissions", "ask")
    wait_for_title(screen, "ready")
    screen.enter("Hi", "Quick.")
    wait_for_title(screen, "done")
    assert BELL not in screen.raw and not notifications(screen)
    screen.send("G")
    wait_for_title(screen, "ready")
    screen.enter("o")
    wait_for_title(screen, "needs you")
    screen.until(lambda: notifications(screen))
    assert notifications(screen)[0].startswith("pi-agent · project;Needs you: ")
    screen.answer("true", ENTER)
    wait_for_title(screen, "done")
    screen.send(ctrl("d"))
    assert screen.wait() == 0
    assert screen.raw.count(BELL) == 1
    assert screen.raw.count("\x1b[22;2t") == 1 and RESTORE_TITLE in screen.raw


def test_a_long_run_calls_once_when_all_is_done(terminal, server, paths, project):
    (paths.home / "config.toml").write_text("notify_after = 0")
    answer = "# All **done**; really\x1b\\\x07\x1b]0;x\x07\x9c\nA second line."
    server.script(call("bash", command=WAIT_FOR_FILE), "First.", answer, Stall("Never ending, not ever, no."))
    server.script(HttpError(400, message="No such luck"), HttpError(400, message="Nor now"))
    screen = terminal("Go")
    screen.expect("  waiting-42")
    wait_for_title(screen, "working")
    screen.send("afterwards", ALT_ENTER)
    screen.expect("next: afterwards")
    (project / "go").touch()
    screen.until(lambda: notifications(screen))
    assert notifications(screen) == ["pi-agent · project;Done: All done, really\\"]
    screen.enter("Again", "Never ending")
    screen.send(ESC)
    screen.expect("Interrupted.")
    wait_for_title(screen, "ready")
    assert screen.raw.count(BELL) == 1
    screen.enter("/settings notify desktop", "Saved in")
    screen.enter("Fail", "No such luck")
    wait_for_title(screen, "failed")
    screen.until(lambda: len(notifications(screen)) == 2)
    assert "Failed: " in notifications(screen)[1]
    screen.enter("/settings notify false", "notify = false")
    screen.enter("Fail", "Nor now")
    wait_for_title(screen, "failed")
    screen.pause(0.2)
    assert screen.raw.count(BELL) == 1 and len(notifications(screen)) == 2


def test_attempts_call_when_they_can_be_compared(terminal, server, paths):
    (paths.home / "config.toml").write_text("notify_after = 0")
    server.script("One.", "Two.")
    screen = terminal("/try -n 2 Go")
    screen.until(lambda: notifications(screen))
    assert notifications(screen) == ["pi-agent · project;Done: the attempts are ready to compare"]
    wait_for_title(screen, "done")


def test_the_linux_console_gets_only_the_bell(terminal, server, paths):
    (paths.home / "config.toml").write_text("notify_after = 0")
    server.script("Over.")
    screen = terminal("Go", env={"TERM": "linux"})
    screen.until(lambda: BELL in screen.raw)
    screen.enter("/quit")
    assert screen.wait() == 0 and "\x1b]" not in screen.raw


def test_the_title_holds_no_escapes_and_is_restored_on_a_signal(terminal, project):
    folder = project / "a\x1b]0;x\x07b\nc"
    folder.mkdir()
    screen = terminal(cwd=folder)
    screen.until(lambda: screen.screen.title == "ab c: ready · pi-agent")
    screen.process.kill(signal.SIGTERM)
    screen.wait()
    assert BELL not in screen.raw and RESTORE_TITLE in screen.raw


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TERM": "xterm-ghostty"}, r"\x1b]777;notify;T;a, b\x1b\\"),
        ({"TERM_PROGRAM": "iTerm.app"}, r"\x1b]9;T: a, b\x1b\\"),
        ({"LC_TERMINAL": "iTerm2"}, r"\x1b]9;T: a, b\x1b\\"),
        ({"TERM": "xterm-kitty"}, r"\x1b]99;i=(\w+):d=0;T\x1b\\\x1b]99;i=\1:p=body;a, b\x1b\\"),
    ],
)
def test_each_terminal_gets_the_sequence_that_it_reads(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert re.fullmatch(expected, notification("T", "a;\n\x07b"))


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_notification_passes_through_tmux_to_the_terminal_outside(env, server, paths, project, scratch):
    (paths.home / "config.toml").write_text("notify_after = 0")
    (scratch / "tmux.conf").write_text("set -gq allow-passthrough on\nset -g default-terminal screen")
    server.script("Over.")
    tmux = ["tmux", "-u", "-S", str(scratch / "tmux"), "-f", str(scratch / "tmux.conf")]
    # Only tmux knows this terminal's name, which it gets from its terminfo entry.
    description = subprocess.check_output(["infocmp", "-x", "xterm-256color"], text=True)
    renamed = re.sub(r"(?m)^xterm-256color\|", "test-kitty|", description)
    subprocess.run(["tic", "-x", "-o", scratch / "terminfo", "-"], input=renamed, text=True, check=True)
    outside = env | {"TERM": "test-kitty", "TERMINFO": str(scratch / "terminfo")}
    client = pexpect.spawn(tmux[0], [*tmux[1:], "new", str(EXECUTABLE), "Go"], cwd=project, env=outside, timeout=60)
    try:
        client.expect(rb"\x1b]99;i=\w+:p=body;Done: Over\.\x1b\\")
        assert b"Ptmux" not in client.before
    finally:
        subprocess.run([*tmux, "kill-server"])
        client.close(force=True)


def test_the_status_line_follows_the_branch_and_keeps_to_one_row(terminal, server, paths, project):
    git(project, "init", "-q", "-b", "main")
    (paths.home / "skills").mkdir()
    (paths.home / "skills/mark.py").write_text(SKILL)
    server.script("Hello.")
    screen = terminal("Go", columns=80, rows=24)
    screen.expect("Hello.", "$0.0")
    screen.idle()
    assert last(screen).startswith("  project (main) · claude-opus-5-5 (auto) · workspace · 0% context · $")
    git(project, "checkout", "-q", "-b", "feature/a-branch-with-a-very-long-name")
    screen.enter("/mark", "構")
    screen.expect("(feature/a-branc…)")
    assert "% context" in last(screen) and "going" in last(screen) and "workspace" not in last(screen)
    screen.resize(24, 400)
    screen.until(lambda: "/project (feature/a-branch-with-a-very-long-name)" in last(screen))
    screen.resize(24, 40)
    screen.enter("/permissions full", "Permissions: full")
    screen.until(lambda: re.fullmatch(r"  full access · \d+% context", last(screen)))


def test_the_status_line_counts_the_jobs_that_run(terminal, server, project):
    jobs = [call("bash", command=command, background=True) for command in (WAIT_FOR_FILE, "sleep 600")]
    server.script(jobs, "Started.", "One has ended.")
    screen = terminal("Go", columns=80)
    screen.expect("Started.")
    screen.until(lambda: last(screen).endswith(" · 2 jobs"))
    screen.idle()
    screen.enter("/jobs stop 2")
    screen.until(lambda: last(screen).endswith(" · 1 job"))
    (project / "go").touch()
    screen.expect("One has ended.")
    assert "job" not in last(screen)


def last(screen):
    return screen.text.split("\n")[-1]


def test_parts_go_from_the_least_useful_and_grow_from_the_most():
    def shown(width):
        parts = [
            StatusPart(Worth.FOLDER, "app", "~/code/app"),
            StatusPart(Worth.MODEL, "id", "box/id"),
            StatusPart(Worth.CACHED, "9%"),
        ]
        return [part.text for part in fitted(parts, width)]

    assert shown(26) == ["~/code/app", "box/id", "9%"]
    assert shown(25) == ["app", "box/id", "9%"]
    assert shown(14) == ["app", "box/id"]
    assert shown(7) == ["id"]


def test_the_branch_of_a_worktree_a_detached_head_and_what_is_no_repository(project, scratch):
    assert branch_of(project) == ""
    git(project, "init", "-q", "-b", "main")
    git(project, "commit", "-q", "--allow-empty", "-m", "First")
    git(project, "worktree", "add", "-q", "-b", "größe/x", str(scratch / "other"))
    assert branch_of(scratch / "other") == "größe/x"
    git(project, "checkout", "-q", "--detach")
    assert branch_of(project) == git(project, "rev-parse", "HEAD")[:7]
    (project / ".git/HEAD").unlink()
    os.mkfifo(project / ".git/HEAD")
    assert branch_of(project) == ""


def test_a_question_at_the_launch_is_in_the_title(terminal, project):
    (project / "pi-agent.toml").write_text("max_turns = 5")
    screen = terminal()
    screen.expect("Esc dismisses")
    wait_for_title(screen, "needs you")
