"""Keeps track of the lines that a series of edits has changed, numbered as in the finished text."""

from pi_agent.builtin.files.editing import count_alike

_MOST_NAMED = 20


class ChangedLines:
    def __init__(self) -> None:
        self._numbers: set[int] = set()

    def add(self, text: str, old: str, new: str) -> None:
        """Note that `old` is replaced by `new` in the text. A removal counts as a change of the line after it."""
        text, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
        removed = old.split("\n")
        added = new.split("\n")
        same_at_start = min(count_alike(removed, added), len(removed) - 1, len(added) - 1)
        del removed[:same_at_start], added[:same_at_start]
        same_at_end = count_alike(removed[::-1], added[::-1])
        first = text.count("\n", 0, max(0, text.find(old))) + 1 + same_at_start
        after_removed = first + len(removed) - same_at_end
        growth = len(added) - len(removed)
        above = {number for number in self._numbers if number < first}
        below = {number + growth for number in self._numbers if number >= after_removed}
        self._numbers = above | below | {first, *range(first, after_removed + growth)}

    def describe(self) -> str:
        """Such as "line 3", or "lines 3-5, 12"."""
        starts = sorted(number for number in self._numbers if number - 1 not in self._numbers)
        ends = sorted(number for number in self._numbers if number + 1 not in self._numbers)
        spans = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
        if len(spans) > _MOST_NAMED:
            spans[_MOST_NAMED:] = ["and more"]
        return f"{'line' if len(self._numbers) == 1 else 'lines'} {', '.join(spans)}"
