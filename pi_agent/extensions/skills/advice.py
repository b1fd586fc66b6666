"""What to do about the usual mistakes in a skill: a wrong place, a hidden variable, or an import that cannot work."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import ToolCall
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.workers.environments import worker_variables

MARKS_A_TOOL = re.compile(r"^@(tool|command|hookimpl)\b", re.MULTILINE)
_READS_VARIABLE = re.compile(r"""\b(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["'](?!\]\s*=[^=])""")
_MISSING_KEY = re.compile(r"KeyError: '([A-Z][A-Z0-9_]+)'")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")
_PACKAGE_HEADER = '# /// script\n# dependencies = ["PACKAGE"]\n# ///'


def misplaced(call: ToolCall, paths: Paths, loaded: Iterable[Found], disabled: list[Found]) -> str:
    """Advice for a call that wrote what looks like a skill, to a place from which none is loaded."""
    path = paths.cwd / os.path.expanduser(str(call.arguments.get("path")))
    if not (path.suffix == ".py" and "skills" in path.parts and os.path.isfile(path)):
        return ""
    if not MARKS_A_TOOL.search(str(call.arguments.get("content"))):
        return ""
    written = os.path.realpath(path)
    if any(written in map(os.path.realpath, found.files.values()) for found in loaded):
        return ""
    for found in disabled:
        if written in map(os.path.realpath, found.files.values()):
            return f"This is not loaded, as it is disabled. The user can run `/skills enable {found.name}`."
    folder = paths.project / "skills"
    return f"This is not loaded. A skill is either NAME.py or NAME/skill.py in {folder}, and not named test_*."


class Advice:
    """Says how to mend one skill's errors. `model_keys` are the variables that no skill is given."""

    def __init__(self, paths: Paths, model_keys: Collection[str], bundle: Bundle) -> None:
        self._paths = paths
        self._model_keys = model_keys
        self._bundle = bundle

    def added_to(self, error: str) -> str:
        """An error, followed by any advice on it."""
        return "\n".join(filter(None, [error, self._on_import(error) or self.on_variables(error)]))

    def on_variables(self, error: str = "") -> str:
        """Advice on variables that the skill reads but cannot see: those that are set, or that `error` names."""
        bundle = self._bundle
        source = "\n".join(bundle.text(name) for name in bundle.files.keys() - bundle.tests if name.endswith(".py"))
        if "environ" not in source and "getenv" not in source:
            return ""
        try:
            declared = bundle.needs().env
        except AgentError:
            return ""
        read = set(_READS_VARIABLE.findall(source))
        missing = {name for name in _MISSING_KEY.findall(error) if name in read or name in os.environ}
        if "environ[" in error:
            missing.update(_MISSING_KEY.findall(error))
        wanted = (missing | read.intersection(os.environ)) - worker_variables(()).keys()
        keys = wanted.intersection(self._model_keys)
        undeclared = sorted(wanted.difference(declared, keys))
        lines = [f"{name} is a model's key, which no skill is given. Use context.ask_model." for name in sorted(keys)]
        for name in sorted(missing.difference(os.environ, keys)):
            lines.append(f"{name} is not set. The user must set it before they start the agent.")
        if undeclared:
            listed = ", ".join(f'"{name}"' for name in [*declared, *undeclared])
            lines.append(
                f"A skill sees only the variables that it declares, so it cannot read {', '.join(undeclared)}. "
                f"Put this at the top of {bundle.entry}, within its header if it has one:\n"
                f"# /// script\n# [tool.pi-agent]\n# env = [{listed}]\n# ///"
            )
        return "\n".join(lines)

    def _on_import(self, error: str) -> str:
        """Advice on a module that could not be imported."""
        missing = _MISSING_MODULE.search(error)
        if not missing:
            return ""
        name = missing[1]
        if self._is_the_projects(name):
            python = self._paths.project / ".venv/bin/python"
            program = self._paths.short(python) if python.exists() else "python3"
            return (
                f"{name} is this project's own code, which a skill cannot import. Do not install a package of that "
                "name. Run it in the project's environment, from a tool that takes `context: Context`:\n"
                f"""context.call_tool("bash", command="{program} -c 'import {name}; ...'")"""
            )
        return (
            "A helper module needs a folder, skills/NAME/, with the skill in skill.py. "
            f"A package needs this header:\n{_PACKAGE_HEADER}"
        )

    def _is_the_projects(self, name: str) -> bool:
        project = self._paths.project
        folders: list[Path] = [project, self._paths.cwd, project / "src", project / "lib", *project.glob("*/src")]
        folders += project.glob("packages/*/src")
        return any((folder / f"{name}.py").exists() or any((folder / name).glob("*.py")) for folder in folders)
