"""What skills put on the terminal's screen, through a real pty and a screen emulator."""

import os

from tests.support import Stall, call
from tests.support.agents import IMPORTS
from tests.support.skills import put
from tests.support.terminal import ENTER, ESC, ctrl, terminal  # noqa: F401
from tests.support.toolbox import eventually

SCREEN = """
@command
def put_up(context: Context):
    context.show("- [ ] open \\x1b[2Jtask", key="list")
    context.status("3 open")
    threading.Timer(0.3, context.send, ["Ring."]).start()
    return Draft("half a thought")

@hookimpl
def before_finish(context):
    context.call_tool("bash", command="echo CHECKED | rev")
"""
FAREWELL = """
@hookimpl
def on_end(context):
    time.sleep(0.3)
    context.call_tool("write", path="bye", content="")
"""


def test_a_panel_a_status_a_draft_and_a_wake_up_that_esc_stops(terminal, server, paths):  # noqa: F811
    put(paths.home, {"skills/s.py": IMPORTS + SCREEN})
    server.script(Stall("A reply that never ends, " * 5), "Done.")
    screen = terminal(columns=80)
    screen.idle()
    screen.enter("/put_up", "── s", "○ open task", "3 open", "◇ s: Ring.", "never ends")
    assert screen.editor == "half a thought"
    screen.send(ESC)
    screen.expect("Interrupted.")
    screen.send(ENTER)
    screen.expect("Done.", "by s")
    assert "half a thought" in server.user_text() and "DEKCEHC" not in screen.text


def test_a_plan_is_edited_in_place(terminal, server):  # noqa: F811
    server.script(call("present_plan", steps=["First"]), "Working.", "Stopping.")
    screen = terminal("--plan", "Go")
    screen.answer("Go ahead with this plan?", "2")
    screen.expect("Ctrl-G editor")
    screen.pause(0.5)
    screen.send(ctrl("j"), "Second", ENTER)
    screen.expect("○ Second", "plan 0/2", "Stopping.")
    assert server.results(1)[0].text.endswith("1. First\n2. Second")


def test_on_end_runs_when_the_terminal_is_closed(terminal, paths, project):  # noqa: F811
    put(paths.home, {"skills/s.py": IMPORTS + FAREWELL})
    screen = terminal()
    screen.idle()
    os.dup2(os.open(os.devnull, os.O_RDWR), screen.process.child_fd)  # hangs up, and leaves something to close
    assert eventually((project / "bye").exists)
