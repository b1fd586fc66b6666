"""Decides what a source's folders become in a pack: skills/NAME, prompts/NAME.md and agents/NAME.md."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.text import byte_size
from pi_agent.extensions.packs.contents import PackFolder

Parts = dict[str, Path]  # by its place in the pack, where a skill, a prompt or a role is now

# A lock's hash depends on every rule here. To change one, add a layout.
_MAX_BYTES = {"commands": 500_000, "agents": 40_000}
_ADOPTED = {"commands": "prompts", "agents": "agents"}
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
    pass


def lay_out(source: PackFolder, name: str, *, adopt: bool = True) -> Parts:
    """Find the parts, and note in `source` what is left out.

    Args:
        name: For a folder that is itself one skill.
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
        for plugin in _plugin_folders(source, skills):
            _adopt(source, plugin, parts)
        _name_the_rest(source, skills, prompts)
    if not parts:
        raise NotAPack("It is not a pack: it has no SKILL.md, skill.py, skills/*.py, prompts, commands or agents.")
    return parts


def name_of(place: str) -> str:
    """The name of the part in this place. A single-file skill and its test share one."""
    return re.sub(r"^test_(?=.*\.py$)|\.(py|md)$", "", Path(place).name)


def pick(parts: Parts, only: Sequence[str]) -> Parts:
    """The parts of these names, or all of them."""
    names = {name_of(place) for place in parts}
    for name in sorted(set(only) - names):
        raise AgentError(f"There is no skill or prompt {name!r}. {suggest(name, sorted(names))}")
    return {place: path for place, path in parts.items() if not only or name_of(place) in only}


def _skills(source: PackFolder) -> list[Path]:
    found = []
    for path in source.children(source.child(source.root, "skills")):
        found += list(_skills_in(source, path)) or [path]  # what holds no skill may be a helper, so it stays
    if any(path.suffix == ".py" or source.is_skill(path) for path in found):
        return found
    return list(_skills_in(source, source.root))


def _skills_in(source: PackFolder, start: Path) -> Iterator[Path]:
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


def _adopt(source: PackFolder, plugin: Path, parts: Parts) -> None:
    """Add a plugin's commands and agents. One whose name is taken gets the plugin's name in front."""
    for kind, target in _ADOPTED.items():
        folder = source.child(plugin, kind)
        if not folder or not folder.is_dir() or source.is_skill(folder):
            continue
        for path in sorted(source.files(folder)):
            if any(parent in parts.values() for parent in path.parents if parent.is_relative_to(folder)):
                continue  # it belongs to a skill
            name = "-".join(path.relative_to(folder).parts)
            prefix = kind if plugin == source.root else plugin.name.lstrip(".")
            free = [place for place in (f"{target}/{name}", f"{target}/{prefix}-{name}") if place not in parts]
            if path.suffix != ".md" or path.name.lower() == "readme.md":
                source.leave_out(path, f"it is not one of the {kind}, which are Markdown files")
            elif problem := _unreadable(path, _MAX_BYTES[kind]):
                source.leave_out(path, problem)
            elif free:
                parts[free[0]] = path
            else:
                source.leave_out(path, "another has the same name")
    for name, reason in _FOR_OTHER_AGENTS.items():
        if (plugin / name).exists():
            source.leave_out(plugin / name, reason)


def _unreadable(path: Path, limit: int) -> str:
    if path.stat().st_size > limit:
        return f"it is over {byte_size(limit)}"
    try:
        path.read_bytes().decode()
    except UnicodeDecodeError:
        return "it is not UTF-8 text"
    return ""


def _name_the_rest(source: PackFolder, skills: list[Path], prompts: list[Path]) -> None:
    for path in prompts:
        if path.suffix != ".md":
            source.leave_out(path, "a prompt is a Markdown file directly in prompts/")
    with suppress(AgentError):  # what lies around the pack may be too large to search
        for path in _skills_in(PackFolder(source.root), source.root):
            if path not in skills:
                source.leave_out(path, "it is outside skills/")
