"""Importing this keeps a project's modules, such as a `click.py` on PYTHONPATH, from running in the agent.

The variable itself stays as it is, for commands. Only modules that Python has already loaded may be imported here.
"""

import os
import sys


def _project() -> str:
    folder = here = os.getcwd()
    while folder != "/" and not os.path.exists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    return here if folder == "/" else folder


def _holds_installed_packages(folder: str) -> bool:
    """As after `pip install --target`, or under Nix. What lies in the project is never taken for that."""
    try:
        is_outside = not f"{folder}/".startswith(f"{_project()}/")
        return is_outside and any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _clean_path(variable: str) -> None:
    given = {os.path.realpath(entry) for entry in variable.split(os.pathsep)}
    ours = os.path.realpath(f"{os.path.dirname(__file__)}/../..")
    libraries = tuple(os.path.realpath(f"{prefix}/lib") for prefix in (sys.prefix, sys.base_prefix))
    for entry in list(sys.path):
        folder = os.path.realpath(entry)
        if folder in given and not folder.startswith(libraries):
            sys.path.remove(entry)
            if folder == ours or _holds_installed_packages(folder):
                sys.path.append(entry)  # last, where it can shadow nothing


if os.environ.get("PYTHONPATH"):
    _clean_path(os.environ["PYTHONPATH"])
