"""Keeps a file's line ends, BOM and encoding, which `read` does not show and the model therefore cannot repeat."""

import re
from codecs import BOM_UTF8
from collections import defaultdict, deque

from pi_agent.core.errors import AgentError

_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_REPLACEMENT = "\ufffd"


def decode(data: bytes) -> str:
    """A file's text, in a form from which `encode` gives the same bytes, even those that are not UTF-8."""
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:1024]


def in_the_form_of(old: bytes, new: bytes) -> bytes:
    """New content with the old content's BOM and, unless it spells out CRLF itself, its line ends."""
    if is_binary(old) or not new:
        return new
    if b"\r\n" in old and b"\r\n" not in new:
        new = _with_line_ends_of(old.removeprefix(BOM_UTF8), new)
    if old.startswith(BOM_UTF8) and not new.startswith(BOM_UTF8):
        new = BOM_UTF8 + new
    return new


def _with_line_ends_of(old: bytes, new: bytes) -> bytes:
    """A line that was there keeps its own ending, and any other takes the commoner one."""
    usual = b"\r\n" if 2 * old.count(b"\r\n") >= old.count(b"\n") else b"\n"
    endings: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line in old.split(b"\n")[:-1]:
        bare = line.removesuffix(b"\r")
        endings[bare].append(line[len(bare) :] + b"\n")
    *lines, rest = new.split(b"\n")
    ended = []
    for line in lines:
        ending = endings[line].popleft() if endings[line] else usual
        ended.append(line + ending)
    return b"".join(ended) + rest


def require_one_encoding(old: bytes, added: str, name: str) -> None:
    """Refuse text that would put UTF-8 into a file of another encoding, or `read`'s stand-in over a real byte."""
    if added.isascii() or is_binary(old):
        return
    text = decode(old)
    first = _NOT_UTF8.search(text)
    if not first:
        return
    invalid = len(_NOT_UTF8.findall(text))
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    if valid > invalid and _REPLACEMENT not in added:  # it is UTF-8, with a stray byte
        return
    line = text.count("\n", 0, first.start()) + 1
    character = next(character for character in added if not character.isascii())
    raise AgentError(
        f"{name} is unchanged. It is not UTF-8 (line {line} has the byte 0x{encode(first[0]).hex()}; it may be "
        f"Latin-1), so writing {character!r} as UTF-8 would mix two encodings or lose characters. Use edit with ASCII "
        "text, or write in the file's own encoding with bash, or convert it first with iconv."
    )
