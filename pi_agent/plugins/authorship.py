"""Tells the code that the agent wrote from code that merely arrived while one of its calls ran."""

import re
from pathlib import Path

from pi_agent.core.messages import ToolCall
from pi_agent.plugins.bundle import Bundle
from pi_agent.plugins.discovery import Found
from pi_agent.sandbox.permissions import Permissions

_WORD = re.compile(r"[^\W\d_]+|\d+")
_REMEMBERED_CALLS = 100
_IS_IN_GIT = 'git cat-file -e "$(git hash-object -- "$1")"'


class Authorship:
    """A file is the agent's own if all its words come from the agent's calls or from the skill's approved version.

    That holds for `write`, a heredoc, `sed` and a formatter, and fails for a clone, a download or an archive,
    with no command parsed. A checkout might use only known words, so content that git has does not count.
    """

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions
        self._written: list[str] = []

    def note(self, call: ToolCall) -> None:
        self._written.append("\n".join(_strings(call.arguments)))
        del self._written[:-_REMEMBERED_CALLS]

    async def wrote(self, found: Found, bundle: Bundle, name: str, approved: Bundle) -> bool:
        """Whether the call that was noted last is the source of this file, which it has changed."""
        text, last = bundle.text(name), self._written[-1].replace("\r\n", "\n")
        if text.strip() in last:
            return True
        known = "\n".join([*self._written, *map(approved.text, approved.files)])
        if not all(word in known for word in set(_WORD.findall(text))):
            return False
        file = Path(found.files[name])
        code, _ = await self._permissions.run(["sh", "-c", _IS_IN_GIT, "sh", file.name], cwd=file.parent, timeout=10)
        return bool(code)


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [str(value)]
