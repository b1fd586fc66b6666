"""The screens that show diffs, the tree and the files of a restore."""

from tests.support import call
from tests.support.skills import put
from tests.support.terminal import DOWN, ENTER, ESC, ctrl
from tests.support.terminal import terminal as terminal


def test_changes_can_be_read_during_a_run_then_unticked_and_taken(terminal, server, project):
    put(project, {"a.py": "def total():\n    return first + 1\n", "b.txt": "old\n"})
    change = r"sed -i s/first/second/ a.py; printf 'new\033[2J\n' > b.txt"
    wait = call("bash", command="until [ -e go ]; do sleep 0.1; done; rm go")
    server.script(call("bash", command=change), wait, "All changed.")
    screen = terminal("Change them")
    screen.expect("until [ -e go ]")
    screen.enter("/diff", "This run so far: 2 files, +2 -2", "2 +     return second + 1", r"new\x1b[2J")
    assert screen.cell("second + 1").reverse and not screen.cell("return second").reverse
    assert screen.cell("return second").fg == "magenta"
    screen.send("q")
    screen.expect("· This run so far")
    screen.enter("/tree", "Go to")
    screen.enter("", "The agent is still working")
    screen.send(ESC)
    (project / "go").touch()
    screen.expect("± 2 files, +2 -2: a.py, b.txt")

    screen.enter("/tree", "± a.py, b.txt · bash ×2")
    screen.send(ctrl("l"))
    screen.answer("Label for that point", "both", ENTER)
    screen.expect("[both] All changed.")
    screen.send(ctrl("d"))
    screen.expect("That run: 2 files")
    screen.send("q")
    screen.pause(0.3)
    screen.send(ESC)
    screen.pause(0.3)

    screen.enter("/undo")
    screen.answer("See the diff", "3")
    screen.expect("[x] revert b.txt")
    screen.send(DOWN, " ", "D")
    screen.expect("What would change: 1 file")
    screen.send("q")
    screen.pause(0.3)
    screen.enter("", "b.txt (unticked)")
    assert "first" in (project / "a.py").read_text() and "new" in (project / "b.txt").read_text()

    screen.send(ctrl("u"))
    screen.enter("/take both a.py")
    screen.answer("Take these files from both", ENTER)
    screen.expect("Took from both: a.py.")
    assert "second" in (project / "a.py").read_text()
    screen.enter("/undo")
    screen.answer("Restore the files", ENTER)
    screen.until(lambda: "first" in (project / "a.py").read_text())
