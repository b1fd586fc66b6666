"""The tools `read`, `write` and `edit`. Their docstrings are what the model is told."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pi_agent.api.decorators import tool
from pi_agent.api.tools import Call, Output
from pi_agent.builtin.files.editing import replace_once, short_diff
from pi_agent.builtin.files.encoding import decode, encode, in_the_form_of, require_one_encoding
from pi_agent.builtin.files.lines import ChangedLines
from pi_agent.builtin.files.reading import MAX_EDITABLE, MissingFile, content_of, read_file, require_text
from pi_agent.builtin.files.reports import changed_since_read, replaced_unread
from pi_agent.builtin.files.saving import alone_in, save
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.config.secrets import Secrets
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Text
from pi_agent.core.text import MAX_BYTES, clip_middle, well_formed
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.policy import Policy

Replacing = Callable[[Path], AbstractAsyncContextManager[None]]  # surrounds each write, so that it can be undone


@dataclass
class Edit:  # a docstring here would be sent to the model, in the schema
    old_text: str
    new_text: str


class FileTools:
    """Each change is checked for blanked secrets, judged by the permissions, and saved so that it can be undone."""

    def __init__(
        self, policy: Policy, consent: Consent, secrets: Secrets, seen: SeenFiles, replacing: Replacing
    ) -> None:
        self._policy = policy
        self._consent = consent
        self._secrets = secrets
        self._seen = seen
        self._replacing = replacing
        self._paths = policy.paths
        self._changing = asyncio.Lock()  # sub-agents may edit one file at once

    @tool(read_only=True)
    async def read(self, call: Call, path: str, offset: int = 1, limit: int | None = None) -> Output:
        """Read text, an image, a PDF or a notebook. Shows up to 2000 lines or 50 kB, or `limit`, from `offset`."""
        if offset < 0 or (limit is not None and limit < 1):
            raise AgentError("offset is a line number, from 1, and limit is a number of lines, at least 1.")
        offset = max(offset, 1)
        with _explained(path, self._paths.cwd):
            target = await self._consent.locate(self._policy.readable, path)
            data = None
            if target.is_file() and target.stat().st_size <= MAX_EDITABLE:
                data = content_of(target)  # taken first, so that a save during the read counts as unseen
            page = await read_file(target, offset, limit)
        if data is not None:
            self._seen.note_read(call.session_id, target, data, offset, page.next_offset)
        return Output(page.content)

    @tool
    async def write(self, call: Call, path: str, content: str) -> Output:
        """Create or replace a whole file, and any missing folders."""
        if path.endswith("/"):
            raise AgentError(f"{path} names a folder. Give the path of a file.")
        content = well_formed(content)
        async with self._changing:
            with _explained(path, self._paths.cwd):
                target = self._policy.readable(path)
                name = self._paths.short(target)
                before = _content(target)
                old = before or b""
                data = in_the_form_of(old, content.encode())
                remark = ""
                if before is not None:
                    remark = self._judge_replacing(call.session_id, target, old, data)
                if len(old) <= MAX_EDITABLE:
                    require_one_encoding(old, content, name)
                diff = await asyncio.to_thread(short_diff, decode(old), decode(data), name)
                await self._change(target, before, data, diff)
                self._seen.note_write(call.session_id, target, data)
        return _result(f"Wrote {len(data):,} bytes to {name}. {remark}".strip(), diff)

    @tool
    async def edit(self, call: Call, path: str, edits: list[Edit]) -> Output:
        """Replace text in a file. Each old_text must match exactly once. Edits apply in order, and all or none do."""
        if not edits:
            raise AgentError('edits is empty. Pass [{"old_text": ..., "new_text": ...}].')
        async with self._changing:
            with _explained(path, self._paths.cwd):
                target = self._policy.readable(path)
                name = self._paths.short(target)
                before = content_of(target)
                require_text(before, target)
                if len(before) > MAX_EDITABLE:
                    raise AgentError(f"{name} is over edit's limit of {MAX_EDITABLE // 1_000_000} MB. Use bash.")
                text, diff, lines = await asyncio.to_thread(_apply, decode(before), edits, name, self._secrets)
                require_one_encoding(before, "".join(map(_added_by, edits)), name)
                after = encode(text)
                await self._change(target, before, after, diff)
                self._seen.note_edit(call.session_id, target, before, after)
        return _result(f"Made {len(edits)} {'edit' if len(edits) == 1 else 'edits'} in {name}, at {lines}.", diff)

    def _judge_replacing(self, session: str, path: Path, old: bytes, new: bytes) -> str:
        """Refuse to undo a change that the model has not seen. Returns what it must know of the old content."""
        if old == new:
            return ""
        seen = self._seen.get(session, path)
        if seen and not seen.knows(old):
            raise AgentError(well_formed(changed_since_read(self._paths.short(path), seen, old, new)))
        if not old or (seen and seen.whole):
            return ""
        return replaced_unread(old, new, partly_read=seen is not None)

    async def _change(self, path: Path, before: bytes | None, after: bytes, diff: str) -> None:
        """Save `after` if that is allowed, and if the file still holds `before`."""
        self._secrets.check_write(path, before, after)
        await self._consent.require(self._policy.for_write(path, diff))
        # An answer can take minutes, in which an editor may save the file or a job may put a link in its place.
        changed = AgentError(f"{path} changed in the meantime, so nothing was written. Read it again.")
        if _is_linked(path):  # before any folder is made through the link
            raise changed
        async with self._replacing(path), alone_in(path.parent):
            if _is_linked(path) or _content(path) != before:
                raise changed
            save(path, after)


def _is_linked(path: Path) -> bool:
    return os.path.realpath(path) != str(path)


def _added_by(edit: Edit) -> str:
    """The characters of the new text that the old text lacks."""
    return "".join(sorted(set(well_formed(edit.new_text)) - set(edit.old_text)))


def _apply(text: str, edits: list[Edit], name: str, secrets: Secrets) -> tuple[str, str, str]:
    """The new text, its diff, and which of its lines have changed."""
    original = text
    lines = ChangedLines()
    diffs: list[str] = []
    for number, edit in enumerate(edits, 1):
        try:
            old, new = secrets.fill_in(text, well_formed(edit.old_text), well_formed(edit.new_text))
            changed = replace_once(text, old, new)
        except AgentError as error:
            problem = str(error)
            if edit.old_text in original and edit.old_text not in text:
                problem = "an earlier edit of this call has changed its old_text. Make one edit of the two."
            raise AgentError(f"{name} is unchanged. Edit {number} of {len(edits)}: {problem}") from None
        diff = short_diff(text, changed, name)
        if diff and diffs:
            diffs.append(diff[diff.index("\n@@ ") :])  # only the first has the header
        elif diff:
            diffs.append(diff)
        if changed != text:
            lines.add(text, changed)
        text = changed
    if text == original:
        raise AgentError(f"{name} is unchanged: these edits leave its text as it is.")
    return text, "".join(diffs), lines.describe()


def _content(path: Path) -> bytes | None:
    return content_of(path) if os.path.lexists(path) else None


def _result(message: str, diff: str) -> Output:
    return Output([Text(well_formed(message))], diff=clip_middle(diff, MAX_BYTES))


@contextmanager
def _explained(path: str, cwd: Path) -> Iterator[None]:
    """Word a failure for the model, which gave this path."""
    try:
        yield
    except MissingFile:
        meant = _ending_that_exists(path, cwd)
        if not meant:
            raise
        # A small model copies whichever path it is shown, so the wrong one is not repeated.
        instead = json.dumps({"path": meant}, ensure_ascii=False)
        raise AgentError(f"There is no file at that path. Call again with {instead}, if you meant that one.") from None
    except OSError as error:
        raise AgentError(f"{path}: {error.strerror}.") from None


def _ending_that_exists(path: str, cwd: Path) -> str:
    """The longest end of a path that names a file in the working directory. Models make up the folders before it."""
    parts = Path(path).parts
    endings = (os.path.join(*parts[start:]) for start in range(1, len(parts)))
    return next((ending for ending in endings if os.path.isfile(cwd / ending)), "")
