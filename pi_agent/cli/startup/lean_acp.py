"""Halves the time that ACP's library takes to import, which an editor waits for at each start.

The library defines about 350 pydantic models. For each, pydantic reads the source again to describe its fields, and
builds a validator. We show no description, and use few of the models. A release that keeps their base class in another
module is imported as ever.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_BASE_MODULE = "acp._schema_base"


def install() -> None:
    """Call this before `acp` is imported."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Python asks it first about each module that is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _BASE_MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """Changes the base class's settings before any model inherits them."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if hasattr(module, "BaseModel"):
            module.BaseModel.model_config.update(defer_build=True, use_attribute_docstrings=False)
