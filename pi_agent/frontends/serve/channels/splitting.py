"""Splits a long text into messages that a chat service accepts. Sizes are in bytes of UTF-8."""

import re
from collections.abc import Iterable, Iterator

_OPENING_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_SEPARATORS = ("\n", " ")


def split(text: str, limit: int) -> list[str]:
    """Cut between paragraphs, and inside one only if it is too long alone. A code block that is cut is fenced anew."""
    if not text.strip():
        return []
    if _size(text) <= limit:
        return [text]
    parts = [part for block in _blocks(text) for part in _fit(block, limit)]
    messages = (message.strip("\n") for message in _pack(parts, limit))
    return [message for message in messages if message.strip()]


def _blocks(text: str) -> Iterator[str]:
    """The paragraphs and the code blocks, which add up to the text."""
    lines: list[str] = []
    fence = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if fence:
            is_last = _closes(line, fence)
        else:
            is_last = not line.strip()
            opening = _OPENING_FENCE.match(line)
            if opening:
                yield "".join(lines)
                lines = []
                fence = opening[1]
        lines.append(line)
        if is_last:
            yield "".join(lines)
            lines = []
            fence = ""
    yield "".join(lines)


def _closes(line: str, fence: str) -> bool:
    return line.strip().startswith(fence) and not line.strip().strip(fence[0])


def _fit(block: str, limit: int) -> list[str]:
    """Cut a block into parts that each fit. Each part of a code block gets the block's fences."""
    opening = _OPENING_FENCE.match(block)
    if not opening or _size(block) <= limit:
        return _cut(block, limit)
    fence = opening[1]
    first_line, _, code = block.partition("\n")
    room = limit - _size(f"{first_line}\n\n{fence}\n")
    if room < limit // 2:  # no real fence is this long
        return _cut(block, limit)
    body, _, last_line = code.removesuffix("\n").rpartition("\n")
    if _closes(last_line, fence):
        code = body
    pieces = (piece.removesuffix("\n") for piece in _cut(code, room))
    return [f"{first_line}\n{piece}\n{fence}\n" for piece in pieces]


def _cut(text: str, limit: int, separators: tuple[str, ...] = _SEPARATORS) -> list[str]:
    """Cut after lines, else after words, else between characters."""
    if _size(text) <= limit:
        return [text]
    if not separators:
        return _pack(text, limit)
    units = re.split(f"(?<={separators[0]})", text)
    return _pack((part for unit in units for part in _cut(unit, limit, separators[1:])), limit)


def _pack(parts: Iterable[str], limit: int) -> list[str]:
    """Join neighbours for as long as they fit."""
    groups: list[list[str]] = [[]]
    used = 0
    for part in parts:
        if used + _size(part) > limit:
            groups.append([])
            used = 0
        groups[-1].append(part)
        used += _size(part)
    return ["".join(group) for group in groups]


def _size(text: str) -> int:
    return len(text.encode())
