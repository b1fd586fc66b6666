"""The pages' pictures of the terminal are what it draws, but for the figures. The model is scripted."""

import re
import shutil
from dataclasses import replace

import pytest

from tests.docs.conftest import commit_all
from tests.docs.pages import runs
from tests.support import HttpError, call
from tests.support.skills import put, write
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
@runs(command=r"text: /try ", picture=r"text: Attempts\n")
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
    screen.enter(command.text.strip())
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
