"""The terminal's editor and output, through a real pty and a screen emulator."""

import base64
import io
import json
import os
import re
import signal
import subprocess
import termios

import PIL.Image
import pytest

from tests.support import KEY, Cut, HttpError, Reply, Stall, call
from tests.support.terminal import ALT_ENTER, DOWN, ENTER, ESC, TAB, UP, ctrl, paste
from tests.support.terminal import terminal as terminal

SKILL = 'from pi_agent import tool\n\n@tool\ndef ping() -> str:\n    """Ping."""\n    return "pong"\n'
WAIT_FOR_FILE = "echo waiting-$((6 * 7)); until [ -e go ]; do sleep 0.05; done"


def script(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_a_reply_is_drawn_as_markdown_and_leaving_says_how_to_resume(terminal, server):
    server.script(Reply("Some **bold** words in [/tmp/x].\n\n```python\nreturn 1\n```", thinking="Let me see."))
    first = terminal("--effort", "high")
    first.enter("Hello there", "return 1", "cached", "$0.0")
    assert "Some bold words in [/tmp/x]." in first.lines
    assert first.cell("bold").bold and first.cell("return").fg == "magenta" and first.cell("Let me see").italics
    assert "claude-opus-5-5 (high) · workspace" in first.text
    first.idle()
    first.send(ctrl("d"))
    assert first.wait() == 0
    command = first.text.rpartition("Resume with pi-agent ")[2].split()
    terminal(*command).expect("› Hello there", "Some bold words")


def test_tools_get_a_line_each_and_a_folded_result_opens(terminal, server, project):
    (project / "a.txt").write_text("old line\n")
    edit = call("edit", path="a.txt", edits=[{"old_text": "old", "new_text": "new"}])
    server.script([call("read", path="a.txt"), edit, call("bash", command="seq 1001 1050")], "Finished.")
    screen = terminal("Go")
    screen.expect("● read a.txt  1 line", "● edit a.txt  +1 -1", "46 more lines (Ctrl-O)", "1050", "Finished.")
    assert (screen.cell("1 - old").fg, screen.cell("1 + new").fg) == ("red", "green")
    assert "  1020" not in screen.lines
    screen.send(ctrl("o"))
    screen.expect("  1020")


def test_a_skill_gets_a_line_when_it_fails_and_when_it_goes_live(terminal, server):
    server.script(*(call("write", path="skills/net.py", content=text) for text in (SKILL + "1/0\n", SKILL)), "Done.")
    screen = terminal("Go")
    screen.expect("◆ Skill net failed to load", "ZeroDivisionError", "◆ Skill net is live: ping", "Done.")
    assert screen.text.index("● write") < screen.text.index("◆ Skill")
    screen.idle()
    screen.enter("/skills", "net   project  live", "ping")
    screen.enter("/reload", "Skills: 1 live.")


def test_enter_steers_and_alt_enter_follows_up(terminal, server, project):
    server.script(call("bash", command=WAIT_FOR_FILE), "First answer.", "Second answer.")
    screen = terminal("Go")
    screen.expect("  waiting-42", "Running bash")
    screen.send("afterwards", ALT_ENTER)
    screen.enter("turn left", "steer: turn left", "next: afterwards")
    screen.enter("/cost", "Cache reads")
    (project / "go").touch()
    screen.expect("Second answer.")
    assert "turn left" in server.user_text(1) and "afterwards" not in server.user_text(1)
    assert "afterwards" in server.user_text(2) and "/cost" not in server.user_text(2)


def test_during_a_run_a_shell_command_runs_at_once_and_steering_can_be_taken_back(terminal, server):
    server.script(call("bash", command=WAIT_FOR_FILE), "Over.")
    screen = terminal("Go")
    screen.expect("  waiting-42")
    screen.enter("!echo $((111 * 111))", "12321")
    screen.until(lambda: screen.editor.startswith("Ask anything"))
    screen.enter("turn left", "steer: turn left")
    screen.send(ESC + UP)
    screen.until(lambda: screen.editor == "turn left")
    screen.send(ctrl("u"))
    screen.enter("!!touch go; echo touched-$((6 * 7)); sleep 600", "touched-42")
    server.wait_for_requests(2)  # the run goes on behind the command
    screen.send(ctrl("c"))
    screen.expect("■ Interrupted.", "Over.")
    assert "12321" in server.user_text() and not any(text in server.user_text() for text in ("turn left", "touched"))


@pytest.mark.parametrize("key", [ESC, ctrl("c")])
def test_an_interrupt_returns_queued_text(terminal, server, key):
    server.script(Stall("A reply that never comes to its end, however long one waits."), "Back again.")
    screen = terminal("Go")
    screen.expect("A reply that never")
    screen.send("later", ALT_ENTER)
    screen.enter("sooner", "steer: sooner")
    screen.send(key)
    screen.expect("Interrupted.")
    screen.until(lambda: screen.editor == "sooner\n\nlater")
    screen.enter("", "Back again.")
    assert len(server.requests) == 2


def test_a_failure_is_one_line_and_a_retry_voids_the_partial_reply(terminal, server):
    server.script(Cut("Half of an answer, then the line drops dead."), "Whole.", HttpError(400, message="No such luck"))
    screen = terminal("Go", columns=200)
    screen.expect("The partial reply above is discarded. Retry 1", "Whole.")
    screen.idle()
    screen.enter("Again", "✗", "No such luck")
    screen.enter("/mdoel is broken", "Did you mean /model?")
    screen.until(lambda: screen.editor == "/mdoel is broken")


def test_multi_line_input_is_one_message(terminal, server):
    long = "\n".join(f"row {number}" for number in range(50))
    server.script("Got it.")
    screen = terminal()
    screen.idle()
    screen.send(paste("one\rtwo\r\nthree"), ctrl("j"), "four\\", ENTER, "five", "\x1b[13;2u", paste(long))
    screen.expect("[paste #1: 50 lines]")
    screen.enter("", "Got it.")
    assert len(server.requests) == 1 and f"one\ntwo\nthree\nfour\nfive\n{long}" in server.user_text()


def test_history_is_private_has_no_key_and_can_be_searched(terminal, server, paths):
    server.script("Noted.")
    first = terminal()
    first.enter(f"remember {KEY} please", "Noted.")
    first.enter("/quit")
    assert first.wait() == 0
    history = paths.home / "history"
    assert KEY not in history.read_text() and history.stat().st_mode & 0o077 == 0
    history.write_text(history.read_text() + '{"version":2,"text":"newer"}\n{"version":1,"te')
    second = terminal()
    second.idle()
    second.send(UP, UP)
    second.until(lambda: second.editor == "remember [key removed] please")
    second.send(ctrl("c"), ctrl("r"))
    second.expect("History")
    second.send("rmbr", ENTER)
    second.until(lambda: "History" not in second.text and second.editor.startswith("remember"))


def test_the_external_editor(terminal, scratch):
    screen = terminal(env={"EDITOR": script(scratch, "editor", 'sed -i.old s/draft/final/ "$1"; rm "$1.old"')})
    screen.idle()
    screen.send("a draft", ctrl("g"))
    screen.until(lambda: screen.editor == "a final")


def test_files_complete_and_are_attached(terminal, server, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / "src/deep").mkdir(parents=True)
    (project / "src/deep/my notes.txt").write_text("the secret word is plum")
    PIL.Image.new("RGB", (4, 4)).save(project / "shot.png")
    server.script("Seen.")
    screen = terminal()
    screen.idle()
    screen.send("see @mynts")
    screen.expect("❯ src/deep/my notes.txt")
    screen.send(TAB, "@sho", ENTER)
    screen.until(lambda: screen.editor == 'see @"src/deep/my notes.txt" @shot.png')
    screen.enter("", "attached shot.png", "Seen.")
    assert "plum" in server.user_text() and "image/png" in json.dumps(server.requests[0])


def test_commands_change_the_next_request(terminal, server):
    server.script("Sure.")
    screen = terminal()
    screen.idle()
    screen.enter("/mod", "Type to search")
    screen.enter("sonnet-5-5", "The model is anthropic/claude-sonnet-5-5")
    screen.send("\x1b[Z")
    screen.expect("(low)")
    screen.enter("/permissions", "Nothing can be changed")
    screen.send(UP, UP, UP, DOWN, ENTER)
    screen.expect("Permissions: ask")
    screen.enter("Hi", "Sure.")
    assert (server.requests[0]["model"], server.requests[0]["output_config"]["effort"]) == ("claude-sonnet-5-5", "low")
    screen.enter("/context", "Tools: files", "Your messages")
    screen.enter("/help", "/compact", "Alt-Enter")


def test_the_clipboard(terminal, server, scratch):
    picture = io.BytesIO()
    PIL.Image.new("RGB", (4, 4)).save(picture, "PNG")
    (scratch / "clip.png").write_bytes(picture.getvalue())
    script(scratch, "xclip", f"cat {scratch}/clip.png")
    server.script("An **answer**.")
    screen = terminal(env={"PATH": f"{scratch}:{os.environ['PATH']}", "DISPLAY": "none", "SSH_TTY": "yes"})
    screen.idle()
    if os.uname().sysname == "Linux":  # elsewhere it would read the real clipboard
        screen.send(ctrl("v"))
        screen.expect(".png")
    screen.enter("Look", "An answer.")
    assert ("image/png" in json.dumps(server.requests[0])) == (os.uname().sysname == "Linux")
    screen.enter("/copy", "Asked the terminal")
    assert f"\x1b]52;c;{base64.b64encode(b'An **answer**.').decode()}\a" in screen.raw


def test_scrollback_survives_a_long_stream_and_a_resize(terminal, server):
    lines = [f"Line number {number}." for number in range(150)]
    server.script(Reply("\n".join(lines), delay=0.01))
    screen = terminal("Go", rows=20)
    screen.expect(lines[40])
    screen.resize(20, 40)
    screen.expect(lines[-1])
    screen.idle()
    assert [line for line in screen.lines if line.startswith("Line")] == lines
    assert screen.text.count("Ask anything") == 1
    assert not re.search(r"\x1b\[(2J|3J|\?1049h)", screen.raw)
    erases = [frame.count("\x1b[J") for frame in re.findall(r"(?s)\x1b\[\?2026h.*?\x1b\[\?2026l", screen.raw)]
    assert sum(erases) >= screen.raw.count("\x1b[J") - 1  # all but the resize's are within a frame


def test_escape_sequences_never_reach_the_terminal(terminal, server, project):
    attack = "\x1b]0;hacked\x07\x1b[2J\x1b[?1049h\x9b2J&#27;[2J"
    (project / "bad.txt").write_text(attack)
    calls = [call("bash", command=f"cat bad.txt # {attack}"), call("write", path="b.txt", content=attack)]
    server.script(Reply([f"a{attack}b\n```\n{attack}\n```", *calls], thinking=attack, chunk=3), "Over.")
    screen = terminal(f"Go {attack}")
    screen.expect("Over.")
    screen.send(ctrl("o"), ctrl("o"))
    screen.expect("command: cat bad.txt")
    screen.enter("/tree", "Go to")
    without_title = re.sub(r"\x1b]2;project: \w+ · pi-agent\x1b\\", "", screen.raw)
    assert not re.search("\x1b]|\x1b\\[2J|\x1b\\[\\?1049|\x9b|\x07", without_title)


@pytest.mark.parametrize(("ending", "code"), [(None, 0), (signal.SIGTERM, 130), (signal.SIGHUP, 130)])
def test_the_terminal_is_restored_on_every_exit(terminal, server, ending, code):
    server.script(Stall("A reply that never comes to its end, however long one waits."))
    screen = terminal("Go")
    screen.expect("A reply that never")
    assert not termios.tcgetattr(screen.process.child_fd)[3] & termios.ECHO
    screen.process.kill(ending) if ending else screen.enter("/quit")
    assert screen.wait() == code
    assert termios.tcgetattr(screen.process.child_fd)[3] & termios.ECHO
    assert screen.raw.rfind("\x1b[?2004l") > screen.raw.rfind("\x1b[?2004h") and not screen.screen.cursor.hidden
    assert "Resume with" in screen.text and "Ask anything" not in screen.text


def test_bad_settings_end_the_run_with_one_line(terminal, paths):
    (paths.home / "config.toml").write_text("modle = 1")
    screen = terminal(columns=200)
    assert screen.wait() == 1
    assert "Did you mean 'model'?" in screen.text and "Ask anything" not in screen.text


def test_no_color_on_a_narrow_terminal(terminal, server):
    server.script(call("write", path="a.py", content="x = 1\n"), "```python\nimport os\n```\n\n- " + "word " * 30)
    screen = terminal("Go", columns=40, env={"NO_COLOR": "1"})
    screen.expect("import os")
    screen.idle()
    screen.send("/")
    screen.expect("❯ /help")
    assert screen.text.count("word") == 30
    assert {(cell.fg, cell.bg) for row in screen.rows for cell in row.values()} == {("default", "default")}


def test_shell_completion_in_bash(pi, env):
    line = 'eval "$(_PI_AGENT_COMPLETE=bash_source pi-agent)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))'
    line += '; _pi_agent_completion pi-agent; echo "${COMPREPLY[@]}"'
    env = {**env, "PATH": f"{pi.executable.parent}:{env['PATH']}"}

    def complete(*words):
        return subprocess.check_output(["bash", "-c", line, "-", "pi-agent", *words], env=env, text=True).split()

    assert complete("d") == ["demo", "doctor"]
    assert complete("--permissions", "r") == ["read-only"]
    assert complete("sessions", "ex") == ["export"]
