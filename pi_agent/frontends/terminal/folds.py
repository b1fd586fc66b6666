"""Chooses which lines of a long output are shown, and which are folded away."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_TRACEBACK = "Traceback (most recent call last):"
# Such as "KeyError: 'a'", "error[E0308]: mismatched types", "a.c:1:2: error: ...", "fatal: ..." and pytest's "E   ...".
_NAMES_AN_ERROR = re.compile(r"[\w.]*(Error|Exception)\b(:|$)|\b(error|fatal|panic)(\[\w+\]| TS\d+)?:|^E {3}|^FAILED ")
_SEARCHED_CHARACTERS = 300  # of each line


class FoldedLine(NamedTuple):
    """A line that is shown or, with `hidden`, a gap of that many lines.

    Attributes:
        matters: Whether it is the line that says what went wrong.
    """

    text: str = ""
    hidden: int = 0
    matters: bool = False


def fold(lines: Sequence[str], limit: int, *, from_end: bool = False, failed: bool = False) -> list[FoldedLine]:
    """Keep `limit` lines from the start or the end, and the line that says what went wrong, wherever that is.

    A gap is never one line, which would take no more room than its mark.
    """
    indexes = range(len(lines))
    shown = set(indexes[-limit:] if from_end else indexes[:limit])
    key = _key_line(lines) if failed or _TRACEBACK in lines else None
    if key is not None:
        shown.add(key)
    parts = []
    for is_shown, group in groupby(indexes, shown.__contains__):
        stretch = list(group)
        if is_shown or len(stretch) == 1:
            parts += [FoldedLine(lines[index], matters=index == key) for index in stretch]
        else:
            parts.append(FoldedLine(hidden=len(stretch)))
    return parts


def _key_line(lines: Sequence[str]) -> int:
    """The last line that names an error, or else the last of all."""
    for index in reversed(range(len(lines))):
        if _NAMES_AN_ERROR.search(lines[index][:_SEARCHED_CHARACTERS]):
            return index
    return len(lines) - 1
