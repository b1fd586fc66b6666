"""`!COMMAND` has the real terminal."""

import shutil
import subprocess

import pytest

from tests.support.skills import put
from tests.support.terminal import ENTER, ESC, ctrl
from tests.support.terminal import terminal as terminal


def run(screen, line, *expected):
    """Enter a line once the editor is back."""
    screen.until(lambda: screen.editor.startswith("Ask anything") and "Esc interrupts" not in screen.text)
    screen.enter(line, *expected)


def test_a_command_has_keys_a_size_and_ctrl_c_and_the_model_reads_its_output(terminal, server, project):
    put(project, {".env": "API_TOKEN=sk-live-0123456789abcdefghij\n"})
    server.script("Fine.")
    screen = terminal()
    run(
        screen,
        "!stty -echo; echo $((6 * 7))?; read w </dev/tty; echo letters-${#w}; read; stty size; cat .env; exit 3",
        "42?",
    )
    screen.enter("hunter2", "letters-7")
    screen.resize(30, 90)
    screen.pause(0.3)
    screen.enter("", "30 90", "✗ Exit code 3.")
    run(screen, "!printf 'so far %s' $((6 * 7)); sleep 600", "so far 42")
    screen.send("typed ahead")
    screen.expect("typed ahead")
    screen.send(ctrl("c"))
    screen.expect("■ Interrupted.")
    run(screen, "!!yes $((222 * 222)) | head -1; until [ -e go ]; do sleep .05; done", "49284")
    screen.send("Well?")
    screen.expect("Well?")
    (project / "go").touch()
    screen.until(lambda: screen.editor == "Well?")
    screen.enter("", "Fine.")
    told = server.user_text()
    assert "(exit code 3):" in told and "letters-7" in told and "and interrupted it:\nso far 42" in told
    assert [hidden for hidden in ("49284", "hunter2", "0123456789abcdefghij") if hidden in told] == []
    assert "Broken pipe" not in screen.text


@pytest.mark.skipif(not shutil.which("vim"), reason="vim is not installed")
def test_git_can_ask_and_open_an_editor_whose_screen_the_model_never_gets(terminal, server, project):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True, text=True).stdout

    put(project, {"a.txt": "old\n"})
    for arguments in ("init", "config user.name T", "config user.email t@example.invalid", "add .", "commit -m First"):
        git(*arguments.split())
    put(project, {"a.txt": "new\n"})
    server.script("Fine.")
    screen = terminal(env={"GIT_EDITOR": "vim -u NONE -N"})
    run(screen, "!git add -p && git commit", "Stage this hunk")
    screen.enter("y", "Please enter the commit message")
    screen.send("iSecond", ESC, ":wq", ENTER)
    screen.expect("1 file changed")
    screen.until(lambda: "% context" in screen.raw.rpartition("1 file changed")[2])
    screen.enter("Well?")
    server.wait_for_requests(1)
    assert git("log", "--format=%s") == "Second\nFirst\n"
    assert "1 file changed" in server.user_text() and "Please enter" not in server.user_text()
