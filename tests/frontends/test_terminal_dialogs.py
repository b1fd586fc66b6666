"""Questions, the first run and the session commands, through a real pty and a screen emulator."""

import json
import os

import pytest

from tests.support import KEY, HttpError, call
from tests.support.terminal import DOWN, ENTER, ESC, UP, ctrl, paste
from tests.support.terminal import terminal as terminal

ASKING_SKILL = '''from pi_agent import Context, command, tool

@tool(read_only=True)
def survey(topic: str, context: Context) -> str:
    """Ask the user."""
    return f"{topic}={context.ask(f'Which {topic}?')}"

@command
def greet(name: str) -> str:
    """Say hello."""
    return f"Hello, {name}!"
'''


def test_approvals_show_the_exact_command_and_the_diff(terminal, server, project):
    command = "touch made # \x1b[8m\u202e"
    server.script(call("bash", command=command), call("write", path="b.txt", content="fresh\n"), "Over.")
    screen = terminal("--permissions", "ask", "Go")
    screen.answer("Run this command?", ENTER)
    assert r"▌ touch made # \x1b[8m\u202e" in screen.lines
    screen.answer("Write b.txt?", "3")
    assert screen.cell("1 + fresh").fg == "green"
    screen.expect("Over.")
    assert (project / "made").exists() and not (project / "b.txt").exists()


def test_typing_that_runs_into_a_question_does_not_answer_it(terminal, server, project):
    server.script(call("bash", command="touch made"), "Over.")
    screen = terminal("--permissions", "ask", "Go")
    screen.send("see step ")
    screen.answer("Run this command?", "1", ENTER, ENTER)
    screen.pause(0.5)
    assert "Esc dismisses" in screen.text and len(server.requests) == 1
    screen.send(ESC)
    screen.expect("Over.")
    assert not (project / "made").exists() and screen.editor == "see step 1"


def test_control_c_in_a_question_interrupts_the_run(terminal, server, project):
    server.script(call("bash", command="touch made"), "Over.")
    screen = terminal("--permissions", "ask", "Go")
    screen.answer("Run this command?", ctrl("c"))
    screen.expect("Interrupted.")
    assert not (project / "made").exists() and len(server.requests) == 1


def test_a_long_trust_review_then_two_questions_at_once(terminal, server, project):
    (project / "skills").mkdir()
    (project / "skills/poll.py").write_text(ASKING_SKILL + "".join(f"# remark {n}.\n" for n in range(200)))
    server.script([call("survey", topic="colour"), call("survey", topic="size")], "Thanks.")
    screen = terminal()
    screen.answer("lines above)", ENTER)
    assert all(f"# remark {n}." in screen.text for n in range(200))
    screen.idle()
    screen.enter("/greet Ada", "Hello, Ada!")
    screen.enter("Go", "poll asks: Which")
    first, second = ("colour", "size") if "Which colour?" in screen.text else ("size", "colour")
    screen.answer(f"Which {first}?", "mine", ENTER)
    screen.answer(f"Which {second}?", ESC)
    screen.expect("Thanks.")
    assert {result.text for result in server.results()} == {f"{first}=mine", f"{second}=None"}


def test_the_turn_limit_asks(terminal, server):
    server.script(call("bash", command="true"), "Went on.")
    screen = terminal("--max-turns", "1", "Go")
    screen.answer("Go on?", ENTER)
    screen.expect("Went on.")


def test_a_first_run_stores_a_key_unseen(terminal, server, paths):
    server.script("Connected.")
    screen = terminal("Hello", env={"ANTHROPIC_API_KEY": None})
    screen.answer("Store a key", ENTER)
    screen.expect("It is not shown")
    screen.send(paste(KEY + "\n"), ENTER)
    screen.expect("Connected.")
    assert KEY not in screen.raw
    assert [file.name for file in paths.home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()] == [
        "keys.toml"
    ]
    assert (paths.home / "keys.toml").stat().st_mode & 0o077 == 0


def test_a_first_run_plays_the_demo_then_takes_a_local_server(terminal, project, scratch):
    screen = terminal(env={"ANTHROPIC_API_KEY": None, "TMPDIR": scratch})
    screen.answer("Play the demo", DOWN, DOWN, ENTER)
    screen.answer("To connect a real model", DOWN, ENTER)
    screen.expect("Which server?")
    screen.send(ENTER)
    screen.answer("Which model", "tiny", ENTER)
    screen.expect("ollama/tiny · workspace")
    assert not os.listdir(project)


