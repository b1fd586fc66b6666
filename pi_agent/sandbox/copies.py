"""How a copy of the project stands in for the project itself, for the tools of an attempt.

The model knows only the project's own path, which keeps the prompt cache. A sandbox with mounts shows the copy at that
path. Anywhere else, the path is replaced in each command and variable.
"""

import os
import re
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.sandbox.rules import Rules, git_folder_outside

# Beside each copy:
HISTORY = ".pi-agent-objects"  # where a sandbox shows the project's git objects, which the copy's mount covers
PYTHON_HOOK = ".pi-agent-python"  # for PYTHONPATH, where there is no mount

_KERNELS = ("dev", "proc", "sys")  # folders that every sandbox sets up for itself


def in_copy(paths: Paths, path: str) -> str:
    """For an absolute path in the project, the same place in the copy. Any other path stays as it is."""
    original = paths.copy_of
    if not original or not original.is_in_project(Path(path)):
        return path
    return str(paths.project) + path.removeprefix(str(original.project))


def redirected(paths: Paths, text: str) -> str:
    """The text with the copy's path wherever it names the project."""
    assert paths.copy_of
    # Either of the two may lie in the other, and the inner one decides.
    folders = sorted([str(paths.home), str(paths.copy_of.project)], key=len, reverse=True)
    pattern = rf"(?<![\w.-])(?:{'|'.join(map(re.escape, folders))})(?![\w-]|\.\w)"
    return re.sub(pattern, lambda found: in_copy(paths, found[0]), text)


def redirected_variables(paths: Paths, environment: dict[str, str]) -> dict[str, str]:
    """The environment of a process that sees the copy only at its own path."""
    changed = {name: redirected(paths, value) for name, value in environment.items()}
    search_path = [str(paths.project.parent / PYTHON_HOOK), changed.get("PYTHONPATH", "")]
    return changed | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}


def rules_for_copy(paths: Paths, rules: Rules) -> Rules:
    """Give the project's rules to the copy, and make the project and its repository read-only."""
    assert paths.copy_of
    closed = _places_of(paths.copy_of.project)
    result = Rules(rules)
    result[str(paths.project.parent)] = "read"
    for path, access in rules.items():
        if access == "write" and any(Path(path).is_relative_to(place) for place in closed):
            result[path] = "read"
        if in_copy(paths, path) != path:
            result[in_copy(paths, path)] = access
    return result


def rules_with_full_access(paths: Paths) -> Rules:
    """The rules of an attempt under `full`: it may write anywhere but to the project and to other attempts."""
    everywhere = [str(top) for top in Path("/").iterdir() if not top.is_symlink() and top.name not in _KERNELS]
    rules = Rules(dict.fromkeys([*everywhere, "/dev/shm"], "write"))
    rules.update(dict.fromkeys(_closed_places(paths), "read"))
    rules[str(paths.project)] = "write"
    return Rules({path: rules[path] for path in sorted(rules) if os.path.exists(path)})


def is_closed_to_copy(paths: Paths, path: Path) -> bool:
    """Whether it belongs to the project or to another attempt, which no mode lets an attempt change."""
    if not paths.copy_of or path.is_relative_to(paths.project):
        return False
    return any(path.is_relative_to(place) for place in _closed_places(paths))


def mounts_for_copy(paths: Paths) -> dict[str, str]:
    """By place, what a sandbox should show there. A mount on the project must not cover the agent's home."""
    original = paths.copy_of
    if not original or paths.home.is_relative_to(original.project):
        return {}
    mounts = {str(original.project): str(paths.project)}
    objects = original.project / ".git" / "objects"
    if objects.is_dir():
        mounts[str(paths.project.parent / HISTORY)] = os.path.realpath(objects)
    return mounts


def _closed_places(paths: Paths) -> list[str]:
    assert paths.copy_of
    return [*_places_of(paths.copy_of.project), str(paths.attempts)]


def _places_of(project: Path) -> list[str]:
    return [str(place) for place in (project, *git_folder_outside(project))]
