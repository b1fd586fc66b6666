"""Replaces one piece of a text, and changes nothing else in it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from pi_agent.builtin.files.excerpts import around_the_change
from pi_agent.core.errors import AgentError
from pi_agent.core.text import clip_middle, unified_diff, well_formed

_BOM = "\ufeff"
_CONTEXT = 3
_MOST_COMPARED = 1_000  # lines; difflib's time grows with their square
_SHORT_FILE = 2_000  # characters, which cost less to show than another request to read them
_QUOTES = str.maketrans('‘’“”"`–—', "''''''--")
_DIFFERENCES: dict[str, Callable[[str], str]] = {
    "trailing spaces": lambda line: line.rstrip(),
    "tabs or spaces": lambda line: "".join(line.split()),
    "quotes or dashes": lambda line: line.translate(_QUOTES),
    "how accents are encoded": lambda line: unicodedata.normalize("NFC", line),
    "bytes that are not UTF-8, which old_text cannot match": well_formed,
}


def replace_once(text: str, old: str, new: str) -> str:
    """The text with `new` in place of `old`. Raises AgentError unless `old` occurs exactly once.

    CRLF and LF match each other, since `read` shows both as LF. New lines end as the matched line does.
    """
    view = text.replace("\r\n", "\n")
    wanted = old.replace("\r\n", "\n")
    if not wanted:
        raise AgentError("old_text is empty. To create or replace a whole file, use write.")
    spells_out_line_ends = "\r\n" in old or old.endswith("\r")
    if spells_out_line_ends and 0 <= text.find(old) == text.rfind(old):
        is_all_crlf = text.count("\n") == text.count("\r\n")
        changes_line_ends = "\r" in new or new == wanted
        if is_all_crlf and not changes_line_ends:
            new = new.replace("\n", "\r\n")
        return text.replace(old, new)
    found = view.find(wanted)
    if found < 0:
        raise AgentError(f"old_text was not found. {_nearest(view.removeprefix(_BOM), wanted)}")
    again = view.find(wanted, found + 1)
    if again >= 0:
        first = view.count("\n", 0, found) + 1
        second = view.count("\n", 0, again) + 1
        raise AgentError(f"old_text occurs more than once, at lines {first} and {second}. Include more of its context.")
    start = _position(text, view, found)
    end = _position(text, view, found + len(wanted))
    line_end = text.find("\n", start) + 1 or text.rfind("\n") + 1
    if text.endswith("\r\n", 0, line_end):
        new = new.replace("\r\n", "\n").replace("\n", "\r\n")
    return text[:start] + new + text[end:]


def _position(text: str, view: str, index: int) -> int:
    """Where an index into the view falls in the text: on the same line, in the same column."""
    if len(text) == len(view):
        return index
    line_start = len(text) - len(text.split("\n", view.count("\n", 0, index))[-1])
    return line_start + index - (view.rfind("\n", 0, index) + 1)


def _nearest(view: str, wanted: str) -> str:
    """Show the region that is most like the wanted text, and say how it differs."""
    lines = view.split("\n")
    sought = wanted.strip("\n").split("\n")
    votes = _votes_by_line(lines, sought) or _votes_by_word(lines, sought[0])
    if not votes and 0 < len(view) <= _SHORT_FILE:
        return well_formed(f"Nothing in the file is like it. The whole text that was searched:\n{view}")
    if not votes:
        return "Nothing in the file is like it. Read the file again."
    start = max(0, votes.most_common(1)[0][0])
    region = lines[start : start + len(sought)]
    last = wanted.lstrip("\n").count("\n")
    quoted = clip_middle("\n".join(region), 4_000)
    report = f"The nearest text is at line {start + 1}:\n{quoted}"
    for index, (ours, theirs) in enumerate(zip(region, sought, strict=False)):
        # The wanted text may begin and end in the middle of a line.
        if ours == theirs or (index == 0 and ours.endswith(theirs)) or (index == last and ours.startswith(theirs)):
            continue
        kind = next((kind for kind, blur in _DIFFERENCES.items() if blur(theirs) == blur(ours)), "these lines")
        return well_formed(f"{report}\n\nIt differs in {kind}:\nfile:     {ours[:300]!r}\nold_text: {theirs[:300]!r}")
    return well_formed(report)


def _votes_by_line(lines: list[str], sought: list[str]) -> Counter[int]:
    """Each line that is like a sought one votes for the index at which the sought text would then begin."""
    places = {_loose(line): index for index, line in enumerate(sought) if line.strip()}
    return Counter(index - places[line] for index, line in enumerate(map(_loose, lines)) if line in places)


def _votes_by_word(lines: list[str], sought: str) -> Counter[int]:
    """Each line gets a vote for every word that it shares with the sought line."""
    words = set(re.findall(r"\w+", sought))
    votes: Counter[int] = Counter()
    for index, line in enumerate(lines):
        shared = words.intersection(re.findall(r"\w+", line))
        if shared:
            votes[index] = len(shared)
    return votes


def _loose(line: str) -> str:
    """A line without any of the differences that are easy to overlook."""
    for blur in _DIFFERENCES.values():
        line = blur(line)
    return line


def short_diff(before: str, after: str, name: str) -> str:
    """The hunks of a unified diff. Only the lines from the first change to the last are compared."""
    excerpt = around_the_change(before, after, _CONTEXT)
    old = _lines_of(excerpt.before)
    new = _lines_of(excerpt.after)
    alike = max(0, count_alike(old, new) - _CONTEXT)
    skipped = excerpt.lines_above + alike
    old = old[alike:]
    new = new[alike:]
    unchanged = max(0, count_alike(old[::-1], new[::-1]) - _CONTEXT)
    old = old[: len(old) - unchanged]
    new = new[: len(new) - unchanged]
    if max(len(old), len(new)) > _MOST_COMPARED:
        header = f"@@ -{skipped + bool(old)},{len(old)} +{skipped + bool(new)},{len(new)} @@"
        body = [*("-" + line for line in old), *("+" + line for line in new)]
        return well_formed("\n".join([f"--- {name}", f"+++ {name}", header, *body]))
    diff = unified_diff("".join(f"{line}\n" for line in old), "".join(f"{line}\n" for line in new), name)

    def renumber(header: re.Match[str]) -> str:
        return f"@@ -{int(header[1]) + skipped}{header[2]} +{int(header[3]) + skipped}"

    return well_formed(re.sub(r"^@@ -(\d+)(\S*) \+(\d+)", renumber, diff, flags=re.MULTILINE))


def _lines_of(text: str) -> list[str]:
    if not text:
        return []
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def count_alike(old: list[str], new: list[str]) -> int:
    """How many lines are the same from the start."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))
