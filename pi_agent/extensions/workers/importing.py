"""Imports a skill from its snapshot, so that only the bytes that were approved can run."""

import importlib.util
import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from types import ModuleType


def import_skill(entry: str, origin: str) -> ModuleType:
    """`entry` is in the snapshot. Modules get a `__file__` in `origin`, the folder that their author knows."""
    snapshot, file = os.path.split(entry)
    name = file.removesuffix(".py")

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            module.__file__ = origin + self.path.removeprefix(snapshot)
            super().exec_module(module)

    def find_in_snapshot(folder: str) -> FileFinder:
        """Also for the common `sys.path.insert(0, dirname(__file__))`."""
        path = os.path.realpath(folder)
        for base in map(os.path.realpath, (origin, snapshot)):
            if os.path.commonpath([path, base]) == base:
                return FileFinder(snapshot + path.removeprefix(base), (Loader, [".py"]))
        raise ImportError(folder)

    if name != "skill" and (not name.isidentifier() or importlib.util.find_spec(name)):
        name = "skill"  # skills/yaml.py must still be able to import yaml
    else:  # helper modules win over installed packages, but not over the standard library
        sys.path.insert(next((i for i, path in enumerate(sys.path) if path.endswith("-packages")), 0), snapshot)
    sys.path_hooks.insert(0, find_in_snapshot)
    loader = Loader(name, entry)
    spec = importlib.util.spec_from_file_location(name, entry, loader=loader, submodule_search_locations=[snapshot])
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
