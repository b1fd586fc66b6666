"""Reads and writes whole files."""

import os
from io import BytesIO, TextIOWrapper
from pathlib import Path

from pi_agent.core.errors import AgentError


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path)


def decode_text(data: bytes, path: Path) -> str:
    """The text of a file that a person typed: UTF-8, with or without a BOM, with any line ends."""
    try:
        return TextIOWrapper(BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise AgentError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a reader, or a crash, finds either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
