"""The tools `read`, `write` and `edit`. Their docstrings are what the model is told."""

import asyncio
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pi_agent.api.decorators import tool
from pi_agent.api.tools import Output
from pi_agent.builtin.files.editing import replace_once, short_diff
from pi_agent.builtin.files.reading import open_regular, read_file, require_text
from pi_agent.builtin.files.saving import save
from pi_agent.config.keys import REDACTED, Keys
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Text
from pi_agent.core.text import MAX_BYTES, clip_middle, well_formed
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.policy import Policy

MAX_EDITABLE = 10_000_000
_REDACTED = REDACTED.encode()


@dataclass
class Edit:
    old_text: str
    new_text: str


class FileTools:
    def __init__(self, policy: Policy, consent: Consent, keys: Keys) -> None:
        self._policy = policy
        self._consent = consent
        self._keys = keys
        self._paths = policy.paths
        self._changing = asyncio.Lock()  # sub-agents may edit one file at once

    @tool(read_only=True)
    async def read(self, path: str, offset: int = 1, limit: int | None = None) -> Output:
        """Read a text file or an image. Shows up to 2000 lines or 50 kB, or `limit` lines, from line `offset`."""
        if offset < 0 or (limit is not None and limit < 1):
            raise AgentError("offset is a line number, from 1, and limit is a number of lines, at least 1.")
        with _explained(path):
            return Output(await read_file(self._policy.readable(path), max(offset, 1), limit))

    @tool
    async def write(self, path: str, content: str) -> Output:
        """Create or replace a whole file, and any missing folders."""
        if path.endswith("/"):
            raise AgentError(f"{path} names a folder. Give the path of a file.")
        async with self._changing:
            with _explained(path):
                target, content = self._policy.readable(path), well_formed(content)
                name, before = self._paths.short(target), _content(target)
                diff = await asyncio.to_thread(short_diff, _decode(before or b""), content, name)
                await self._change(target, before, data := content.encode(), diff)
        old = before or b""
        losses = {
            " Its CRLF line ends are now LF.": b"\r\n" in old and "\n" in content and "\r\n" not in content,
            " Its BOM is gone.": old.startswith(BOM_UTF8) and not data.startswith(BOM_UTF8),
            " Bytes that were not UTF-8 are now U+FFFD.": "\ufffd" in content
            and "\ufffd".encode() not in old
            and bool(old),
        }
        return _result(f"Wrote {len(data):,} bytes to {name}." + "".join(filter(losses.get, losses)), diff)

    @tool
    async def edit(self, path: str, edits: list[Edit]) -> Output:
        """Replace text in a file. Each old_text must match exactly once. Edits apply in order, and all or none do."""
        if not edits:
            raise AgentError('edits is empty. Pass [{"old_text": ..., "new_text": ...}].')
        async with self._changing:
            with _explained(path):
                target = self._policy.readable(path)
                name, before = self._paths.short(target), _start_of(target)
                require_text(before, target)
                if len(before) > MAX_EDITABLE:
                    raise AgentError(f"{name} is over edit's limit of {MAX_EDITABLE // 1_000_000} MB. Use bash.")
                text, diff = await asyncio.to_thread(_apply, _decode(before), edits, name)
                await self._change(target, before, text.encode(errors="surrogateescape"), diff)
        return _result(f"Made {len(edits)} {'edit' if len(edits) == 1 else 'edits'} in {name}.", diff)

    async def _change(self, path: Path, before: bytes | None, after: bytes, diff: str) -> None:
        old_text = _decode(before or b"")
        if after.count(_REDACTED) > (before or b"").count(_REDACTED) and self._keys.redact(old_text) != old_text:
            raise AgentError(
                f"Nothing was written: {REDACTED} would replace a key in {path}. Use edit around that line."
            )
        await self._consent.require(self._policy.for_write(path, diff))
        # An answer can take minutes, in which an editor may save the file or a job may put a link in its place.
        if os.path.realpath(path) != str(path) or _content(path) != before:
            raise AgentError(f"{path} changed in the meantime, so nothing was written. Read it again.")
        save(path, after)


def _apply(text: str, edits: list[Edit], name: str) -> tuple[str, str]:
    original = text
    diffs: list[str] = []
    for number, edit in enumerate(edits, 1):
        try:
            changed = replace_once(text, well_formed(edit.old_text), well_formed(edit.new_text))
        except AgentError as error:
            raise AgentError(f"{name} is unchanged. Edit {number} of {len(edits)}: {error}") from None
        if diff := short_diff(text, changed, name):
            diffs.append(diff[diff.index("\n@@ ") :] if diffs else diff)
        text = changed
    if text == original:
        raise AgentError(f"{name} is unchanged: these edits leave its text as it is.")
    return text, "".join(diffs)


def _start_of(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_EDITABLE) + 1)


def _content(path: Path) -> bytes | None:
    return _start_of(path) if os.path.lexists(path) else None


def _decode(data: bytes) -> str:
    """Bytes that are not UTF-8 come back unchanged when the text is encoded in the same way."""
    return data.decode(errors="surrogateescape")


def _result(message: str, diff: str) -> Output:
    return Output([Text(well_formed(message))], diff=clip_middle(diff, MAX_BYTES))


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentError(f"{path}: {error.strerror}.") from None
