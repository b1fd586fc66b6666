"""Finds the modules of plain Python packages by the shortest way.

For each module Python asks three finders, lists a folder and tries four endings. A short run imports 500 modules, and
nearly all are a `.py` file in their package's one folder. Whatever is not found there is left to Python.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

# The packages that a start imports, and that hold no compiled module with the name of a `.py` file.
PLAIN_PACKAGES = frozenset(
    {"pi_agent", "click", "pluggy", "pydantic", "prompt_toolkit", "rich", "markdown_it"}
    | {"anthropic", "anyio", "h11", "httpcore2", "httpx2", "idna"}
    | {"asyncio", "email", "http"}
)


def install() -> None:
    sys.meta_path.insert(0, _QuickFinder())


class _QuickFinder:
    """Python asks it first about each module that is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not path or name.partition(".")[0] not in PLAIN_PACKAGES:
            return None
        source = f"{path[0]}/{name.rpartition('.')[2]}.py"
        if not os.path.isfile(source):
            return None
        spec = ModuleSpec(name, SourceFileLoader(name, source), origin=source)
        spec.has_location = True
        return spec
