"""Whole tasks for a real model: `pytest -m live`. They use your model settings and key, and cost what they cost."""

import json
import os
import shutil
import sys

import pytest

from benchmarks.real_model.tasks import TASKS, Work
from pi_agent.config.paths import Paths
from pi_agent.config.settings import load_settings
from tests.support.command import Command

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
    """Runs a prompt in a scratch project and home. Returns the `Work` that it leaves."""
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
        return Work(project, events[-1]["text"], outputs)

    yield ask
    command.close()


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_it_does_the_task(ask, project, task):
    task.prepare(project)
    assert task.is_done(ask(task.prompt))


def test_it_uses_a_dictated_skill(ask, project):
    """This checks the wiring, so it is made easy enough for a tiny model.

    The system prompt is one line and there are two tools. The run ends after two replies, as such a model never stops.
    """
    work = ask(
        DICTATION,
        *("--system-prompt", "You are an agent. Use the tools, one call at a time."),
        *("--tools", "write,word_count", "--max-turns", 2),
        outcomes=("finished", "limit"),
    )
    assert "def word_count" in work.text_of("skills/word_count.py")
    assert ("word_count", "5") in work.outputs
