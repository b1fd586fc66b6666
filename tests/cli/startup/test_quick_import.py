"""The quick way to a module must give what Python's own way gives."""

import os
import py_compile

import pytest

PROGRAM = """
import json, sys
from pi_agent.cli.startup import quick_import

quick_import.PLAIN_PACKAGES |= {"shop"}
quick_import.install()
sys.path.insert(0, sys.argv[1])
from shop import prices

print(json.dumps([prices.price(), prices.price.__code__.co_filename, type(prices.__loader__).__name__]))
"""


@pytest.fixture
def source(tmp_path):
    """A module whose price is 1, with its bytecode."""
    file = tmp_path / "first" / "shop" / "prices.py"
    file.parent.mkdir(parents=True)
    file.with_name("__init__.py").touch()
    file.write_text("def price(): return 1")
    py_compile.compile(file, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    return file


def rewrite(source, text, *, seconds_later):
    before = source.stat().st_mtime
    source.write_text(text)
    os.utime(source, (before, before + seconds_later))


def test_bytecode_that_matches_its_source_is_used(python, source):
    rewrite(source, "def price(): return 2", seconds_later=0)
    assert python(PROGRAM, source.parents[1]) == [1, str(source), "_QuickLoader"]


@pytest.mark.parametrize(("price", "seconds_later"), [(2, 5), (22, 0)], ids=["time", "size"])
def test_a_changed_source_is_compiled_again(python, source, price, seconds_later):
    rewrite(source, f"def price(): return {price}", seconds_later=seconds_later)
    assert python(PROGRAM, source.parents[1])[0] == price


def test_a_module_without_bytecode_is_compiled(python, source):
    for file in source.parent.glob("__pycache__/*"):
        file.unlink()
    assert python(PROGRAM, source.parents[1])[0] == 1


def test_a_moved_module_names_its_new_place(python, source, tmp_path):
    moved = source.parents[1].rename(tmp_path / "second")
    assert python(PROGRAM, moved)[:2] == [1, str(moved / "shop" / "prices.py")]
