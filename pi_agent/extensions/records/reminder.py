"""The plugin that shows the model a skill's recent failures when it opens that skill's files."""

import os
import re
from pathlib import Path
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl
from pi_agent.core.errors import AgentError
from pi_agent.extensions.records.entries import Failure, Use
from pi_agent.extensions.skills.loader import Skills
from pi_agent.extensions.skills.skill import Skill

_SHOWN = 3
_SHOWS_A_FILE = re.compile(r"\b(?:cat|head|tail|nl|bat|sed -n) ([^|;&<>\n]{1,500})")


class FailureReminder:
    """Adds the failures to the result that shows the file. It also counts reading a SKILL.md as a use of its skill."""

    def __init__(self, skills: Skills) -> None:
        self._skills = skills
        self._shown: set[tuple[str, float]] = set()  # each session, with the time of a failure that it was shown

    @hookimpl
    async def after_tool_call(
        self, name: str, arguments: dict[str, Any], result: str, is_error: bool, nested: bool, context: Context
    ) -> str | None:
        if is_error or nested:  # a skill that reads a file must get just the file
            return None
        reports = []
        for path in self._opened(name, arguments):
            skill = self._skills.owner_of(path)
            if not skill:
                continue
            if path.name == "SKILL.md":
                self._skills.note_read(skill)
            report = await self._report(skill, context.session_id)
            if report:
                reports.append(report)
        return "\n\n".join([result, *reports]) if reports else None

    def _opened(self, name: str, arguments: dict[str, Any]) -> list[Path]:
        """The files under a `skills/` folder that a call has shown, through `read` or a command such as `cat`."""
        words = []
        if name == "read":
            words = [str(arguments.get("path"))]
        elif name == "bash":
            words = " ".join(_SHOWS_A_FILE.findall(str(arguments.get("command")))).split()[:20]
        cwd = self._skills.recorder.paths.cwd
        typed = [os.path.join(cwd, os.path.expanduser(word.strip("'\""))) for word in words if "\0" not in word]
        return [Path(os.path.normpath(path)) for path in typed if "skills/" in path]

    async def _report(self, skill: Skill, session: str) -> str:
        """The failures of the version that runs, or nothing if this session has been shown them."""
        if not skill.proxy:
            return ""
        try:
            use, failures = await self._skills.health(skill)
        except (AgentError, OSError):
            return ""
        if not failures or (session, failures[0].time) in self._shown:
            return ""
        self._shown.add((session, failures[0].time))
        return _describe(skill.found.name, use, failures[:_SHOWN])


def _describe(name: str, use: Use, failures: list[Failure]) -> str:
    heading = (
        f"[Not part of the file: this version of the skill {name} has failed {use.errors:,} of {use.calls:,} calls. "
        "If you mend it, make a test of a failure. The latest:]"
    )
    return "\n\n".join([heading, *map(str, failures)])
