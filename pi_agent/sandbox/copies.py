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
    project = paths.copy_of.project
    closed = [str(place) for place in (project, *git_folder_outside(project))]
    result = Rules(rules)
    result[str(paths.project.parent)] = "read"
    for path, access in rules.items():
        if access == "write" and any(Path(path).is_relative_to(place) for place in closed):
            result[path] = "read"
        if in_copy(paths, path) != path:
            result[in_copy(paths, path)] = access
    return result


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
