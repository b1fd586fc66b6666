"""An edit costs as much as the text around it, and is reported as if the whole file had been compared."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_agent.builtin.files import excerpts
from pi_agent.builtin.files.editing import short_diff
from pi_agent.builtin.files.excerpts import around_the_change
from pi_agent.builtin.files.lines import ChangedLines

texts = st.text("ab\n", max_size=60)


@given(start=texts, old=texts, new=texts, end=texts, block=st.integers(1, 8))
def test_the_texts_are_alike_outside_the_excerpt(start, old, new, end, block):
    before = start + old + end
    after = start + new + end
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(excerpts, "_BLOCK", block)
        excerpt = around_the_change(before, after, context=1)
    above = "".join(before.splitlines(keepends=True)[: excerpt.lines_above])
    below = before[len(above) + len(excerpt.before) :]
    assert above + excerpt.before + below == before
    assert above + excerpt.after + below == after


@pytest.mark.parametrize("number", [1, 2, 10_000, 19_999, 20_000])
def test_only_a_small_part_of_a_large_file_is_compared(number):
    old = [f"This is line {line}." for line in range(1, 20_001)]
    new = [*old[: number - 1], "A new line.", *old[number:]]
    before = "\n".join(old) + "\n"
    after = "\n".join(new) + "\n"
    assert len(around_the_change(before, after, context=3).before) < len(before) / 20

    expected = list(difflib.unified_diff(old, new, "file", "file", lineterm=""))
    assert short_diff(before, after, "file").splitlines() == expected
    changed = ChangedLines()
    changed.add(before, after)
    assert changed.describe() == f"line {number}"
