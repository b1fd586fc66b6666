"""Lays a diff out in rows, with line numbers, syntax colour and marked words. Only rows that are shown are coloured."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby
from typing import NamedTuple

from pygments.lexers import find_lexer_class_for_filename
from rich.cells import chop_cells
from rich.text import Text

from pi_agent.core.text import one_line, spelled_out
from pi_agent.frontends.terminal.highlighting import Highlighter
from pi_agent.session.diffs import FileDiff, describe

_FILE = "file"
_HUNK = "@"
_SIDES = {"-": "-", "+": "+", " ": "-+"}  # by a line's sign, the versions of the file that have it
_COLOURS = {"+": "green", "-": "red"}
_GUTTER_STYLES = {"+": "bold green", "-": "bold red", " ": "dim"}
_WORD = re.compile(r"\w+|\s+|.")
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@ ?(.*)")
_LONGEST_COMPARED = 1_000  # characters
_LEAST_ALIKE = 0.4  # lines that share less than this are different lines, and not versions of one
_BLOCK = 100  # lines that are coloured together, so that a string can span several


class Patch(NamedTuple):
    """One file's changes. `hunks` are the lines of a unified diff without its headers, and not yet safe to print."""

    name: str
    hunks: list[str]
    heading: str = ""

    @classmethod
    def from_file(cls, file: FileDiff) -> "Patch":
        return cls(file.name, file.hunks, f"{file.name}  {describe(file)}")

    @classmethod
    def from_unified(cls, diff: str) -> "Patch":
        """From the text that a file tool gives."""
        lines = diff.split("\n")
        if len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ "):
            return cls(lines[1].removeprefix("+++ "), lines[2:])
        return cls("", lines)

    @property
    def counts(self) -> str:
        signs = Counter(line[:1] for line in self.hunks)
        return f"+{signs['+']:,} -{signs['-']:,}"


class _Line(NamedTuple):
    """`kind` is a patch's sign, or _FILE. `other` is the line that this one replaces, or is replaced by."""

    file_name: str
    kind: str
    text: str
    number: int = 0
    other: str | None = None


class DiffRows:
    """The rows of some patches at one width, as a page for the pager. A long line takes several rows."""

    section_name = "file"

    def __init__(self, patches: Sequence[Patch], width: int) -> None:
        self.width = width
        self.starts: list[int] = []
        self._lines = [line for patch in patches for line in _lines_of(patch)]
        self._digits = len(str(max((line.number for line in self._lines), default=0)))
        self._rows: list[tuple[int, int, int]] = []  # a line, and the part of its text
        self._coloured: dict[int, Text] = {}
        for index, line in enumerate(self._lines):
            if line.kind == _FILE:
                self.starts.append(len(self._rows))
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

    def place(self, row: int) -> str:
        """Such as "cart.py 2/5"."""
        if not self.starts:
            return ""
        name = self._lines[self.line_at(row)].file_name.rpartition("/")[2]
        return f"{one_line(name, max(2, self.width // 5))} {bisect_right(self.starts, row):,}/{len(self.starts):,}"

    def draw(self, first: int, count: int) -> list[Text]:
        return [self._draw(*row) for row in self._rows[first : first + count]]

    def _draw(self, index: int, start: int, end: int) -> Text:
        """One row: this part of a line's text, after the line's number and sign."""
        line = self._lines[index]
        if line.kind == _FILE:
            return Text(line.text[start:end], "bold underline")
        if not line.number:
            mark = "⋯" if line.kind == _HUNK and not start else ""
            return Text(f"{mark:>{self._digits}}   {line.text[start:end]}", "dim")
        if index not in self._coloured:
            self._colour_block(index)
        number = "" if start else line.number
        gutter = f"{number:>{self._digits}} {line.kind} "
        return Text.assemble((gutter, _GUTTER_STYLES[line.kind]), self._coloured[index][start:end])

    def _colour_block(self, index: int) -> None:
        """Colour the lines around this one. Each version of the file has a highlighter of its own."""
        first = index - index % _BLOCK
        sides: dict[str, Highlighter] = {}
        for number, line in enumerate(self._lines[first : first + _BLOCK], first):
            if not line.number:
                sides.clear()
                continue
            language = _language(line.file_name.rpartition("/")[2])
            sides = sides or {sign: Highlighter(language) for sign in "-+"}
            for sign in _SIDES[line.kind]:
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


def _lines_of(patch: Patch) -> list[_Line]:
    """A patch with a heading gets a line for that, and a blank line after it."""
    lines = _numbered_lines(patch)
    _pair_versions(lines)
    if patch.heading:
        return [_Line(patch.name, _FILE, patch.heading), *lines, _Line(patch.name, "", "")]
    if lines and lines[0].kind == _HUNK and not lines[0].text:  # the first number says as much
        return lines[1:]
    return lines


def _numbered_lines(patch: Patch) -> list[_Line]:
    """A removed line has its number in the old file, and any other its number in the new one."""
    lines: list[_Line] = []
    numbers = {"-": 0, "+": 0}
    every_line_has_cr = all(line.endswith("\r") for line in patch.hunks if line.startswith(("-", "+")))
    for source in patch.hunks:
        sign = source[:1]
        text = spelled_out(source.removesuffix("\r") if every_line_has_cr else source)
        header = _HUNK_HEADER.match(text)
        if header:
            numbers = {"-": int(header[1]), "+": int(header[2])}
            if lines or max(numbers.values()) > 1:
                lines.append(_Line(patch.name, _HUNK, header[3].expandtabs(4)))
        elif sign == "\\":
            lines.append(_Line(patch.name, sign, "(no newline at the end)"))
        elif sign in _SIDES:
            number = numbers[_SIDES[sign][-1]]
            lines.append(_Line(patch.name, sign, text[1:].expandtabs(4), max(number, 1)))
            for side in _SIDES[sign]:
                numbers[side] += 1
        else:  # such as the mark where a very long diff was cut
            lines.append(_Line(patch.name, "", text.expandtabs(4)))
    return lines


def _pair_versions(lines: list[_Line]) -> None:
    """Where added lines follow removed ones, take the first for a version of the first, and so on."""
    code = [index for index, line in enumerate(lines) if line.kind != "\\"]
    removed: list[int] = []
    for kind, group in groupby(code, key=lambda index: lines[index].kind):
        indexes = list(group)
        if kind == "+":
            for old, new in zip(removed, indexes, strict=False):
                lines[old] = lines[old]._replace(other=lines[new].text)
                lines[new] = lines[new]._replace(other=lines[old].text)
        removed = indexes if kind == "-" else []


def _pieces(text: str, width: int) -> list[str]:
    """A line cut into rows. An empty line still gets one."""
    if text.isascii():
        return [text[start : start + width] for start in range(0, len(text) or 1, width)]
    return chop_cells(text, width)


@cache
def _language(file_name: str) -> str:
    lexer = find_lexer_class_for_filename(file_name)
    return lexer.aliases[0] if lexer and lexer.aliases else "text"
