"""Keeps long pastes out of the editor: each shows as a mark, and is filled in when it is sent."""

import re

from pi_agent.core.text import printable, well_formed

_LONG_LINES = 10
_LONG_CHARACTERS = 1_000
_MARK = re.compile(r"\[paste #\d+: [\d,]+ \w+\]")


class Pastes:
    """The long pastes of this run, by their marks."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def shown_as(self, pasted: str) -> str:
        """What to put in the editor: the text itself, or a mark if it is long."""
        text = well_formed(printable(re.sub(r"\r\n?", "\n", pasted)))
        lines = text.count("\n") + 1
        if lines <= _LONG_LINES and len(text) <= _LONG_CHARACTERS:
            return text
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        mark = f"[paste #{len(self._texts) + 1}: {size}]"
        self._texts[mark] = text
        return mark

    def filled_in(self, text: str) -> str:
        return _MARK.sub(lambda mark: self._texts.get(mark[0], mark[0]), text)
