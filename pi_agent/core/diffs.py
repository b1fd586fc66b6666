"""Makes a unified diff. difflib's own takes time that grows with the square of a file that has many changes."""

from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_MOST_SEARCHED = 1_000  # lines
_WINDOW = 100  # lines on each side of the middle


class _Matcher(SequenceMatcher[str]):
    """difflib splits two texts at their longest match, again and again. This one splits a long text near its middle."""

    a: list[str]
    b2j: dict[str, list[int]]  # where each line is in the new text

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if ahi is not None and ahi - alo > _MOST_SEARCHED:
            middle = (alo + ahi) // 2
            match = super().find_longest_match(middle - _WINDOW, middle + _WINDOW, blo, bhi)
            lines = self.a[match.a : match.a + match.size]
            if any(len(self.b2j.get(line, ())) == 1 for line in lines):  # repeated lines may match at the wrong place
                return match
        return super().find_longest_match(alo, ahi, blo, bhi)


def diff_lines(old: list[str], new: list[str], name: str) -> Iterator[str]:
    """The lines of the diff, which are none if nothing differs."""
    hunks = list(_Matcher(None, old, new).get_grouped_opcodes())
    if hunks:
        yield f"--- {name}"
        yield f"+++ {name}"
    for hunk in hunks:
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        yield f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@"
        for change, old_start, old_end, new_start, new_end in hunk:
            if change == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    """A range of lines as a hunk's heading gives it."""
    if end == start:
        return f"{start},0"
    if end == start + 1:
        return str(end)
    return f"{start + 1},{end - start}"
