"""Reads a page of a file, in memory and time that do not depend on what comes after it."""

import asyncio
import codecs
import os
import stat
from pathlib import Path
from typing import BinaryIO

from pi_agent.builtin.files.encoding import is_binary
from pi_agent.builtin.files.pages import Page
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.images import MAX_FILE, fit_image, looks_like_image
from pi_agent.core.messages import Text
from pi_agent.core.text import MAX_BYTES, MAX_LINES

MAX_EDITABLE = 10_000_000
_CHUNK = 1 << 20


class MissingFile(AgentError):
    """There is nothing at the path."""


def open_regular(path: Path) -> BinaryIO:
    """Open an ordinary file. A pipe or a device could block for good, or never end."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        raise MissingFile(f"{path} does not exist. {_similar_name(path)}".strip()) from None
    if stat.S_ISDIR(mode):
        raise AgentError(f"{path} is a folder. List it with bash.")
    if not stat.S_ISREG(mode):
        raise AgentError(f"{path} is a pipe, a socket or a device, not a file.")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def _similar_name(path: Path) -> str:
    """The question "Did you mean ...?", if the folder has a name that is close to the missing one."""
    if not path.parent.is_dir():
        return ""
    suggestion = suggest(path.name, os.listdir(path.parent)[:2000], 0.8)
    return suggestion if suggestion.endswith("?") else ""


def content_of(path: Path) -> bytes:
    """All of a file or, if it is too large to edit, one byte more than the limit."""
    with open_regular(path) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_EDITABLE) + 1)


def require_text(start: bytes, path: Path) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise AgentError(f"{path} is UTF-16 text, not UTF-8. Use bash, with `iconv -f UTF-16 -t UTF-8`.")
    if is_binary(start):
        raise AgentError(f"{path} holds NUL bytes, so it is binary or not UTF-8. Inspect it with bash.")


async def read_file(path: Path, offset: int, limit: int | None) -> Page:
    """A page of a PDF, a notebook or a text, or a whole image. Only a notebook is known by its name."""
    with open_regular(path) as file:
        start = file.read(1024)
        file.seek(0)
        if start.startswith(b"%PDF-"):
            from pi_agent.builtin.files.pdf import read_pdf

            return await asyncio.to_thread(read_pdf, _whole(file, path, "a PDF"), offset, limit)
        if start and path.suffix.lower() == ".ipynb":
            from pi_agent.builtin.files.notebook import read_notebook

            return await asyncio.to_thread(read_notebook, _whole(file, path, "a notebook"), offset, limit)
        if looks_like_image(start):
            data = _whole(file, path, "an image")
            try:
                return Page([await asyncio.to_thread(fit_image, data)])
            except AgentError:
                if b"\0" in start or not start.isascii():  # else it is text that happens to begin like a GIF
                    raise
        require_text(start, path)
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        await _skip_lines(file, offset - 1)
        return _page(file, offset, min(limit or MAX_LINES, MAX_LINES))


def _whole(file: BinaryIO, path: Path, kind: str) -> bytes:
    if os.fstat(file.fileno()).st_size > MAX_FILE:
        raise AgentError(f"{path} is over the limit of {MAX_FILE // 1_000_000} MB for {kind}.")
    return file.read()


async def _skip_lines(file: BinaryIO, count: int) -> None:
    """Move past so many lines. Raises AgentError if nothing follows them."""
    if not count:
        return
    passed = 0
    is_within_a_line = False
    while chunk := file.read(_CHUNK):
        found = chunk.count(b"\n")
        if passed + found >= count:
            rest = chunk.split(b"\n", count - passed)[-1]
            file.seek(-len(rest), os.SEEK_CUR)
            passed = count
            is_within_a_line = False
            break
        passed += found
        is_within_a_line = not chunk.endswith(b"\n")
        await asyncio.sleep(0)
    if not file.read(1):
        total = passed + 1 if is_within_a_line else passed
        raise AgentError(f"offset {count + 1} is past the end: the file has {total} lines.")
    file.seek(-1, os.SEEK_CUR)


def _page(file: BinaryIO, first: int, limit: int) -> Page:
    """The whole lines that fit, from the file's position, which is line `first`. If none fits, the start of one."""
    position = file.tell()
    data = file.read(MAX_BYTES + 1)
    if not data:
        return Page([Text("[The file is empty.]")])
    size = MAX_BYTES
    if len(data.decode(errors="replace").encode()) > MAX_BYTES + 8:
        size //= 3  # an invalid byte grows to three when it is replaced
    *lines, rest = data[:size].split(b"\n", limit)
    if len(data) <= size and not (rest and len(lines) == limit):
        return Page([Text(_as_text(data))])
    if lines:
        shown = data[:size].removesuffix(rest)
        last = first + len(lines) - 1
        return Page([Text(f"{_as_text(shown)}\n[Lines {first}-{last}. Continue with offset={last + 1}.]")], last + 1)
    text = (
        f"{_as_text(rest)}\n\n[Line {first} is cut here. For more of it, use bash: "
        f"tail -c +{position + size + 1} FILE | head -c {MAX_BYTES}. Any next line is at offset={first + 1}.]"
    )
    return Page([Text(text)], first + 1)


def _as_text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n")