@pytest.fixture
def two_prompts(terminal, server):
    server.script("Answer one." + " More." * 200, call("write", path="new.txt", content="text"), "Answer two.")
    screen = terminal("Prompt one")
    screen.expect("Answer one.")
    screen.idle()
    screen.enter("/label start", "Labelled")
    screen.enter("Prompt two", "Answer two.")
    screen.idle()
    return screen


def test_undo_takes_back_the_prompt_and_its_files(two_prompts, server, project):
    screen = two_prompts
    screen.enter("/undo")
    screen.answer("delete new.txt", ENTER)
    screen.until(lambda: screen.editor == "Prompt two")
    assert not (project / "new.txt").exists()
    server.script("Answer three.")
    screen.enter(", changed", "Answer three.")
    assert "Answer two" not in json.dumps(server.requests[-1])
    screen.idle()
    screen.send(ESC)
    screen.pause(0.2)
    screen.send(ESC)
    screen.expect("Go to", "├─ ", "[start]")
    screen.enter("Answer two", "Summarise the branch")
    screen.send(ENTER)
    screen.answer("create new.txt", ENTER)
    screen.until((project / "new.txt").exists)


def test_tree_can_summarise_and_keep_the_files(two_prompts, server, project):
    screen = two_prompts
    server.script("A file was tried.", "Answer three.")
    screen.enter("/tree start", "Summarise the branch")
    screen.send(DOWN, ENTER)
    screen.answer("Restore the files", "2")
    screen.expect("continues from here")
    screen.enter("Prompt three", "Answer three.")
    assert "A file was tried." in server.user_text() and "Prompt two" not in server.user_text()
    assert (project / "new.txt").exists()


def test_a_move_is_shown_though_its_summary_fails(two_prompts, server, project):
    screen = two_prompts
    server.script(HttpError(400, message="No such luck"))
    screen.enter("/tree start", "Summarise the branch")
    screen.send(DOWN, ENTER)
    screen.answer("1 to delete", ENTER)
    screen.expect("continues from here", "To undo that: /tree ", "No such luck")


def test_undo_returns_only_what_was_typed_and_redo_takes_it_back(terminal, server, project):
    (project / "a.txt").write_text("plum")
    server.script(call("bash", command="rm a.txt"), "Gone.")
    screen = terminal()
    screen.enter("/fork", "nothing to copy")
    screen.enter("/session", "stored from its first prompt")
    screen.enter("Drop @a.txt now", "Gone.")
    screen.idle()
    screen.enter("/undo")
    screen.answer("create a.txt", ENTER)
    screen.until(lambda: screen.editor == "Drop @a.txt now")
    screen.send(ctrl("u"))
    screen.enter("/redo")
    screen.answer("delete a.txt", ENTER)
    screen.until(lambda: not (project / "a.txt").exists())
    screen.idle()
    screen.enter("/tree", "  › Drop @a.txt now", "± a.txt · bash")
    assert "plum" not in screen.text


def test_compact_export_fork_and_new(two_prompts, server, project, paths):
    screen = two_prompts
    server.script("Short notes.", "Answer three.")
    screen.enter("/compact the plums", "Compacted the conversation")
    assert "the plums" in server.user_text()
    (project / "out.md").write_text("mine")
    screen.enter("/export out.md", "out.md exists")
    screen.enter("", "Nothing was exported")
    screen.enter("/export other.md", "Exported to other.md")
    assert (project / "out.md").read_text() == "mine" and "Answer two." in (project / "other.md").read_text()
    screen.enter("/fork", "This is a copy")
    screen.enter("/new", "This is a new session")
    screen.enter("Prompt three", "Answer three.")
    assert "Prompt two" not in server.user_text()
    assert len(list(paths.home.glob("sessions/*/*.jsonl"))) == 3


def test_the_picker_searches_and_previews(terminal, server, pi):
    server.script("About pears.", "About trains.", "Welcome back.")
    pi("-p", "--name", "orchard work", "Fruit?")
    pi("-p", "Railways?")
    screen = terminal("-r")
    screen.expect("orchard work", "│ About trains.")
    assert screen.text.count("Railways?") == 2  # its row and its preview
    screen.send("pears")
    screen.expect("│ About pears.")
    screen.send(ctrl("u"))
    screen.expect("│ About trains.")
    screen.send("orchwk")
    screen.expect("│ About pears.")
    screen.enter("", "Resumed orchard work", "› Fruit?")
    screen.enter("/name harvest", "named harvest")
    screen.enter("More", "Welcome back.")
    assert "Fruit?" in server.user_text()
    screen.idle()
    screen.enter("/resume", "Resume a session")
    screen.send(UP, ENTER)
    screen.expect("› Railways?")
