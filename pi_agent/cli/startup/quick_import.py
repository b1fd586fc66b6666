"""Finds and reads the modules of plain Python packages by the shortest way.

For each module Python asks three finders, lists a folder and tries four endings. A short run imports 700 modules, and
nearly all are a `.py` file in their package's one folder, with fresh bytecode. Anything else is left to Python.
"""

import marshal
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source
from struct import Struct
from types import CodeType, ModuleType

# The packages that a start imports, and that hold no compiled module with the name of a `.py` file.
PLAIN_PACKAGES = frozenset(
    {"pi_agent", "click", "pluggy", "pydantic", "prompt_toolkit", "rich", "markdown_it"}
    | {"anthropic", "anyio", "h11", "httpcore2", "httpx2", "idna", "opentelemetry"}
    | {"asyncio", "email", "http"}
)
_HEADER = Struct("<4s4xII")  # of a `.pyc` file: Python's mark, and its source's time and size
_32_BITS = 0xFFFF_FFFF


def install() -> None:
    sys.meta_path.insert(0, _QuickFinder())


class _QuickFinder:
    """Python asks it first about each module that is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not path or name.partition(".")[0] not in PLAIN_PACKAGES:
            return None
        folder = path[0]
        stem = name.rpartition(".")[2]
        source = f"{folder}/{stem}.py"
        try:
            status = os.stat(source)
        except OSError:
            return None
        before_stem, after_stem = _bytecode_path_in(folder)
        bytecode = before_stem + stem + after_stem
        spec = ModuleSpec(name, _QuickLoader(name, source, bytecode, status), origin=source)
        spec.has_location = True
        spec.cached = bytecode
        return spec


class _QuickLoader(SourceFileLoader):
    """Reads bytecode whose place and header are known already."""

    def __init__(self, name: str, source: str, bytecode: str, status: os.stat_result) -> None:
        super().__init__(name, source)
        self._bytecode = bytecode
        self._header = _HEADER.pack(MAGIC_NUMBER, int(status.st_mtime) & _32_BITS, status.st_size & _32_BITS)

    def get_code(self, fullname: str) -> CodeType | None:
        return self._fresh_code() or super().get_code(fullname)

    def _fresh_code(self) -> CodeType | None:
        """The stored code, if it was compiled from this very source, in this place."""
        try:
            with open(self._bytecode, "rb", buffering=0) as file:
                data = file.read()
        except OSError:
            return None
        if not data.startswith(self._header):
            return None
        code: CodeType = marshal.loads(memoryview(data)[_HEADER.size :])
        return code if code.co_filename == self.path else None


@cache
def _bytecode_path_in(folder: str) -> tuple[str, str]:
    """The path of the bytecode of a module in this folder: what comes before the module's name, and what after."""
    before, _, after = cache_from_source(f"{folder}/NAME.py").rpartition("NAME")
    return before, after
