"""Makes text safe to store, to show and to send."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import Any

from pi_agent.core.errors import AgentError

MAX_LINES = 2_000
MAX_BYTES = 50_000
MAX_DEPTH = 100
TOO_DEEP = f"nested over {MAX_DEPTH} levels deep, which is the limit"

# An unfinished sequence loses only its ESC, so that it cannot swallow the text after it.
_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-9A-Z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Drop escape sequences and control characters, keeping tabs and newlines."""
    return _TERMINAL_CODES.sub("", text)


def spelled_out(text: str) -> str:
    """For text that the user must approve: shows the characters that could hide or reorder what runs."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed_json(key): well_formed_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [well_formed_json(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def is_too_deep(value: object) -> bool:
    """Whether JSON data is nested over MAX_DEPTH levels. Code that copies or checks such data runs out of stack."""
    level = [value]
    for _ in range(MAX_DEPTH):
        inner: list[object] = []
        for item in level:
            if isinstance(item, dict):
                inner.extend(item.values())
            elif isinstance(item, list | tuple):
                inner.extend(item)
        if not inner:
            return False
        level = list({id(item): item for item in inner if isinstance(item, dict | list | tuple)}.values())
    return bool(level)


def has_impossible_number(value: object) -> bool:
    """Whether parsed JSON holds NaN or an infinity. Python reads those, but they would be stored and sent as null."""
    if isinstance(value, dict):
        return any(map(has_impossible_number, value.values()))
    if isinstance(value, list):
        return any(map(has_impossible_number, value))
    return isinstance(value, float) and not math.isfinite(value)


def byte_size(count: int) -> str:
    """A number of bytes as people write it, such as `1.5 MB`."""
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{round(count / size, 1):g} {unit}"
    return f"{count} bytes"


def duration(seconds: float) -> str:
    """A length of time as people write it, such as `2m 5s`."""
    minutes, whole_seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m"
    return f"{minutes}m {whole_seconds}s" if minutes else f"{whole_seconds}s"


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(printable(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def words_of(text: str) -> list[str]:
    """Split a command's text as a shell would."""
    try:
        return shlex.split(text)
    except ValueError:
        raise AgentError("A quote is not closed, or a backslash has nothing after it.") from None


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return printable("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def clip_middle(text: str, limit: int, marker: str = "\n[…]\n") -> str:
    return text if len(text) <= limit else text[: limit // 2] + marker + text[len(text) - limit // 2 :]


def unified_diff(before: str, after: str, name: str) -> str:
    from pi_agent.core.diffs import diff_lines

    # Not splitlines(), which also cuts at U+2028 and form feeds.
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    return "\n".join(diff_lines(old, new, name))


def fenced(text: str, syntax: str = "") -> str:
    """A Markdown code block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{syntax}\n{text}\n{fence}"
