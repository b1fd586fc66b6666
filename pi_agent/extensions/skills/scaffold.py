"""Creates skills: a new one with its test, or a copy of a bundled one."""

import keyword
import re
from pathlib import Path

from pi_agent.core.errors import AgentError, suggest
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.skills.shipped import shipped

_SKILL = '''from pi_agent import tool


@tool
def {function}(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())
'''
_TEST = """from skill import {function}


def test_counts_words():
    assert {function}("one two three") == 3
"""


def new_skill(name: str) -> dict[str, bytes]:
    function = name.replace("-", "_")
    if not re.fullmatch(r"[a-zA-Z]\w{0,63}", function, re.ASCII) or keyword.iskeyword(function) or function == "tool":
        raise AgentError(
            f"{name!r} cannot name a tool. Start with a letter, use letters, digits, _ and -, and avoid keywords."
        )
    return {
        "skill.py": _SKILL.format(function=function).encode(),
        "test_skill.py": _TEST.format(function=function).encode(),
    }


def bundled_skill(name: str) -> dict[str, bytes]:
    if name not in shipped():
        raise AgentError(f"No bundled skill is named {name!r}. {suggest(name, list(shipped()))}")
    return Bundle.of_skill(shipped()[name]).files


def create(folder: Path, bundle: Bundle) -> None:
    for existing in (folder, folder.with_name(f"{folder.name}.py")):
        if existing.exists():
            raise AgentError(f"{existing} already exists, and was left as it is.")
    bundle.write_to(folder)
