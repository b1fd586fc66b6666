"""Defers the parts of Anthropic's SDK, and of its HTTP library, that a run does not use.

A plain `import anthropic` runs about 3,800 modules, because each package re-exports everything below it. Here such
a package starts out empty, and a name is fetched from the module that its source names when it is first used.
Whatever cannot be found that way runs the package's own code, so the whole SDK still works, unchanged.

How much is deferred depends on the release. For one that the tests have covered, it is every package that a run
meets. For any other, it is only those packages of types and resources whose source does nothing but re-export.
"""

import os
import re
import sys
from _thread import get_ident
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

KNOWN_RELEASES = {"anthropic": "2.25.", "httpcore2": "2.18."}

_GENERATED_PACKAGE = re.compile(r"anthropic\.(types|resources)(\..+)?")
_PACKAGES_OF_KNOWN_RELEASES = {
    "anthropic",
    "anthropic.lib",
    "anthropic.lib._tracing",
    "anthropic.lib.credentials",
    "anthropic.lib.tools",  # its import cycle works only in the order that the root package would have set
    "httpcore2",
    "httpcore2._async",
}
# The client imports these functions at once, but calls them only after an error or with tracing on.
_RARELY_CALLED = {"anthropic._error_classes": "make_status_error", "anthropic.lib._tracing": "finish_api_call_span"}

_RE_EXPORT = re.compile(r"^from (\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_IMPORTED_NAME = re.compile(r"(\w+)(?: as (\w+))?")
_NO_EFFECT = re.compile(r"#.*|from __future__ import annotations|__all__ = \[[^]]*\]")


def install() -> None:
    """Defer from now on. A program that has already imported the SDK keeps it as it is."""
    if "ANTHROPIC_LOG" in os.environ:  # the SDK's debug log is set up by the code that would be deferred
        return
    is_installed = any(isinstance(finder, _DeferringFinder) for finder in sys.meta_path)
    if not is_installed and "anthropic" not in sys.modules:
        sys.meta_path.insert(0, _DeferringFinder())


class _DeferringFinder:
    """Python asks it first about each module that is imported. It gives those that can wait a loader of their own."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_generated = _GENERATED_PACKAGE.fullmatch(name)
        if not (is_generated or name in _PACKAGES_OF_KNOWN_RELEASES or name in _RARELY_CALLED):
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, SourceFileLoader):
            return spec
        loader = _DeferringLoader(name, spec.loader.path)
        if not loader.is_package(name) and name not in _RARELY_CALLED:
            return spec
        if _is_known_release(name.partition(".")[0]) or (is_generated and loader.only_re_exports()):
            spec.loader = loader
        return spec


@cache
def _is_known_release(package: str) -> bool:
    """Whether the installer's record beside the package names a known release. `importlib.metadata` takes longer."""
    spec = PathFinder.find_spec(package)
    if not spec or not spec.origin:
        return False
    installed = os.listdir(os.path.dirname(os.path.dirname(spec.origin)))
    records = [name for name in installed if name.startswith(f"{package}-")]
    return len(records) == 1 and records[0].startswith(f"{package}-{KNOWN_RELEASES[package]}")


class _DeferringLoader(SourceFileLoader):
    """Gives one module a `__getattr__`, and runs the module's code only when that is not enough."""

    def only_re_exports(self) -> bool:
        """Whether running the module's code would do nothing but import names."""
        rest = _NO_EFFECT.sub("", _RE_EXPORT.sub("", self._source))
        return not rest.strip()

    def exec_module(self, module: ModuleType) -> None:
        self._module = module
        self._running_in: set[int] = set()
        vars(module).update(__getattr__=self._fetch, __dir__=lambda: list(self._run()))
        function = _RARELY_CALLED.get(self.name)
        if function:
            setattr(module, function, lambda *args, **kwargs: self._run()[function](*args, **kwargs))
        if self.name == "anthropic":
            import_module("anthropic._client")  # always needed, and the SDK's import cycles work only if it is first

    @cached_property
    def _source(self) -> str:
        return self.get_source(self.name) or ""

    @cached_property
    def _re_exports(self) -> list[tuple[str, str]]:
        """Each module that the source imports from, with the text of the names that it takes."""
        return _RE_EXPORT.findall(self._source)

    def _origin_of(self, name: str) -> tuple[str, str] | None:
        """The module that a name comes from, and what it is called there."""
        for source, names in reversed(self._re_exports):
            if name not in names:
                continue
            for original, alias in _IMPORTED_NAME.findall(names):
                if name == (alias or original):
                    return source, original
        return None

    def _fetch(self, name: str) -> Any:
        """The module's `__getattr__`. It imports as little as will give the name."""
        module = self._module
        origin = self._origin_of(name)
        if origin:
            source, original = origin
            setattr(module, name, getattr(import_module(source, module.__package__), original))
        elif PathFinder.find_spec(name, vars(module).get("__path__", [])):
            import_module(f"{self.name}.{name}")
        elif name in ("__all__", "__version__") or not name.startswith("__"):
            self._run()  # not for a probe such as `__path__`, which must stay cheap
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
