"""Narrows two versions of a text to the part in which they differ, so that the rest need not be split into lines."""

from typing import NamedTuple

_BLOCK = 4_096  # characters that are compared at once


class Excerpt(NamedTuple):
    """The same stretch of both versions, in whole lines. Above it and below it, they are alike."""

    lines_above: int
    before: str
    after: str


def around_the_change(before: str, after: str, context: int) -> Excerpt:
    """An excerpt with all that differs and, where the text has them, at least `context` more lines on each side."""
    shorter = min(len(before), len(after))
    start = 0
    while start < shorter and after.startswith(before[start : start + _BLOCK], start):
        start += _BLOCK
    start = min(start, shorter)

    end = len(before)
    growth = len(after) - len(before)
    earliest_end = start + _BLOCK + max(0, -growth)  # in a text that repeats itself, the two searches could cross
    while end - _BLOCK >= earliest_end and after.endswith(before[end - _BLOCK : end], 0, end + growth):
        end -= _BLOCK

    for _ in range(context + 1):
        start = before.rfind("\n", 0, max(0, start - 1)) + 1
        end = before.find("\n", end) + 1 or len(before)
    return Excerpt(before.count("\n", 0, start), before[start:end], after[start : end + growth])
