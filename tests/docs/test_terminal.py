"""The examples that need a terminal: its commands, and the pages' pictures of it. The model is scripted."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.docs.conftest import commit_all
from tests.docs.pages import runs
from tests.support import KEY, HttpError, call
from tests.support.responses_server import ResponsesServer
from tests.support.skills import put, write
from tests.support.terminal import ENTER
from tests.support.terminal import terminal as terminal

pytestmark = pytest.mark.slow

WAIT = "sleep 600"


@pytest.fixture
def project(scratch):
    (scratch / "shop").mkdir()
    return scratch / "shop"


def outline(line):
    """A line without what differs from run to run: times, costs, the share of the context, the spinner, padding."""
    line = re.sub(r"\d+s\b|\d+:\d\d|\$\d+\.\d+|\d+%|[\u2800-\u28ff]", "#", line)
    return " ".join(line.split())


def expect_picture(screen, picture):
    """Wait until the screen has each line of the picture. A `…` at a line's end stands for the rest of it."""
    wanted = [outline(line).removesuffix("…") for line in picture.text.splitlines() if line]

    def is_drawn():
        drawn = "\n".join(map(outline, screen.lines))
        return all(line in drawn for line in wanted)

    screen.until(is_drawn, wanted, seconds=30)


def stand_in(scratch, name, script):
    put(scratch, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
    (scratch / "bin" / name).chmod(0o755)


@pytest.mark.fresh_commands
@runs(start=r"sh: pi-agent$", resume=r"sh: pi-agent -c$")
def test_a_session_is_begun_and_continued(start, resume, terminal, server):
    server.script("Hello, Ada.")
    screen = terminal(*start.text.split()[1:])
    screen.idle()
    screen.enter("I am Ada", "Hello, Ada.")
    screen.idle()
    screen.enter("/quit")
    assert screen.wait() == 0
    terminal(*resume.text.split()[1:]).expect("I am Ada", "Hello, Ada.")


@pytest.mark.fresh_commands
@runs(picture=r"text: › Fix the failing test")
def test_a_run(picture, terminal, shell, server, project, scratch):
    put(project, {"tests/test_cart.py": "pass\n" * 48, "cart.py": "\n" * 13 + "    return total\n"})
    commit_all(project, "v1")
    stand_in(scratch, "pytest", f"echo ........; {WAIT}")
    edit = call("edit", path="cart.py", edits=[{"old_text": "total", "new_text": "round(total, 2)"}])
    server.script(call("read", path="tests/test_cart.py"), edit, call("bash", command="pytest -q"))
    expect_picture(terminal("--effort", "high", "Fix the failing test"), picture)


@runs(picture=r"text: ▌ git push origin main")
def test_a_question(picture, terminal, server):
    server.script(call("bash", command="git push origin main", unsandboxed=True))
    expect_picture(terminal("Push"), picture)


@pytest.mark.fresh_commands
@runs(picture=r"text: ○ subagent ")
def test_subagents(picture, terminal, shell, server, scratch):
    tasks = ["Find every caller of parse()", "Check the docs for broken links", "Run the test suite"]

    def reply(body):
        task = str(body["messages"][0])
        if tasks[0] in task:
            return call("bash", command="grep -rn parse .")
        if tasks[1] in task:
            return "None is broken."
        return call("read", path="Makefile") if len(body["messages"]) == 1 else HttpError(400, "invalid_request_error")

    shell("pi-agent skills add subagent --user")
    stand_in(scratch, "grep", WAIT)
    server.script(call("subagent", tasks=tasks))
    server.default = reply
    expect_picture(terminal("Check the release"), picture)


@pytest.mark.fresh_commands
@runs(command=r"slash: /try ", picture=r"text: Attempts\n")
def test_attempts(command, picture, terminal, shell, server, project, scratch):
    """The attempts take their scripts in any order, so the rows are compared without their numbers."""
    put(project, {"parser.py": "strict\n"})
    stand_in(scratch, "pytest", "grep -q lenient parser.py")
    failing = [[write("a.py", "a\n" * 12), write("b.py", "b\n")], "Done."]
    working = [write("c.py", "c\n"), call("bash", command=WAIT)]
    passing = [write("parser.py", "lenient\n"), "Done."]
    scripts = iter([failing, working, passing])

    def reply(body):
        if len(body["messages"]) == 1:
            return next(scripts)[0]
        return working[1] if "c.py" in str(body["messages"][1]) else "Done."

    server.default = reply
    screen = terminal()
    screen.idle()
    screen.enter(command.text)
    expect_picture(screen, replace(picture, text=re.sub(r"(?m)^[❯ ] \d", "", picture.text)))


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed.")
@runs(settings=r"text: set -g ")
def test_tmux_takes_the_settings(settings, shell, project):
    """Older releases of tmux get the value that the page's comment gives for them."""
    version = re.search(r"(\d+)\.(\d+)", shell("tmux -V"))
    text = settings.text
    if (int(version[1]), int(version[2])) < (3, 4):
        text = text.replace("passthrough all", "passthrough on")
    put(project, {"tmux.conf": text})
    options = shell(r"tmux -S socket -f /dev/null start \; source tmux.conf \; show -g \; show -gw \; kill-server")
    for line in text.splitlines():
        assert " ".join(line.split()[2:4]) in options.splitlines()


@runs(export=r"sh: export OPENAI_API_KEY=", start=r"sh: pi-agent --model openai/\S+$")
def test_another_provider(export, start, shell, terminal):
    shell.placeholders = {"...": KEY}
    key = shell(f"{export.text}\nprintenv OPENAI_API_KEY").strip()
    with ResponsesServer() as openai:
        openai.script("Hello, Ada.")
        screen = terminal(*start.text.split()[1:], env={"OPENAI_API_KEY": key, "OPENAI_BASE_URL": openai.url})
        screen.idle()
        screen.enter("I am Ada", "Hello, Ada.")
    assert start.text.endswith(f"/{openai.requests[0]['model']}")


@runs(command=r"sh: pi-agent acp --login$")
def test_a_key_is_stored_for_an_editor(command, terminal, paths):
    screen = terminal(*command.text.split()[1:], env={"ANTHROPIC_API_KEY": None})
    screen.expect("Paste your ANTHROPIC_API_KEY")
    screen.pause(0.5)
    screen.send(KEY, ENTER)
    assert screen.wait() == 0
    assert KEY in (paths.home / "keys.toml").read_text()


@runs(diff=r"slash: /diff$", undo=r"slash: /undo$")
def test_a_change_is_seen_and_undone(diff, undo, terminal, server, project):
    server.script(write("a.txt", "new\n"), "Written.")
    screen = terminal("Write")
    screen.expect("Written.")
    screen.idle()
    screen.enter(diff.text, "q closes", "+ new")
    screen.send("q")
    screen.until(lambda: "q closes" not in screen.text)
    screen.idle()
    screen.enter(undo.text)
    screen.answer("delete a.txt", ENTER)
    screen.until(lambda: not (project / "a.txt").exists())


@runs(command=r"slash: /(tree|take) attempt-2")
def test_an_attempt_is_used_later(command, terminal, shell, server, project):
    files = ["src/parser.py", "tests/test_parser.py", "notes.txt"]
    changes = [write(file, "new\n") for file in files]
    server.default = lambda body: "Done." if len(body["messages"]) > 1 else changes
    shell("pi-agent try -n 2 Parse")
    screen = terminal("-c")
    screen.idle()
    screen.enter(command.text)
    screen.answer("src/parser.py", ENTER)
    paths = tuple(command.text.split()[2:]) or ""  # /tree brings them all
    wanted = [file for file in files if file.startswith(paths)]
    screen.until(lambda: [file for file in files if (project / file).exists()] == wanted)
