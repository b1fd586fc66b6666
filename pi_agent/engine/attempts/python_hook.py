"""Becomes `sitecustomize` for an attempt's commands, and has Python import from the copy in place of the project.

It runs in the user's own Python, after the editable installs have set themselves up: standard library only.
"""

from __future__ import annotations

import importlib
import os
import sys


def install(project: str, copy: str) -> None:
    """Make every way in which Python would import from `project` lead to `copy`."""

    def moved(path: str) -> str:
        is_in_project = (path + "/").startswith(project + "/") and not (path + "/").startswith(copy + "/")
        return copy + path[len(project) :] if is_in_project else path

    own_folder = os.path.dirname(__file__)
    sys.path[:] = [moved(entry) for entry in sys.path if entry != own_folder]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' finder
            for package, path in getattr(module, "MAPPING", {}).items():
                module.MAPPING[package] = moved(path)
            for package, folders in getattr(module, "NAMESPACES", {}).items():
                module.NAMESPACES[package] = [moved(folder) for folder in folders]
    for finder in sys.meta_path:
        redirections = getattr(finder, "_redirections", {})  # that of `editables`, as hatch and pdm use it
        for package, path in redirections.items():
            redirections[package] = moved(path)
    _run_the_hidden_sitecustomize()


def _run_the_hidden_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours
