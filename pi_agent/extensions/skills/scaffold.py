"""Creates skills: a new one with its test, a copy of a bundled one, or one that is moved from another place."""

import keyword
import re
import shutil
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found, origin_file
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
    """The files of a new skill: one tool of this name, and its test."""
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
    return Bundle.of_skill(shipped()[name]).files


def create(folder: Path, bundle: Bundle) -> None:
    _require_free(folder)
    bundle.write_to(folder)


def parts_of(found: Found) -> list[Path]:
    """All that a skill has in `skills/`: its code, its test, its SKILL.md, and the note of the pack it came from."""
    parts = [found.path]
    if found.is_single_file:
        parts = [Path(file) for file in found.files.values()]
        if found.document:
            parts.append(found.document.parent)
    origin = origin_file(found.root.base, found.name)
    return [*parts, origin] if origin.exists() else parts


def move(found: Found, skills: Path) -> None:
    """Move a skill into another `skills/` folder."""
    _require_free(skills / found.name)
    origin_file(skills.parent, found.name).unlink(missing_ok=True)  # left by a skill that was deleted
    parts = parts_of(found)
    for part in parts:
        if part.is_symlink():
            raise AgentError(f"{part} is a link, so what it holds could change later. Nothing was moved.")
        _require_free(skills / part.name.removesuffix(".py"))
    skills.mkdir(exist_ok=True)
    for part in parts:
        shutil.move(part, skills)


def _require_free(folder: Path) -> None:
    for existing in (folder, folder.with_name(f"{folder.name}.py")):
        if existing.exists():
            raise AgentError(f"{existing} already exists, and was left as it is.")
