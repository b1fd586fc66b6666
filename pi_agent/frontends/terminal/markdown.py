"""Draws Markdown as it streams. A row is drawn once and never again, so a delta costs the same at any length."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from pi_agent.core.text import printable
from pi_agent.frontends.terminal.highlighting import Highlighter

_LONGEST_PROSE = 300  # characters of an unfinished line that are held back
_LONGEST_CODE = 2_000
_LONGEST_TABLE = 60  # rows; a longer table is drawn in parts
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}

_CHECKBOXES = {"[ ] ": "○ ", "[>] ": "◐ ", "[x] ": "✓ ", "[X] ": "✓ "}

_MARKUP = re.compile(r"[*_`~\[<&\\]")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_RULE = re.compile(r" {0,3}([-*_])( *\1){2,} *")
_START = re.compile(r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?:(?P<heading>#{1,6}) +|(?P<item>[-*+]|\d{1,9}[.)]) +)?")
_TABLE_RULE = re.compile(r"[|: ]*-[-|: ]*")


class _Prose(NamedTuple):
    """A line that is not code, with what stands before its first row and before the others."""

    text: Text
    first: str
    margin: str


def hang(console: Console, text: Text, first: str = "", margin: str | None = None, style: str = "dim") -> list[Text]:
    """Wrap text, with `first` before its first row and `margin` before the others."""
    rows = text.wrap(console, max(console.width - len(first), 8))
    for row in rows:
        row.rstrip()
    if margin is None:
        margin = " " * len(first)
    margins = [first] + [margin] * (len(rows) - 1)
    return [Text.assemble((before, style), row) for before, row in zip(margins, rows, strict=True)]


def rows_of(console: Console, table: Table) -> list[Text]:
    """Draw a table, as rows with no spaces at their ends."""
    rows = [Text.assemble(*((part.text, part.style or "") for part in line)) for line in console.render_lines(table)]
    for row in rows:
        row.rstrip()
    return rows


def inline(source: str) -> Text:
    """Style the markup within a line. A link's address is shown, so that its words cannot disguise it."""
    if not _MARKUP.search(source):
        return Text(source)
    text = Text()
    opened = []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # far more often a name, such as __init__, than emphasis
            text.append("__")
        elif token.nesting > 0:
            opened.append((len(text), token))
        elif token.nesting < 0:
            start, token = opened.pop()
            text.stylize(_INLINE_STYLES[token.tag], start)
        else:
            text.append(printable(token.content), "cyan" if token.type == "code_inline" else None)
            start = len(text)
        address = token.attrs.get("href") or token.attrs.get("src")
        has_just_opened = opened[-1:] == [(len(text), token)]
        if address and not has_just_opened and address != text.plain[start:]:
            text.append(f" ({address})", "dim")
    return text


