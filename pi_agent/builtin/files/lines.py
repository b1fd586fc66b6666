"""Keeps track of the lines that a series of edits has changed, numbered as in the finished text."""

from pi_agent.builtin.files.editing import count_alike
from pi_agent.builtin.files.excerpts import around_the_change

_MOST_NAMED = 20


class ChangedLines:
    """Is told of each edit in turn, and moves the earlier edits' line numbers as the text grows or shrinks."""

    def __init__(self) -> None:
        self._numbers: set[int] = set()

    def add(self, before: str, after: str) -> None:
        """Note one edit. A removal counts as a change of the line after it, or else of the last line."""
        excerpt = around_the_change(before, after, context=1)
        removed = excerpt.before.split("\n")
        added = excerpt.after.split("\n")
        last = after.count("\n", 0, -1) + 1
        same_at_start = count_alike(removed, added)
        del removed[:same_at_start], added[:same_at_start]
        same_at_end = count_alike(removed[::-1], added[::-1])
        first = excerpt.lines_above + same_at_start + 1
        after_removed = first + len(removed) - same_at_end
        growth = len(added) - len(removed)
        above = {number for number in self._numbers if number < first}
        below = {number + growth for number in self._numbers if number >= after_removed}
        numbers = above | below | {first, *range(first, after_removed + growth)}
        self._numbers = {min(number, last) for number in numbers}

    def describe(self) -> str:
        """Such as "line 3", or "lines 3-5, 12"."""
        starts = sorted(number for number in self._numbers if number - 1 not in self._numbers)
        ends = sorted(number for number in self._numbers if number + 1 not in self._numbers)
        if len(self._numbers) == 1:
            return f"line {starts[0]}"
        spans = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
        if len(spans) > _MOST_NAMED:
            spans[_MOST_NAMED:] = ["and more"]
        return f"lines {', '.join(spans)}"
