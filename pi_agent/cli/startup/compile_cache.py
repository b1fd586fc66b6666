"""Keeps what Python would otherwise compile anew at every start.

A `.pyc` file spares Python from compiling a module. But each time that the module is imported, Python still compiles
its regular expressions, the methods that `dataclass` and `namedtuple` write, and its type names in quotes. That is a
quarter of the time that imports take. This cache keeps the results in one file, which lies among our `.pyc` files and
is trusted as they are. Where the file cannot be written, or Python is newer than we know, the start is only slower.
`cache_slot.py` explains the file's name.
"""

import atexit
import collections
import dataclasses
import marshal
import re
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import cache_from_source
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any

from pi_agent.cli.startup.quick_import import PLAIN_PACKAGES
from pi_agent.core.files import write_atomically

NEWEST_KNOWN_PYTHON = (3, 15)
MAX_ENTRIES = 5_000  # several times what we use, so only the leftovers of many upgrades reach it


def install() -> None:
    """Use the cache from now on, and save it at the exit."""
    if sys.version_info[:2] > NEWEST_KNOWN_PYTHON:
        return
    own_bytecode = Path(cache_from_source(__file__))
    cache = Cache(own_bytecode.with_name(own_bytecode.name.replace("compile_cache", "cache_slot")))
    _cache_generated_methods(cache)
    _cache_patterns(cache)
    vars(typing)["compile"] = lru_cache(compile)  # type names repeat so much that memory is enough
    if own_bytecode.exists():  # where Python keeps no bytecode, neither do we
        atexit.register(cache.save)


class Cache:
    """Compiled results by their source. An entry is decoded only when it is used."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[object, bytes] = {}
        self._has_grown = False
        with suppress(OSError, EOFError, ValueError, TypeError):
            python, entries = marshal.loads(path.read_bytes())
            if python == sys.version and len(entries) <= MAX_ENTRIES:
                self._entries = entries

    def get(self, source: object, make: Callable[[], Any]) -> Any:
        """What `make` gave for this source, in this run or an earlier one."""
        if source not in self._entries:
            self._entries[source] = marshal.dumps(make())
            self._has_grown = True
        return marshal.loads(self._entries[source])

    def save(self) -> None:
        if self._has_grown:
            with suppress(OSError):
                write_atomically(self._path, marshal.dumps((sys.version, self._entries)), 0o644)


def _cache_generated_methods(cache: Cache) -> None:
    """`dataclass` and `namedtuple` write methods as text, and hand the text to `exec` and `eval`."""

    def cached_run(mode: str, source: str, *namespaces: Any) -> Any:
        code = cache.get(source, lambda: compile(source, "<string>", mode))
        return eval(code, *namespaces)

    vars(dataclasses)["exec"] = partial(cached_run, "exec")
    vars(collections)["eval"] = partial(cached_run, "eval")


def _cache_patterns(cache: Cache) -> None:
    """`re` translates a pattern in Python, which is slow, and hands the result to its engine in C, which is quick."""
    compiler = vars(re)["_compiler"]
    compile_pattern = compiler.compile
    engine = compiler._sre
    # The same function, with an engine that only gives back what it is handed.
    translate = FunctionType(compile_pattern.__code__, vars(compiler) | {"_sre": SimpleNamespace(compile=_storable)})

    def cached_compile(pattern: Any, flags: int = 0) -> Any:
        if type(pattern) not in (str, bytes) or not _is_known_import(sys._getframe(1)):
            return compile_pattern(pattern, flags)
        return engine.compile(*cache.get((pattern, int(flags)), lambda: translate(pattern, flags)))

    compiler.compile = cached_compile


def _storable(pattern: str | bytes, flags: int, program: list[int], *groups: object) -> tuple[object, ...]:
    """The engine's arguments, with plain numbers in place of named ones."""
    return (pattern, int(flags), [int(step) for step in program], *groups)


def _is_known_import(frame: FrameType) -> bool:
    """Whether `re` was called by the body of a module or a class, in the standard library or a known package.

    Only such a pattern is kept. Any other may hold a secret, or the user's text.
    """
    while frame.f_back and frame.f_globals is vars(re):
        frame = frame.f_back
    in_a_function = frame.f_code.co_flags & CO_OPTIMIZED
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return not in_a_function and (package in PLAIN_PACKAGES or package in sys.stdlib_module_names)
