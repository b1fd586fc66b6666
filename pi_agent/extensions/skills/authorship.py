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
    """Remembers the agent's recent calls, and judges files by them.

    A file is the agent's own if a call spelled out all of it, or every token that changed. No command is parsed. The
    rule holds for `write`, `edit`, a heredoc, `sed` and a formatter, and fails for a download or an archive. A git
    checkout might happen to change only such tokens, so content that git already has does not count.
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
        changed = set((after - before) + (before - after))
        arguments = self._written[-1]
        unescaped = re.sub(r"\\[bnt]", " ", arguments)  # in a `sed` script, \bname spells out "name"
        if not changed <= set(_TOKEN.findall(arguments + unescaped)):
            return False
        code, _ = await self._launcher.run(["sh", "-c", _IS_IN_GIT, "sh", file.name], cwd=file.parent, timeout=10)
        return bool(code)


def _edited(text: str, call: ToolCall) -> str:
    """The text with the call's edits made, if it is a call of `edit`."""
    edits = call.arguments.get("edits")
    if call.name != "edit" or not isinstance(edits, list):
        return text
    for edit in edits:
        if isinstance(edit, dict):
            text = text.replace(str(edit.get("old_text")), str(edit.get("new_text")), 1)
    return text


def _strings(value: object) -> list[str]:
    """Every value in some JSON data, as text."""
    if isinstance(value, dict):
        return _strings(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [str(value)]
