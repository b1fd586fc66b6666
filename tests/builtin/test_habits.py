"""What people bring from other agents, and how they type."""

import random

import pytest

from pi_agent.builtin.files.editing import replace_once
from pi_agent.builtin.files.lines import ChangedLines
from pi_agent.config.settings import load_settings
from pi_agent.core.mentions import mentioned_files
from pi_agent.sandbox.capture import Capture
from tests.support.skills import put

NAMES = [
    "notes.txt",
    "my notes.txt",
    "a (1).txt",
    "notes",
    "types/x.py",
    "документация.md",
    "とても長いファイルの名前.txt",
]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (r"@my\ notes.txt", ["my notes.txt"]),
        ("@'my notes.txt', @“a (1).txt”", ["my notes.txt", "a (1).txt"]),
        (r"@a\ \(1\).txt.", ["a (1).txt"]),
        ("see @документация.md, and @とても長いファイルの名前.txtを見て", NAMES[-2:]),
        ("'@my notes.txt' and `@a (1).txt` and '@notes is short'", ["my notes.txt", "a (1).txt", "notes"]),
        ("(@notes.txt)", ["notes.txt"]),
        ("@notes.txt:3:7", ["notes.txt"]),
        ("**@notes.txt**'s", ["notes.txt"]),
        ("@notes.txt...", ["notes.txt"]),
        ("看@notes.txt的内容", ["notes.txt"]),
        ("@notes.txt,@notes @notes.txt#L3", ["notes.txt", "notes"]),
        ("me@notes.txt node_modules/@types/x.py @notes.txt.bak @notes_old @types @ @\0", []),
    ],
)
def test_a_mention_is_found_whatever_is_around_it(project, text, found):
    put(project, dict.fromkeys(NAMES, "x"))
    assert mentioned_files(text, project) == found


@pytest.mark.parametrize("redraws", [3_000, 300_000])
def test_a_progress_bar_leaves_its_last_state(scratch, redraws):
    capture = Capture(scratch / "output")
    bar = "".join(f"\rStep {number}" for number in range(redraws))
    data = f"start\r\n{bar}\r\nfoo\r: not found\n".encode()
    for start in range(0, len(data), 65_536):
        capture.add(data[start : start + 65_536])
    assert capture.finish() == f"start\n[redrawn] Step {redraws - 1}\nfoo\n: not found\n"


@pytest.mark.parametrize("seed", range(40))
def test_the_reported_lines_are_those_that_differ(seed):
    chance = random.Random(seed)
    text = "".join(f"<{number}>\n" for number in range(30))
    changed = ChangedLines()
    for number in chance.sample(range(1, 29, 2), 5):
        before = chance.choice(["", f"<{number - 1}>\n"])
        new = before + "\n".join(["new"] * chance.randint(1, 3))
        edited = replace_once(text, f"{before}<{number}>", new)
        changed.add(text, edited)
        text = edited
    reported = []
    for span in changed.describe().removeprefix("lines ").split(", "):
        ends = span.split("-")
        reported += range(int(ends[0]), int(ends[-1]) + 1)
    assert reported == [number for number, line in enumerate(text.split("\n"), 1) if line == "new"]


@pytest.mark.parametrize(
    ("text", "old", "new", "reported"),
    [
        ("a\nb\nc\n", "b\n", "", "line 2"),
        ("a\nb\nc\n", "c\n", "", "line 2"),
        ("a\nb\nc\n", "a", "a\nx", "line 2"),
        ("a\nb\n", "b\n", "b", "line 2"),
        ("a\nb", "b", "b\n", "line 2"),
        ("a\nb", "b", "b\nc", "line 3"),
        ("a\n", "a\n", "", "line 1"),
        ("a\r\nb\r\n", "a\nb", "a\nx\nb", "line 2"),
        ("x\ny\nx\r\ny\r\n", "x\r\ny", "x\r\nZ", "line 4"),
    ],
)
def test_a_reported_line_exists_and_is_the_changed_one(text, old, new, reported):
    changed = ChangedLines()
    changed.add(text, replace_once(text, old, new))
    assert changed.describe() == reported


@pytest.mark.parametrize("form", ["\x1b[2K\x1b[1GStep {}", "\n\rStep {}\x1b[A"], ids=["by column", "nested tqdm"])
def test_a_bar_that_moves_the_cursor_leaves_its_last_state(scratch, form):
    capture = Capture(scratch / "output")
    bar = "".join(map(form.format, range(3_000)))
    capture.add(f"start\n{bar}\ndone\n".encode())
    assert capture.finish() == "start\n[redrawn] Step 2999\ndone\n"


def test_choices_may_be_capitalised(paths):
    put(paths.home, {"config.toml": 'effort = "High"\npermissions = "Read-Only"'})
    settings = load_settings(paths)
    assert (settings.effort, settings.permissions) == ("high", "read-only")


def test_a_project_set_up_for_claude_code_works_from_a_subfolder(pi, server, project):
    files = {
        ".claude/CLAUDE.md": "TOP. See @../docs/rules.md, but not `@../docs/example.md`.",
        "docs/rules.md": "RULES @more.md",
        "docs/more.md": "MORE @rules.md\n~~~\n@example.md\n~~~",
        "docs/example.md": "EXAMPLE",
        ".claude/commands/release/ship.md": "---\ndescription: Ship it\n---\nShip $ARGUMENTS now",
        "web/.agents/skills/style/SKILL.md": "---\ndescription: WEB STYLE\n---\nBody",
        "web/src/a.txt": "",
        ".venv/pyvenv.cfg": "",
        ".git/HEAD": "ref: refs/heads/main",
    }
    put(project, files)
    server.script("Done.")
    done = pi("-p", "/ship v2", cwd=project / "web/src")
    assert (done.returncode, done.stderr) == (0, "")
    words = ("TOP", "RULES", "MORE", "WEB STYLE", "../../.venv/bin/", "EXAMPLE")
    assert [server.system().count(word) for word in words] == [1, 1, 1, 1, 1, 0]
    assert "Ship v2 now" in server.user_text()


def test_an_import_reaches_nothing_hidden_and_nothing_outside(pi, server, project, home, paths):
    put(home, {".ssh/id_rsa": "PRIVATE", "diary.txt": "DIARY", "style.md": "STYLE"})
    put(project, {"CLAUDE.md": "@~/diary.txt @link"})
    (project / "link").symlink_to(home / "diary.txt")
    put(paths.home, {"CLAUDE.md": "@~/.ssh/id_rsa @~/style.md"})
    server.script("Done.")
    done = pi("-p", "go")
    assert [word in server.system() for word in ("PRIVATE", "DIARY", "STYLE")] == [False, False, True]
    assert done.stderr.count("outside the project") == 2 and "keeps tools out" in done.stderr


@pytest.mark.parametrize("lines", [["name,age", "Ann,3", "Bob,4", "Cy,5", "Di,6"], [f"{n},{n * n}" for n in range(99)]])
def test_a_file_with_cr_for_its_line_ends_is_no_progress_bar(scratch, lines):
    capture = Capture(scratch / "output")
    capture.add("\r".join(lines).encode())
    assert capture.finish() == "\n".join(lines)
