"""Whole tasks for a real model: `pytest -m live`. They use your model settings and key, and cost what they cost."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pi_agent.config.paths import Paths
from tests.support.command import Command
from tests.support.skills import WORD_COUNT, put

pytestmark = pytest.mark.live


@pytest.fixture
def ask(project, home):
    """Runs a prompt in a scratch project and home. Returns the answer, and what each tool gave back."""
    for file in (Paths.find().home / name for name in ("config.toml", "keys.toml")):
        if file.exists():
            shutil.copy(file, home)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = Command(project, {**os.environ, "PI_AGENT_HOME": home, "PATH": path})

    def ask(prompt, *options):
        run = command("-p", "--mode", "json", "--max-turns", 8, *options, prompt, timeout=1800)
        events = [json.loads(line) for line in run.stdout.split("\n") if line]
        print(*(event for event in events if event["type"] in ("reply", "tool_finished", "retry", "done")), sep="\n")
        assert run.returncode == 0, run.stderr or events[-1]
        results = [event["result"] for event in events if event["type"] == "tool_finished"]
        outputs = [(item["name"], item["content"][0].get("text")) for item in results if not item.get("is_error")]
        return events[-1]["text"], outputs

    yield ask
    command.close()


def test_it_fixes_a_failing_test(ask, project):
    test = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n    assert add(-1, 1) == 0\n"
    put(project, {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": test})
    ask("test_calc.py fails. Read calc.py and fix the bug in it. Do not change the test.")
    assert (project / "test_calc.py").read_text() == test
    checked = subprocess.run([sys.executable, "-B", "-m", "pytest", "-q", project / "test_calc.py"], cwd=project)
    assert checked.returncode == 0


def test_it_answers_from_files(ask, project):
    put(project, {"notes.txt": "The staging server listens on port 7342.\n"})
    answer, _ = ask("Read notes.txt and tell me which port the staging server listens on.")
    assert "7342" in answer


def test_it_invents_and_uses_a_skill(ask, project):
    answer, outputs = ask(
        "Write yourself a skill with a tool named count_vowels that counts the letters a, e, i, o and u in a text. "
        "Then call that tool on 'sequoia evaluation' and tell me the number."
    )
    assert any((project / "skills").iterdir())
    assert any(name == "count_vowels" and "11" in text for name, text in outputs)
    assert "11" in answer


def test_it_uses_a_dictated_skill(ask, project):
    """This checks the wiring, so it is made easy enough for a tiny model: a one-line system prompt and two tools."""
    _, outputs = ask(
        f"First, call write with the path skills/word_count.py and exactly this content:\n\n{WORD_COUNT}\n"
        'Second, call the new word_count tool with the text "one two three four five". Then say the result.',
        *("--system-prompt", "You are an agent. Use the tools, one call at a time."),
        *("--tools", "write,word_count"),
    )
    assert "def word_count" in (project / "skills/word_count.py").read_text()
    assert ("word_count", "5") in outputs
