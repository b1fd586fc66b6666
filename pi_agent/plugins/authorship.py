"""Tells the code that the agent wrote from code that merely arrived while one of its calls ran."""

import re
from dataclasses import dataclass
from pathlib import Path

from pi_agent.core.messages import ToolCall
from pi_agent.plugins.bundle import Bundle
from pi_agent.plugins.discovery import Found
from pi_agent.sandbox.permissions import Permissions

_WORD = re.compile(r"[^\W\d_]+|\d+")
_REMEMBERED_CALLS = 100
_IS_IN_GIT = 'git cat-file -e "$(git hash-object -- "$1")"'


@dataclass(frozen=True)
class Change:
    """A call that may have changed files, and the plugin whose tool it was."""

    call: ToolCall
    owner: str


class Authorship:
    """A file is the agent's own if all its words come from the agent's calls or from the skill's approved version.

    That holds for `write`, a heredoc, `sed` and a formatter, and fails for a clone, a download or an archive,
    with no command parsed. A checkout might use only known words, so content that git has does not count.
    """

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions
        self._written: list[str] = []

    def note(self, change: Change) -> None:
        self._written.append("\n".join(_strings(change.call.arguments)).replace("\r\n", "\n"))
        del self._written[:-_REMEMBERED_CALLS]

    async def wrote(self, change: Change, found: Found, name: str, text: str, approved: Bundle) -> bool:
        """Whether the call, which was noted last, is the source of the new `text` of the skill's file `name`."""
        if text.strip() in self._written[-1] or text == _edited(approved.text(name), change.call):
            return True
        if change.owner == found.key and not name.endswith(".py"):
            return True  # data that a running skill keeps beside itself
        known = "\n".join([*self._written, *map(approved.text, approved.files)])
        if not all(word in known for word in set(_WORD.findall(text))):
            return False
        file = Path(found.files[name])
        code, _ = await self._permissions.run(["sh", "-c", _IS_IN_GIT, "sh", file.name], cwd=file.parent, timeout=10)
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
