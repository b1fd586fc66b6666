"""Lists to choose from: how they are searched and drawn."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress, count, islice
from typing import NamedTuple

from prompt_toolkit.formatted_text import StyleAndTextTuples

from pi_agent.core.text import one_line, printable


class Choice(NamedTuple):
    value: str
    label: str
    note: str = ""


class Fuzzy:
    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = [text.lower() for text in texts]

    def find(self, query: str, limit: int | None = None) -> list[int]:
        """Positions of the texts whose last path segment begins with the query, that hold it, or hold its letters."""
        texts = self._texts
        query = query[:200].lower().strip()
        holding = [index for index, text in enumerate(texts) if query in text]
        leading = (index for index in holding if texts[index].startswith(query, texts[index].rfind("/", 0, -1) + 1))
        found = dict.fromkeys([*islice(leading, limit), *holding[:limit]])
        if query and (limit is None or len(found) < limit):
            # Possessive, so that a near miss costs one pass over the text.
            words = ("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, word)) for word in query.split())
            pattern = re.compile("".join(f"(?={word})" for word in words))
            found |= dict.fromkeys(islice(compress(count(), map(pattern.match, texts)), limit))
        return list(found)[:limit]


def draw_menu(choices: Sequence[Choice], selected: int | None, height: int, width: int) -> StyleAndTextTuples:
    """The rows around the selected one. Notes get a column of their own, as far as there is room."""
    top = max(0, min((selected or 0) - height // 2, len(choices) - height))
    shown = choices[top : top + height]
    labels = [printable(choice.label).replace("\n", " ") for choice in shown]
    column = min(max(map(len, labels), default=0), width - 3)
    rows: StyleAndTextTuples = []
    for index, (choice, label) in enumerate(zip(shown, labels, strict=True), top):
        label = label if len(label) <= column else label[: column - 1] + "…"
        rows.append(("bold ansicyan", f"❯ {label}") if index == selected else ("", f"  {label}"))
        if choice.note and (room := width - column - 5) > 5:
            rows.append(("dim", " " * (column - len(label) + 2) + one_line(choice.note, room)))
        rows.append(("", "\n"))
    return [*rows, ("dim", f"  {(selected or 0) + 1} of {len(choices):,}")] if len(choices) > height else rows[:-1]
