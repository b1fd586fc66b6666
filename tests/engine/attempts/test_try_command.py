"""`pi-agent try` and `/try`, as a user runs them."""

import json
import time

import pytest

from pi_agent import AgentError
from pi_agent.frontends.terminal.commands.attempts import TryLine, parse
from tests.engine.attempts.helpers import MODELS, git, make_repository, play
from tests.support import call
from tests.support.processes import is_running
from tests.support.terminal import ENTER, terminal  # noqa: F401

DOWN = "\x1b[B"


@pytest.fixture(autouse=True)
def repository(project):
    make_repository(project)


def writes(text, name="app.py"):
    return [call("write", path=name, content=text), f"Wrote {text}"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_pick_applies_the_smallest_attempt_that_passed_or_nothing(pi, project, server):
    play(server, writes("bad\n"), writes("good\nbut\nlong\n"), writes("good\n"))
    models = [word for model in MODELS for word in ("--model", model)]
    done = pi("try", "Fix it.", "-n", 3, "--check", "grep good app.py", "--pick", "--json", *models)
    rows = json.loads(done.stdout)
    assert done.returncode == 0, done.stderr
    assert [row["model"].partition("/")[2] for row in rows] == [*MODELS, MODELS[0]]
    assert sorted(row["passed"] for row in rows) == [False, True, True]
    assert all(row["entry"] and row["usage"]["cost"] > 0 for row in rows)
    assert (project / "app.py").read_text() == "good\n"

    play(server, writes("worse\n"))
    done = pi("try", "-c", "Again.", "-n", 1, "--check", "grep good app.py", "--pick")
    assert done.returncode == 1
    assert "No attempt passed" in done.stderr
    assert (project / "app.py").read_text() == "good\n"
    see = next(line for line in done.stdout.splitlines() if line.startswith("See one:"))
    assert "attempt-4" in see
    assert "-good\n+worse" in pi(*see.split()[3:]).stdout


def test_pick_fails_if_an_edit_made_meanwhile_keeps_out_part_of_the_attempt(pi, project, server):
    def edit_meanwhile(_):
        (project / "app.py").write_text("the user's\n")
        (project / "notes.txt").write_text("the user's\n")
        return "Done."

    play(server, [call("bash", command="echo good | tee app.py other.py"), edit_meanwhile])
    done = pi("try", "Fix it.", "-n", 1, "--check", "grep good app.py", "--pick")
    assert done.returncode == 1
    assert "its changes to app.py were left out. pi-agent sessions diff " in done.stderr
    assert "Pick one" not in done.stdout
    assert (project / "app.py").read_text() == "the user's\n"
    assert (project / "other.py").read_text() == "good\n"


def test_a_time_limit_stops_the_attempts_as_a_limit_does(pi, project, server):
    play(server, [call("bash", command="sleep 987.4")])
    done = pi("try", "Fix it.", "-n", 1, "--timeout", 2, "--json")
    assert done.returncode == 3 and "time limit of 2 s" in done.stderr
    assert [row["outcome"] for row in json.loads(done.stdout)] == ["interrupted"]
    assert not is_running("sleep 987.4")


def test_a_call_that_nobody_could_approve_is_named(pi, server):
    play(server, writes("good\n"))
    assert "Refused: write app.py" in pi("try", "Fix it.", "-n", 1, "--permissions", "ask").stderr


def test_a_kill_loses_no_finished_attempt_and_the_next_start_tidies_up(pi, project, paths, server):
    def stored():
        return [file for file in paths.home.glob("sessions/*/*.jsonl") if '"label"' in file.read_text()]

    refs = git(project, "for-each-ref") + git(project, "worktree", "list")
    play(server, writes("kept\n"), [call("bash", command="mkdir -p a/b; chmod 500 a; sleep 987.2; true")])
    process = pi.start("try", "Go.", "-n", 2)
    wait_until(lambda: is_running("sleep 987.2") and stored())
    process.kill()
    wait_until(lambda: not is_running("sleep 987.2"))
    assert list(paths.attempts.iterdir())

    server.script("Hello.")
    assert pi("-c", "-p", "Hi.").stdout == "Hello.\n"
    assert not list(paths.attempts.iterdir())
    assert refs == git(project, "for-each-ref") + git(project, "worktree", "list")
    [file] = stored()
    label = next(line["label"] for line in map(json.loads, file.read_text().splitlines()) if "label" in line)
    pi("sessions", "branch", file.stem, label, "--restore-files", "--yes")
    assert (project / "app.py").read_text() == "kept\n"


def test_the_table_shows_a_diff_takes_files_and_picks(terminal, project, server):  # noqa: F811
    play(server, *([call("bash", command=f"echo {word} | tee app.py {word}.txt"), "Done."] for word in ("one", "two")))
    term = terminal(rows=24, columns=80)
    term.idle()
    term.enter("/try -n 2 --check 'test -f app.py' Don't stop", "Esc leaves", "2 files, +2 -1")
    assert term.text.count("passed") == 2 and term.text.count("Don't stop") == 1
    term.pause(0.5)
    term.send("d")
    term.expect("VALUE = 0")
    term.send("q")
    term.expect("Esc leaves")
    term.send("t")
    term.answer("Take these files", ENTER)
    term.expect("Took from attempt-1", "Esc leaves")
    first = (project / "app.py").read_text()
    term.send(DOWN, ENTER)
    term.answer("Restore the files of attempt-2", ENTER)
    term.expect("Picked attempt 2")
    assert {first, (project / "app.py").read_text()} == {"one\n", "two\n"}
    term.enter("/undo")
    term.until(lambda: "Esc dismisses" in "\n".join(term.text.splitlines()[-4:]))
    term.pause(0.5)
    term.send(ENTER)
    term.until(lambda: (project / "app.py").read_text() == "VALUE = 0\n")


def test_the_table_gives_way_to_a_question_and_esc_stops_all(terminal, server):  # noqa: F811
    play(server, [call("bash", command="touch made; sleep 987.3")])
    term = terminal("--permissions", "ask", rows=24, columns=80)
    term.idle()
    term.enter("/try Wait -n 1")
    term.answer("Attempt 1: Run this command?", ENTER)
    term.expect("Esc stops all", "working")
    term.pause(0.5)
    term.send("\x1b")
    term.expect("stopped", "Esc leaves")
    term.send("\x1b")
    term.expect("None was picked")


def test_options_stand_before_or_after_the_prompt():
    assert parse("fix it") == TryLine("fix it", 3)
    assert parse('--model a --model=b use -n 2 in it\'s call --check "make test"') == TryLine(
        "use -n 2 in it's call", 2, "make test", ["a", "b"]
    )
    for text in ("", "-n 2", "-n many go", "--pick go"):
        with pytest.raises(AgentError, match="/try -n 3"):
            parse(text)
