"""Imports a skill from its snapshot, so that only the bytes that were approved can run."""

import importlib.util
import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from types import ModuleType


def import_skill(entry: str, origin: str) -> ModuleType:
    """Import the file `entry` of a snapshot. Each module's `__file__` is in `origin`, the folder its author knows."""
    snapshot, file = os.path.split(entry)
    name = file.removesuffix(".py")

    class Loader(SourceFileLoader):
        """Runs the snapshot's code under the name of the original file."""

        def exec_module(self, module: ModuleType) -> None:
            module.__file__ = origin + self.path.removeprefix(snapshot)
            super().exec_module(module)

    def find_in_snapshot(folder: str) -> FileFinder:
        """Lead imports from `origin` to the snapshot too, as after `sys.path.insert(0, dirname(__file__))`."""
        path = os.path.realpath(folder)
        for base in map(os.path.realpath, (origin, snapshot)):
            if os.path.commonpath([path, base]) == base:
                return FileFinder(snapshot + path.removeprefix(base), (Loader, [".py"]))
        raise ImportError(folder)

    if name != "skill" and (not name.isidentifier() or importlib.util.find_spec(name)):
        name = "skill"  # skills/yaml.py must still be able to import yaml
    else:  # helper modules win over installed packages, but not over the standard library
        first_packages = next((index for index, path in enumerate(sys.path) if path.endswith("-packages")), 0)
        sys.path.insert(first_packages, snapshot)
    sys.path_hooks.insert(0, find_in_snapshot)
    loader = Loader(name, entry)
    spec = importlib.util.spec_from_file_location(name, entry, loader=loader, submodule_search_locations=[snapshot])
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    loader.exec_module(module)
    return module
