"""Whole tasks for a real model: `pytest -m live`. They use your model settings and key, and cost what they cost."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pi_agent.config.paths import Paths
from pi_agent.config.settings import load_settings
from tests.support.command import Command
from tests.support.skills import put

pytestmark = pytest.mark.live

DICTATION = """\
Call write once, to create skills/word_count.py. Copy all of this code exactly, including the @tool line:
```python
from pi_agent import tool
@tool
def word_count(text: str):
    'Count words.'
    return len(text.split())
```
After that, call word_count with the text "one two three four five"."""


@pytest.fixture
def ask(project, home):
    """Runs a prompt in a scratch project and home. Returns the answer, and what each tool gave back."""
    own = Paths.find()
    most_turns = min(load_settings(own).max_turns, 12)
    for file in (own.home / name for name in ("config.toml", "keys.toml")):
        if file.exists():
            shutil.copy(file, home)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = Command(project, {**os.environ, "PI_AGENT_HOME": home, "PATH": path})

    def ask(prompt, *options, outcomes=("finished",)):
        run = command("-p", "--mode", "json", "--max-turns", most_turns, *options, prompt, timeout=1800)
        events = [json.loads(line) for line in run.stdout.split("\n") if line]
        print(*(event for event in events if event["type"] in ("reply", "tool_finished", "retry", "done")), sep="\n")
        assert events and events[-1]["outcome"] in outcomes, run.stderr or events[-1]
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


def test_it_changes_one_word(ask, project):
    put(project, {"greet.py": 'def greet(name):\n    return f"Hello, {name}!"\n'})
    ask("In greet.py, change the greeting from Hello to Welcome")
    assert (project / "greet.py").read_text().strip() == 'def greet(name):\n    return f"Welcome, {name}!"'
    assert not (project / "skills").exists()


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
    """This checks the wiring, so it is made easy enough for a tiny model.

    The system prompt is one line and there are two tools. The run ends after two replies, as such a model never stops.
    """
    _, outputs = ask(
        DICTATION,
        *("--system-prompt", "You are an agent. Use the tools, one call at a time."),
        *("--tools", "write,word_count", "--max-turns", 2),
        outcomes=("finished", "limit"),
    )
    assert "def word_count" in (project / "skills/word_count.py").read_text()
    assert ("word_count", "5") in outputs