class MarkdownStream:
    """Turns the pieces of one reply into rows.

    `feed` and `close` return the rows that are final, and `unfinished` those that may still change.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._line = ""
        self._begun: _Prose | None = None  # the last row so far of a long line, whose other rows are drawn
        self._fence = ""
        self._code: Highlighter | None = None
        self._table: list[str] = []
        self._list_margin = 0  # the column at which the text of the open list item begins
        self.gap = True  # a blank row is owed, if anything follows

    def feed(self, text: str) -> list[Text]:
        """Take the next piece. A large one is taken in parts, so that no line grows without limit."""
        rows = []
        text = printable(text)
        for start in range(0, len(text), _LONGEST_PROSE):
            *ended, self._line = (self._line + text[start : start + _LONGEST_PROSE]).split("\n")
            for line in ended:
                rows += self._end_line(line)
            if len(self._line) > self._longest_held_back():
                rows += self._shorten_line()
        return rows

    def close(self) -> list[Text]:
        rows = []
        if self._line or self._begun:
            rows = self.feed("\n")
        return rows + self._end_table()

    def unfinished(self) -> list[Text]:
        """The line that has not ended, or the last lines of a table that is held back."""
        if self._table:
            return [Text(line, "dim") for line in [*self._table[-2:], self._line] if line]
        if not self._line.strip("` ") and not self._begun:
            return []
        if self._code:
            rows = hang(self._console, self._code.line(self._line, ended=False), "  ")
        else:
            rows = hang(self._console, *self._prose(self._line))
        return [Text(), *rows] if self.gap else rows

    def _longest_held_back(self) -> int:
        """Code and tables are spoilt by a cut, so more of them is waited for."""
        if self._code or self._line.startswith("|") or self._is_indented_code(self._line):
            return _LONGEST_CODE
        return _LONGEST_PROSE

    def _end_line(self, line: str) -> list[Text]:
        """The rows that a finished line makes final."""
        fence = None if self._begun else _FENCE.match(line)
        if self._code:
            if fence and fence[1].startswith(self._fence) and not fence[2]:
                self._code = None
                self.gap = True
                return []
            row = Text("  ") + self._code.line(line)  # left for the terminal to wrap, so that it copies whole
            return self._spaced([row])
        if not fence and self._is_indented_code(line):
            return self._end_table() + self._spaced([Text(line)])
        if line.lstrip().startswith("|") and not self._begun:
            return self._add_to_table(line.strip())
        rows = self._end_table()
        if fence:
            self._fence = fence[1]
            self._code = Highlighter(fence[2].lower())
            self.gap = True
        elif not line.strip() and not self._begun:
            self.gap = True
        elif not self._begun and _RULE.fullmatch(line):
            rows += self._spaced([Text("─" * min(self._console.width, 40), "dim")])
        else:
            rows += self._spaced(hang(self._console, *self._prose(line)))
            self._follow_list(line)
            self._begun = None
        return rows

    def _add_to_table(self, line: str) -> list[Text]:
        """Hold a table's line back. A table that has grown too long is drawn, and goes on under the same header."""
        self._table.append(line)
        if len(self._table) < _LONGEST_TABLE:
            return []
        header = self._table[:2]
        rows = self._end_table()
        if _TABLE_RULE.fullmatch(header[1]):
            self._table = header
        return rows

    def _is_indented_code(self, line: str) -> bool:
        return not self._begun and bool(line.strip()) and line.expandtabs(4).startswith(" " * (self._list_margin + 4))

    def _follow_list(self, line: str) -> None:
        """Keep track of the open list item, within which an indented line is not code."""
        start = _START.match(line.expandtabs(4))
        if self._begun or not start:
            return
        if start["item"]:
            self._list_margin = start.end()
        else:
            self._list_margin = min(self._list_margin, len(start["indent"]))

    def _shorten_line(self) -> list[Text]:
        """Draw the start of a long line, but hold back its last row, so that no seam shows."""
        if self._code or self._is_indented_code(self._line):
            line = self._line
            self._line = ""
            return self._end_line(line)
        cut = _place_to_cut(self._line)
        rows = self._end_table()
        text, first, margin = self._prose(self._line[:cut])
        *full, last = hang(self._console, text, first, margin)
        self._follow_list(self._line)
        self._line = self._line[cut:]
        self._begun = _Prose(last[len(first) :], margin if full else first, margin)
        return rows + self._spaced(full)

    def _prose(self, line: str) -> _Prose:
        """Style a heading, a quote, a list item or a plain line."""
        if self._begun:
            return self._begun._replace(text=self._begun.text + inline(line))
        line = line.expandtabs(4)
        start = _START.match(line)
        assert start  # every part of the pattern is optional
        marker, words = _marker_and_words(start["item"], line[start.end() :])
        text = inline(words)
        if start["heading"]:
            text.stylize("bold underline" if start["heading"] == "#" else "bold")
        margin = ("│ " * start["quote"].count(">") + start["indent"])[: self._console.width // 2]
        return _Prose(text, margin + marker, margin + " " * len(marker))

    def _end_table(self) -> list[Text]:
        """Draw the lines that were held back: as a table if they are one, and otherwise as they are."""
        lines = self._table
        self._table = []
        if len(lines) < 2 or not _TABLE_RULE.fullmatch(lines[1]):
            return self._spaced([row for line in lines for row in hang(self._console, inline(line))])
        header, rules, *body = (re.split(r"(?<!\\)\|", line[1:].removesuffix("|")) for line in lines)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim", collapse_padding=True)
        for title, rule in zip(header, [*rules, *header], strict=False):
            justify: JustifyMethod = "right" if re.fullmatch(r" *-+: *", rule) else "left"
            table.add_column(inline(title.strip()), justify=justify, overflow="fold")
        for cells in body:
            table.add_row(*(inline(cell.strip()) for cell in cells))
        return self._spaced(rows_of(self._console, table))

    def _spaced(self, rows: list[Text]) -> list[Text]:
        """The rows, after the blank row that is owed."""
        if rows and self.gap:
            rows = [Text(), *rows]
            self.gap = False
        return rows


def _marker_and_words(item: str | None, words: str) -> tuple[str, str]:
    """What stands for a list item's bullet, number or checkbox, and the words that follow it."""
    if not item:
        return "", words
    if item not in ("-", "*", "+"):
        return f"{item} ", words
    if words[:4] in _CHECKBOXES:
        return _CHECKBOXES[words[:4]], words[4:]
    return "• ", words


def _place_to_cut(line: str) -> int:
    """The last space in the line's second half that is outside any code, emphasis or link."""
    spaces = [space.start() for space in re.finditer(r"(?<=\S) ", line) if space.start() > len(line) // 2][::-1]
    for cut in spaces:
        head = line[:cut]
        counts = head.count("`"), head.count("**"), head.count("*"), head.count("[") + head.count("]")
        if not any(count % 2 for count in counts):
            return cut
    return spaces[0] if spaces else len(line)
