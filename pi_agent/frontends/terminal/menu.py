"""Lists to choose from: how they are searched and drawn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice
from typing import NamedTuple

from prompt_toolkit.formatted_text import StyleAndTextTuples

from pi_agent.core.text import printable

_LONGEST_QUERY = 200
_NARROWEST_NOTE = 6


class Choice(NamedTuple):
    """A row of a list. The user sees `label` and `note`, and choosing it gives `value`."""

    value: str
    label: str
    note: str = ""


class Fuzzy:
    """Searches a fixed list of texts, ignoring case."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = [text.lower() for text in texts]

    def find(self, query: str, limit: int | None = None) -> list[int]:
        """The positions of the texts that match, best first.

        First come those whose last path segment begins with the query, then those that hold it, and then those that
        hold its letters in order.
        """
        query = query[:_LONGEST_QUERY].lower().strip()
        holding = [index for index, text in enumerate(self._texts) if query in text]
        leading = (index for index in holding if _name_begins_with(self._texts[index], query))
        found = dict.fromkeys([*islice(leading, limit), *holding[:limit]])
        if query and (limit is None or len(found) < limit):
            found |= dict.fromkeys(islice(self._with_letters_of(query), limit))
        return list(found)[:limit]

    def _with_letters_of(self, query: str) -> Iterator[int]:
        pattern = re.compile("".join(f"(?={_letters_in_order(word)})" for word in query.split()))
        return compress(count(), map(pattern.match, self._texts))


def _name_begins_with(path: str, query: str) -> bool:
    name_starts = path.rfind("/", 0, -1) + 1  # a folder's own slash does not count
    return path.startswith(query, name_starts)


def _letters_in_order(word: str) -> str:
    """A pattern for these letters with anything between. It is possessive, so a near miss costs one pass."""
    return "".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, word))


def draw_menu(choices: Sequence[Choice], selected: int | None, height: int, width: int) -> StyleAndTextTuples:
    """The rows around the selected one. Notes get a column of their own, as far as there is room."""
    position = selected or 0
    top = max(0, min(position - height // 2, len(choices) - height))
    shown = choices[top : top + height]
    labels = [_cropped(choice.label, width - 3) for choice in shown]
    column = max(map(len, labels), default=0)
    room_for_notes = width - column - 5
    rows: StyleAndTextTuples = []
    for index, (choice, label) in enumerate(zip(shown, labels, strict=True), top):
        rows.append(("bold ansicyan", f"❯ {label}") if index == selected else ("", f"  {label}"))
        if choice.note and room_for_notes >= _NARROWEST_NOTE:
            gap = " " * (column - len(label) + 2)
            rows.append(("dim", gap + _cropped(choice.note.strip(), room_for_notes)))
        rows.append(("", "\n"))
    if len(choices) > height:
        return [*rows, ("dim", f"  {position + 1} of {len(choices):,}")]
    return rows[:-1]


def _cropped(text: str, width: int) -> str:
    """One line of at most this width. Runs of spaces are kept, as they may line up columns."""
    line = re.sub(r"[\t\n]\s*", " ", printable(text[: width * 8]))
    return line if len(line) <= width else line[: width - 1] + "…"
