"""Lays a diff out in rows, with line numbers, syntax colour and marked words. Only rows that are shown are coloured."""

import re
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby
from typing import NamedTuple

from pygments.lexers import find_lexer_class_for_filename
from rich.cells import chop_cells
from rich.text import Text

from pi_agent.core.text import spelled_out
from pi_agent.frontends.terminal.highlighting import Highlighter
from pi_agent.session.diffs import Diff, FileDiff, describe

_FILE = "file"
_HUNK = "@"
_COLOURS = {"+": "green", "-": "red"}
_WORD = re.compile(r"\w+|\s+|.")
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@ ?(.*)")
_LONGEST_COMPARED = 1_000  # characters
_LEAST_ALIKE = 0.4  # lines that share less than this are different lines, and not versions of one
_BLOCK = 100  # lines that are coloured together, so that a string can span several


class _Line(NamedTuple):
    """`kind` is a patch's sign, or _FILE. `other` is the line that this one replaces, or is replaced by."""

    file: FileDiff
    kind: str
    text: str
    number: int = 0
    other: str | None = None


class DiffRows:
    """The rows of a diff at one width. A long line takes several.

    Attributes:
        file_starts: The row at which each file begins.
    """

    def __init__(self, diff: Diff, width: int) -> None:
        self.width = width
        self.file_starts: list[int] = []
        self._lines = [line for file in diff.files for line in _lines_of(file)]
        self._digits = len(str(max((line.number for line in self._lines), default=0)))
        self._rows: list[tuple[int, int, int]] = []  # a line, and the part of its text
        self._coloured: dict[int, Text] = {}
        for index, line in enumerate(self._lines):
            if line.kind == _FILE:
                self.file_starts.append(len(self._rows))
            room = width if line.kind == _FILE else width - self._digits - 3
            start = 0
            for piece in _pieces(line.text, max(room, 2)):
                self._rows.append((index, start, start + len(piece)))
                start += len(piece)

    def __len__(self) -> int:
        return len(self._rows)

    def line_at(self, row: int) -> int:
        return self._rows[row][0]

    def row_of(self, line: int) -> int:
        return next(row for row, (index, _, _) in enumerate(self._rows) if index == line)

    def find(self, text: str, rows: range) -> int | None:
        """The first of these rows that begins a line with this text, in any case."""
        text = text.lower()
        for row in rows:
            index, start, _ = self._rows[row]
            if not start and text in self._lines[index].text.lower():
                return row
        return None

    def draw(self, first: int, count: int) -> list[Text]:
        return [self._draw(*row) for row in self._rows[first : first + count]]

    def _draw(self, index: int, start: int, end: int) -> Text:
        line = self._lines[index]
        if line.kind == _FILE:
            return Text(line.text[start:end], "bold underline")
        if not line.number:
            mark = "⋯" if line.kind == _HUNK and not start else ""
            return Text(f"{mark:>{self._digits}}   {line.text[start:end]}", "dim")
        if index not in self._coloured:
            self._colour_block(index)
        colour = _COLOURS.get(line.kind)
        gutter = f"{'' if start else line.number:>{self._digits}} {line.kind} "
        return Text.assemble((gutter, f"bold {colour}" if colour else "dim"), self._coloured[index][start:end])

    def _colour_block(self, index: int) -> None:
        first = index - index % _BLOCK
        sides: dict[str, Highlighter] = {}
        for number, line in enumerate(self._lines[first : first + _BLOCK], first):
            if not line.number:
                sides.clear()
                continue
            language = _language(line.file.name.rpartition("/")[2])
            sides = sides or {sign: Highlighter(language) for sign in "-+"}
            for sign in line.kind.strip() or "-+":
                text = sides[sign].line(line.text)
            for start, end in changed_words(line.text, line.other):
                text.stylize(f"not dim reverse {_COLOURS[line.kind]}", start, end)
            self._coloured[number] = text


def changed_words(text: str, other: str | None) -> list[tuple[int, int]]:
    """The stretches of a line that its other version lacks."""
    if other is None or max(len(text), len(other)) > _LONGEST_COMPARED:
        return []
    words = _WORD.findall(text)
    matcher = SequenceMatcher(None, words, _WORD.findall(other), autojunk=False)
    if matcher.ratio() < _LEAST_ALIKE:
        return []
    changed = [(start, end) for tag, start, end, _, _ in matcher.get_opcodes() if tag in ("replace", "delete")]
    return [(len("".join(words[:start])), len("".join(words[:end]))) for start, end in changed]


def _lines_of(file: FileDiff) -> list[_Line]:
    lines = [_Line(file, _FILE, f"{file.name}  {describe(file)}")]
    numbers = {"-": 0, "+": 0}
    hunks = file.hunks
    every_line_has_cr = all(line.endswith("\r") for line in hunks if line[0] in "-+")
    for source in hunks:
        sign = source[0]
        text = spelled_out(source.removesuffix("\r") if every_line_has_cr else source)
        if header := _HUNK_HEADER.match(text):
            numbers = {"-": int(header[1]), "+": int(header[2])}
            if max(numbers.values()) > 1:
                lines.append(_Line(file, _HUNK, header[3].expandtabs(4)))
        elif sign == "\\":
            lines.append(_Line(file, sign, "(no newline at the end)"))
        else:
            lines.append(_Line(file, sign, text[1:].expandtabs(4), numbers["-" if sign == "-" else "+"]))
            for side in sign.strip() or "-+":
                numbers[side] += 1
    _pair_versions(lines)
    return [*lines, _Line(file, "", "")]


def _pair_versions(lines: list[_Line]) -> None:
    """Where added lines follow removed ones, take the first for a version of the first, and so on."""
    code = [index for index, line in enumerate(lines) if line.kind != "\\"]
    removed: list[int] = []
    for kind, group in groupby(code, key=lambda index: lines[index].kind):
        indexes = list(group)
        for old, new in zip(removed, indexes if kind == "+" else [], strict=False):
            lines[old] = lines[old]._replace(other=lines[new].text)
            lines[new] = lines[new]._replace(other=lines[old].text)
        removed = indexes if kind == "-" else []


def _pieces(text: str, width: int) -> list[str]:
    if text.isascii():
        return [text[start : start + width] for start in range(0, len(text) or 1, width)]
    return chop_cells(text, width)


@cache
def _language(file_name: str) -> str:
    lexer = find_lexer_class_for_filename(file_name)
    return lexer.aliases[0] if lexer and lexer.aliases else "text"
