"""Tells the model what a `write` has replaced, or would have."""

from collections import Counter
from zlib import crc32

from pi_agent.builtin.files.encoding import is_binary
from pi_agent.builtin.files.reading import MAX_EDITABLE
from pi_agent.builtin.files.seen import SeenFile
from pi_agent.core.text import byte_size

_MOST_LINES = 40
_WIDEST = 300


def changed_since_read(name: str, seen: SeenFile, present: bytes, wanted: bytes) -> str:
    """Why a write is refused: the lines that have changed since the model read the file.

    No old content is kept, so a removed line is quoted from the model's own text, if it is there.
    """
    report = [f"Nothing was written: {name} has changed since you read it, and this write would undo that."]
    new = [] if is_binary(present) else seen.new_lines(present)
    if new:
        report += ["New or changed lines:", *_listed([b"%d: %b" % line for line in new])]
    gone = seen.gone_lines(present)
    if gone:
        quoted = [line for line in dict.fromkeys(wanted.splitlines()) if crc32(line) in gone]
        report += [f"No longer there: {_lines(gone.total())}.", *_listed(quoted)]
    if not new and not gone:
        report.append("The order of its lines, or their endings, changed.")
    report.append("Use edit, or read the whole file again and then write.")
    return "\n".join(report)


def replaced_unread(old: bytes, new: bytes, *, partly_read: bool) -> str:
    """What was lost, when a write has replaced a file that the model had not seen whole."""
    unread = "had read only in part" if partly_read else "had not read"
    if len(old) > MAX_EDITABLE:
        return f"It replaced an existing file of over {byte_size(MAX_EDITABLE)}, which you {unread}."
    if is_binary(old):
        return f"It replaced an existing binary file of {len(old):,} bytes."
    # Nothing is quoted: a file that the model did not ask to see may hold a secret.
    lines = old.splitlines()
    gone = (Counter(lines) - Counter(new.splitlines())).total()
    size = f"{_lines(len(lines))} ({len(old):,} bytes)"
    return f"It replaced an existing file of {size}, which you {unread}. Not kept: {_lines(gone)}."


def _listed(lines: list[bytes]) -> list[str]:
    # A line is shown whole or not at all, since half of a secret could not be recognised and blanked.
    shown = [line.decode(errors="replace") if len(line) <= _WIDEST else "[a long line]" for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"[and {len(lines) - _MOST_LINES:,} more]")
    return [f"  {line}" for line in shown]


def _lines(count: int) -> str:
    return "1 line" if count == 1 else f"{count:,} lines"
