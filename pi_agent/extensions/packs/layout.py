"""Decides what a source's folders become in a pack: skills/NAME, prompts/NAME.md and agents/NAME.md."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.text import byte_size
from pi_agent.extensions.packs.contents import PackFolder

# A part is a skill, a prompt or a role. Its place is its path in the pack, such as `skills/NAME`.
Parts = dict[str, Path]  # by place, where each part is on disk

# A lock's hash depends on every rule here. To change one, add a layout.
_MAX_BYTES = {"commands": 500_000, "agents": 40_000}
_ADOPTED = {"commands": "prompts", "agents": "agents"}  # other agents' folders, and what they become in a pack
_FOR_OTHER_AGENTS = {
    "hooks": "pi-agent's hooks are Python skills",
    "extensions": "pi-agent's extensions are Python skills",
    ".pi/extensions": "pi-agent's extensions are Python skills",
    "themes": "pi-agent has no themes",
    "output-styles": "pi-agent has no output styles",
    ".lsp.json": "pi-agent starts no language servers",
    ".mcp.json": "a pack starts no MCP servers, so copy what you want into your own .mcp.json",
}


class NotAPack(AgentError):
    """A folder holds no skill, prompt or role."""


def lay_out(source: PackFolder, name: str, *, adopt: bool = True) -> Parts:
    """Find the parts, and note in `source` what is left out.

    Args:
        name: What to call the skill, if the source is itself one skill.
        adopt: Whether to take commands/ and agents/, which the first layout does not.
    """
    if source.is_skill(source.root):
        return {f"skills/{name}": source.root}
    skills = _skills(source)
    prompts = source.children(source.child(source.root, "prompts"))
    parts = {f"prompts/{path.name}": path for path in prompts if path.suffix == ".md"}
    for path in sorted(skills, key=lambda path: len(path.parts)):
        first = parts.setdefault(f"skills/{path.name}", path)
        if first.resolve() != path.resolve():
            source.leave_out(path, f"{first.relative_to(source.root)} has the same name")
    if adopt:
        taken = set(parts.values())
        for plugin in _plugin_folders(source, skills):
            _adopt(source, plugin, taken, parts)
        _note_what_is_left_out(source, set(skills), prompts)
    if not parts:
        raise NotAPack("It is not a pack: it has no SKILL.md, skill.py, skills/*.py, prompts, commands or agents.")
    return parts


def oldest_layout(source: PackFolder, parts: Parts) -> Literal[1, 2]:
    """The oldest layout that gives these parts. It is the one to lock, since every release reads layout 1."""
    for place, path in parts.items():
        is_adopted_command = place.startswith("prompts/") and path != source.root / place
        if is_adopted_command or place.startswith("agents/"):
            return 2
    return 1


def place_of(file: str) -> str:
    """The place of the part that a pack's file belongs to: `skills/a` for `skills/a/skill.py`."""
    return "/".join(file.split("/")[:2])


def kind_and_name(file: str) -> tuple[str, str]:
    """Which part a file belongs to: `("skills", "a")` for `skills/a/skill.py`, `skills/a.py` or `skills/test_a.py`."""
    return file.partition("/")[0], name_of(place_of(file))


def name_of(place: str) -> str:
    """The name of the part in this place. A single-file skill and its test share one."""
    return re.sub(r"^test_(?=.*\.py$)|\.(py|md)$", "", Path(place).name)


def pick(parts: Parts, only: Sequence[str]) -> Parts:
    """The parts of these names or, with no names, all of them."""
    if not only:
        return parts
    names = {name_of(place) for place in parts}
    unknown = sorted(set(only) - names)
    if unknown:
        raise AgentError(f"There is no skill or prompt {unknown[0]!r}. {suggest(unknown[0], sorted(names))}")
    return {place: path for place, path in parts.items() if name_of(place) in only}


def _skills(source: PackFolder) -> list[Path]:
    """The skills in skills/, with their helpers. If there are none, the skills anywhere in the source."""
    found = []
    for path in source.children(source.child(source.root, "skills")):
        found += list(_skills_in(source, path)) or [path]  # what holds no skill may be a helper, so it stays
    if any(path.suffix == ".py" or source.is_skill(path) for path in found):
        return found
    return list(_skills_in(source, source.root))


def _skills_in(source: PackFolder, start: Path) -> Iterator[Path]:
    """The skills' folders at or under `start`, in order of name."""
    pending = [start]
    while pending:
        path = pending.pop()
        if source.is_skill(path):
            yield path
        else:
            pending += reversed(source.children(path))


def _plugin_folders(source: PackFolder, skills: list[Path]) -> list[Path]:
    """The folders that may have commands/ and agents/ in them."""
    root = source.root
    folders = [root, source.child(root, ".claude"), *source.children(source.child(root, "plugins"))]
    folders += [path.parent.parent for path in skills if path.parent.name == "skills" and path.parent != root]
    return [folder for folder in dict.fromkeys(folders) if folder and folder.is_dir() and not source.is_skill(folder)]


def _adopt(source: PackFolder, plugin: Path, skills: set[Path], parts: Parts) -> None:
    """Add the commands and agents of another agent's plugin, and note what else it has that cannot be used."""
    for kind in _ADOPTED:
        folder = source.child(plugin, kind)
        if folder and folder.is_dir() and not source.is_skill(folder):
            prefix = kind if plugin == source.root else plugin.name.lstrip(".")
            _adopt_folder(source, folder, prefix, skills, parts)
    for name, reason in _FOR_OTHER_AGENTS.items():
        if (plugin / name).exists():
            source.leave_out(plugin / name, reason)


def _adopt_folder(source: PackFolder, folder: Path, prefix: str, skills: set[Path], parts: Parts) -> None:
    """Add the files of one commands/ or agents/ folder. One whose name is taken gets `prefix` in front."""
    target = _ADOPTED[folder.name]
    for path in sorted(source.files(folder)):
        if any(parent in skills for parent in path.parents if parent.is_relative_to(folder)):
            continue  # it belongs to a skill
        name = "-".join(path.relative_to(folder).parts)
        free = [place for place in (f"{target}/{name}", f"{target}/{prefix}-{name}") if place not in parts]
        problem = _why_not_adopted(path, folder.name)
        if problem:
            source.leave_out(path, problem)
        elif free:
            parts[free[0]] = path
        else:
            source.leave_out(path, "another has the same name")


def _why_not_adopted(path: Path, kind: str) -> str:
    """Why a file cannot be one of the "commands" or "agents", or nothing if it can."""
    if path.suffix != ".md" or path.name.lower() == "readme.md":
        return f"it is not one of the {kind}, which are Markdown files"
    if path.stat().st_size > _MAX_BYTES[kind]:
        return f"it is over {byte_size(_MAX_BYTES[kind])}"
    try:
        path.read_bytes().decode()
    except UnicodeDecodeError:
        return "it is not UTF-8 text"
    return ""


def _note_what_is_left_out(source: PackFolder, skills: set[Path], prompts: list[Path]) -> None:
    for path in prompts:
        if path.suffix != ".md":
            source.leave_out(path, "a prompt is a Markdown file directly in prompts/")
    with suppress(AgentError):  # what lies around the pack may be too large to search
        for path in _skills_in(PackFolder(source.root), source.root):
            if path not in skills:
                source.leave_out(path, "it is outside skills/")
