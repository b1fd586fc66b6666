"""Defers the parts of Anthropic's SDK that a run does not use.

A plain `import anthropic` runs about 3,800 modules, because each package re-exports everything below it. Here such
a package starts out empty, and a name is fetched from the module that its source names when it is first used.
Whatever cannot be found that way runs the package's own code, so the whole SDK still works, unchanged.
"""

import os
import re
import sys
from _thread import get_ident
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# `lib.tools` is here because its import cycle works only in the order that the root package would have set.
_PACKAGES = r"anthropic(\.lib(\.(_tracing|credentials|tools))?|\.(types|resources)(\..+)?)?"
_RE_EXPORT = r"(?m)^from (\.[\w.]+) import (\([^)]*\)|.*)"
# The client imports these at once, but calls them only after an error or with tracing on.
_RARELY_CALLED = {"anthropic._error_classes": "make_status_error", "anthropic.lib._tracing": "finish_api_call_span"}


def install() -> None:
    """For the command only: a library has no business changing how its host imports things."""
    if "ANTHROPIC_LOG" not in os.environ:  # the SDK's debug log is set up by the code that would be deferred
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("anthropic") or not (name in _RARELY_CALLED or re.fullmatch(_PACKAGES, name)):
            return None
        spec = PathFinder.find_spec(name, path)
        loader = spec and spec.loader
        if spec and isinstance(loader, SourceFileLoader) and (loader.is_package(name) or name in _RARELY_CALLED):
            spec.loader = _DeferringLoader(name, loader.path)
        return spec


class _DeferringLoader(SourceFileLoader):
    """Gives one module a `__getattr__`, and runs the module's code only when that is not enough."""

    def exec_module(self, module: ModuleType) -> None:
        self._module = module
        self._running_in: set[int] = set()
        vars(module).update(__getattr__=self._fetch, __dir__=lambda: list(self._run()))
        if function := _RARELY_CALLED.get(self.name):
            setattr(module, function, lambda *args, **kwargs: self._run()[function](*args, **kwargs))
        if self.name == "anthropic":
            import_module("anthropic._client")  # always needed, and the SDK's import cycles work only if it is first

    @cached_property
    def _re_exports(self) -> dict[str, tuple[str, str]]:
        """For each name, the module that it comes from and what it is called there."""
        return {
            alias or name: (source, name)
            for source, names in re.findall(_RE_EXPORT, self.get_source(self.name) or "")
            for name, alias in re.findall(r"(\w+)(?: as (\w+))?", names)
        }

    def _fetch(self, name: str) -> Any:
        module = self._module
        if name in self._re_exports:
            source, original = self._re_exports[name]
            setattr(module, name, getattr(import_module(source, module.__package__), original))
        elif PathFinder.find_spec(name, vars(module).get("__path__", [])):
            import_module(f"{self.name}.{name}")
        elif name == "__all__" or not name.startswith("__"):  # a probe such as `__path__` must stay cheap
            self._run()
        if name not in vars(module):
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        return vars(module)[name]

    def _run(self) -> dict[str, Any]:
        """Make it an ordinary module. Its code only binds names, so two threads may both run it, with no lock."""
        names = vars(self._module)
        if "__getattr__" in names and get_ident() not in self._running_in:
            self._running_in.add(get_ident())
            try:
                super().exec_module(self._module)
            finally:
                self._running_in.remove(get_ident())
            names.pop("__getattr__", None)
        return names
