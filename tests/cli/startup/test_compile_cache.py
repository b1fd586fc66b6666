"""Cached code must behave as fresh code does, and the cache must hold nothing of the user's."""

import marshal
import py_compile
import sys
from pathlib import Path

import pytest

from pi_agent.cli.startup import compile_cache
from tests.support.skips import NOT_FOR_HERE

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] > compile_cache.NEWEST_KNOWN_PYTHON, reason=f"{NOT_FOR_HERE}an unknown Python"
)

# `__name__` makes the module-level patterns count as ours.
PROGRAM = r"""
import collections, dataclasses, json, re, sys, typing
from pi_agent.cli.startup import compile_cache

compile_cache.cache_from_source = lambda _: sys.argv[1].replace("cache_slot", "compile_cache")
compile_cache.install()
__name__ = "pi_agent.example"

WORD = re.compile(r"(?P<first>[^\W\d])\w*é", re.IGNORECASE)
BYTES = re.compile(rb"(?m)^a+$")

@dataclasses.dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = 2

Pair = collections.namedtuple("Pair", "left right", defaults=[4])

def quoted(numbers: "list[int]"): ...

def blank(secret):
    return re.compile(secret).sub("*", "a hunter2")

exec("import re; re.compile('from a plugin')", {"__name__": "plugin"})
try:
    re.compile("(")
except re.error as error:
    problem = str(error)
found = WORD.search("1 cafÉ")
print(json.dumps([
    found["first"], found.span(), WORD.flags, len(BYTES.findall(b"a\naa")), problem,
    repr(Point(1)), Point(1) < Point(1, 3), blank("hunter2"), repr(Pair(3)), str(typing.get_type_hints(quoted)),
]))
"""
EXPECTED = ["c", [2, 6], 34, 2, "missing ), unterminated subpattern at position 0", "Point(x=1, y=2)", True, "a *"]
EXPECTED += ["Pair(left=3, right=4)", "{'numbers': list[int]}"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "compile_cache.pyc").touch()
    return tmp_path / "cache_slot.pyc"


def test_a_second_run_compiles_nothing_and_behaves_the_same(python, file):
    assert python(PROGRAM, file) == EXPECTED
    first = file.stat().st_ino
    assert b"(?P<first>" in file.read_bytes()
    assert b"__create_fn__" in file.read_bytes()
    assert b"left, right" in file.read_bytes()
    assert python(PROGRAM, file) == EXPECTED
    assert file.stat().st_ino == first


def test_it_keeps_no_pattern_that_a_function_or_a_stranger_compiled(python, file):
    python(PROGRAM, file)
    assert b"hunter2" not in file.read_bytes()
    assert b"from a plugin" not in file.read_bytes()


@pytest.mark.parametrize("content", [b"", b"\xff" * 9, marshal.dumps(5), marshal.dumps(("another Python", {"a": b""}))])
def test_a_damaged_or_foreign_file_is_replaced(file, content):
    file.write_bytes(content)
    cache = compile_cache.Cache(file)
    assert cache.get("a", lambda: 1) == 1
    cache.save()
    assert compile_cache.Cache(file).get("a", lambda: 2) == 1


def test_nothing_is_written_where_python_keeps_no_bytecode(python, tmp_path):
    assert python(PROGRAM, tmp_path / "cache_slot.pyc") == EXPECTED
    assert not (tmp_path / "cache_slot.pyc").exists()


def test_it_takes_the_place_of_a_modules_bytecode_so_that_pip_removes_it(python, file):
    py_compile.compile(Path(compile_cache.__file__).with_name("cache_slot.py"), file, doraise=True)  # as pip does
    assert python(PROGRAM, file) == EXPECTED
    assert b"(?P<first>" in file.read_bytes()
    assert sorted(path.name for path in file.parent.glob("*cache*.*")) == ["cache_slot.pyc", "compile_cache.pyc"]


def test_a_file_that_cannot_be_written_only_costs_time(python, file):
    (file / "in the way").mkdir(parents=True)
    assert python(PROGRAM, file) == EXPECTED
