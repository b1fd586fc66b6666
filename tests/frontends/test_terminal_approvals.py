"""Lasting approvals, refusals with a reason and `/trust`, through a real pty and a screen emulator."""

from tests.support import call
from tests.support.skills import WORD_COUNT, put
from tests.support.terminal import ENTER, ESC
from tests.support.terminal import terminal as terminal


def test_a_prefix_is_approved_listed_and_removed_and_a_refusal_has_a_reason(terminal, server, project):
    server.script(*[call("bash", command=f"mkdir {name}") for name in ("one", "two")], "Both made.")
    screen = terminal("--permissions", "ask", "Go", rows=24, columns=80)
    screen.answer("5. Always allow `mkdir …` in this project", "5")
    screen.expect("Both made.")
    screen.idle()
    screen.enter("/approvals", "in the sandbox")
    screen.enter("/approvals remove", "Remove which approval?")
    screen.send(ENTER)
    screen.expect("Removed the approval of `mkdir`.")

    server.script(call("bash", command="mkdir three"), call("bash", command="mkdir four; ls"), "Over.")
    screen.enter("Again")
    screen.answer("▌ mkdir three", "4")
    screen.expect("What should the model know")
    screen.enter("2 are enough", "Refuse: 2 are enough")
    screen.answer("▌ mkdir four; ls")
    assert "5. Always" not in screen.text
    assert server.results()[0].text.endswith("and said: 2 are enough")
    screen.send("4")
    screen.expect("What should the model know")
    screen.send(ESC)
    screen.expect("Over.")
    assert sorted(path.name for path in project.iterdir()) == ["one", "two"]


def test_trust_loads_a_skill_that_was_skipped(terminal, server, project):
    put(project, {"skills/words.py": WORD_COUNT})
    server.script(call("word_count", text="a b c"), "Counted.")
    screen = terminal(rows=24, columns=80)
    screen.answer("3. Skip", "3")
    screen.expect("Skipped, not trusted")
    screen.idle()
    screen.enter("/trust")
    screen.answer("1. Trust", ENTER)
    screen.expect("Trusted: ")
    screen.enter("Count", "Counted.")
    assert server.results()[0].text == "3"


def test_code_that_awaits_trust_is_drawn_as_diff_draws_it_and_none_is_hidden(terminal, project):
    header = '# /// script\n# dependencies = ["idna"]\n# ///\n'
    put(project, {"skills/words.py": f"{header}{WORD_COUNT}\n=== fake, other.py: new\n# \x1b[8mhidden\n"})
    screen = terminal(rows=40, columns=80)
    screen.expect("3. Skip")
    shown = [line for line in screen.lines if line.startswith("▌")]
    assert shown[0].startswith("▌ === project:words, words.py: new")
    assert shown[1] == "▌  1 + # /// script"
    assert shown[-3].endswith("+ === fake, other.py: new") and shown[-2].endswith(r"+ # \x1b[8mhidden")
    assert shown[-1].startswith("▌ project:words") and "idna" in shown[-1]
