"""The tasks, and what counts as done. `pytest -m live` uses them too."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Work:
    """What a run left behind."""

    project: Path
    answer: str
    outputs: list  # the tool's name and its text, for each call that succeeded

    def text_of(self, name):
        path = self.project / name
        return path.read_text(errors="replace").strip() if path.is_file() else ""


@dataclass
class Task:
    prompt: str
    is_done: Callable[[Work], bool]
    files: dict = field(default_factory=dict)
    needs_skills: bool = False  # so Pi cannot take part

    def prepare(self, project):
        for name, text in self.files.items():
            (project / name).write_text(text)


GREET = 'def greet(name):\n    return f"Hello, {name}!"\n'
SETTINGS = "[server]\nhost = localhost\nport = 8000\nworkers = 4\n"
NOTES = "The staging server listens on port 7342.\n"
CALC_TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n    assert add(-1, 1) == 0\n"


def greets_with_welcome(work):
    wrote_a_skill = (work.project / "skills").exists()
    return work.text_of("greet.py") == GREET.replace("Hello", "Welcome").strip() and not wrote_a_skill


def has_the_new_port(work):
    return work.text_of("settings.ini") == SETTINGS.replace("8000", "9090").strip()


def passes_the_test(work):
    if work.text_of("test_calc.py") != CALC_TEST.strip():
        return False
    command = [sys.executable, "-B", "-c", "import test_calc; test_calc.test_add()"]
    return subprocess.run(command, cwd=work.project, env={}, capture_output=True, timeout=60).returncode == 0


def counted_with_a_new_tool(work):
    return "11" in work.answer and any(name == "count_vowels" and "11" in text for name, text in work.outputs)


TASKS = {
    "one-word": Task(
        "In greet.py, change the greeting from Hello to Welcome", greets_with_welcome, {"greet.py": GREET}
    ),
    "one-setting": Task("Set the port to 9090 in settings.ini", has_the_new_port, {"settings.ini": SETTINGS}),
    "new-file": Task(
        "Create a file named todo.txt that contains the line: buy milk",
        lambda work: work.text_of("todo.txt") == "buy milk",
    ),
    "answer": Task(
        "Read notes.txt and tell me which port the staging server listens on.",
        lambda work: "7342" in work.answer and work.text_of("notes.txt") == NOTES.strip(),
        {"notes.txt": NOTES},
    ),
    "fix-test": Task(
        "test_calc.py fails. Read calc.py and fix the bug in it. Do not change the test.",
        passes_the_test,
        {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": CALC_TEST},
    ),
    "new-skill": Task(
        "Write yourself a skill with a tool named count_vowels that counts the letters a, e, i, o and u in a text. "
        "Then call that tool on 'sequoia evaluation' and tell me the number.",
        counted_with_a_new_tool,
        needs_skills=True,
    ),
}
