"""Tells the code that the agent wrote from code that merely arrived while one of its calls ran."""

import re
from collections import Counter
from pathlib import Path

from pi_agent.core.messages import ToolCall
from pi_agent.sandbox.launcher import Launcher

_TOKEN = re.compile(r"[^\W\d_]+|\d+|[-+*/%<>=!&|^~]")  # not the spaces, quotes and brackets that a formatter moves
_REMEMBERED_CALLS = 100
_IS_IN_GIT = 'git cat-file -e "$(git hash-object -- "$1")"'


class Authorship:
    """A file is the agent's own if its calls spelled it out, or spelled out every token that differs.

    That holds for `write`, `edit`, a heredoc, `sed` and a formatter, and fails for a download or an archive, with no
    command parsed. A checkout might differ only by such tokens, so content that git has does not count.
    """

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._written: list[str] = []

    def note(self, call: ToolCall) -> None:
        self._written.append("\n".join(_strings(call.arguments)).replace("\r\n", "\n"))
        del self._written[:-_REMEMBERED_CALLS]

    async def wrote(self, call: ToolCall, file: Path, text: str, approved: str) -> bool:
        """Whether the agent is the source of the `text` that a file has after this call."""
        if any(text.strip() in written for written in self._written) or text == _edited(approved, call):
            return True
        before = Counter(_TOKEN.findall(approved))
        after = Counter(_TOKEN.findall(text))
        said = self._written[-1]
        if not set((after - before) + (before - after)) <= set(_TOKEN.findall(said + re.sub(r"\\[bnt]", " ", said))):
            return False
        code, _ = await self._launcher.run(["sh", "-c", _IS_IN_GIT, "sh", file.name], cwd=file.parent, timeout=10)
        return bool(code)


def _edited(text: str, call: ToolCall) -> str:
    edits = call.arguments.get("edits") if call.name == "edit" else None
    for edit in edits if isinstance(edits, list) else ():
        if isinstance(edit, dict):
            text = text.replace(str(edit.get("old_text")), str(edit.get("new_text")), 1)
    return text


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [str(value)]
