"""One result of `read`, and how it is filled from a document's parts, such as a PDF's pages or a notebook's cells."""

import time
from collections.abc import Callable
from typing import NamedTuple

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Content, Image, Text
from pi_agent.core.text import MAX_BYTES, well_formed

MAX_PICTURES = 8
_MAX_SECONDS = 10


class Page(NamedTuple):
    """What one call of `read` shows."""

    content: list[Content]
    next_offset: int | None = None  # None if the file ends here


class Section(NamedTuple):
    """What `offset` counts in a document: a PDF's page, or a notebook's cell."""

    text: str
    pictures: tuple[Image, ...] = ()


def page_of_parts(read_part: Callable[[int], Section], count: int, unit: str, first: int, limit: int | None) -> Page:
    """As many parts as fit, from number `first`. `unit` is what they are called, such as "page"."""
    if not count:
        return Page([Text(f"[The file has no {unit}s.]")])
    if first > count:
        raise AgentError(f"offset {first} is past the end: offset counts {unit}s here, and the last is {count}.")
    deadline = time.monotonic() + _MAX_SECONDS
    texts: list[str] = []
    pictures: list[Image] = []
    size = 0
    for number in range(first, min(count + 1, first + (limit or count))):
        part = read_part(number)
        text = _cut(well_formed(part.text), unit)
        size += len(text.encode()) + 2
        if texts and (size > MAX_BYTES or len(pictures) + len(part.pictures) > MAX_PICTURES):
            break
        texts.append(text)
        pictures += part.pictures
        if time.monotonic() > deadline:
            break
    last = first + len(texts) - 1
    if last == count:
        return Page([Text("\n\n".join(texts)), *pictures])
    texts.append(f"[{unit.title()}s {first}-{last} of {count}. Continue with offset={last + 1}.]")
    return Page([Text("\n\n".join(texts)), *pictures], last + 1)


def _cut(text: str, unit: str) -> str:
    data = text.encode()
    if len(data) <= MAX_BYTES:
        return text
    return f"{data[:MAX_BYTES].decode(errors='ignore')}\n[This {unit} is cut here. For the rest of it, use bash.]"
