"""The diffs of the review screen and of `skills diff`."""

import difflib
import random

import pytest

from pi_agent.core.diffs import diff_lines


def test_a_short_diff_is_the_same_as_difflibs():
    chance = random.Random(1)
    for _ in range(300):
        old, new = (chance.choices("abcdefgh", k=chance.randrange(15)) for _ in range(2))
        assert list(diff_lines(old, new, "x")) == list(difflib.unified_diff(old, new, "x", "x", lineterm=""))


@pytest.mark.parametrize("filler", ["line {}", "the same line"])
def test_a_long_diff_shows_every_change_and_nothing_else(filler):
    def text(version):
        return [filler.format(number) if number % 10 else f"{number} is {version}" for number in range(3_000)]

    old = text("old")
    new = ["added", *text("new")]
    lines = list(diff_lines(old, new, "x"))[2:]
    removed = [line[1:] for line in lines if line.startswith("-")]
    added = [line[1:] for line in lines if line.startswith("+")]
    assert set(removed) >= set(old) - set(new) and set(added) >= set(new) - set(old)
    assert len(added) == len(removed) + 1
    if "{}" in filler:
        assert len(removed) == 300
    assert len(lines) <= len(list(difflib.unified_diff(old, new)))
