"""Tells the model which SKILL.md files and roles exist: in the prompt as far as they fit, and otherwise by search."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from pi_agent.core.messages import Json
from pi_agent.core.text import one_line

MAX_BYTES = 8_000  # of the list of skills, with its heading
_FIRST_BYTES = 6_500  # the rest is kept for skills that are added during the session
_MAX_ROLE_BYTES = 1_500
_MAX_RESULTS = 8
HEADING = "SKILL.md files"
ROLES = "the roles for subagent"
_PREFIX = "the SKILL.md of "
_ADVICE = (
    "# Skills to read\nWhen a task matches one of these, read its file first. Paths in it are relative to its folder."
)
_MORE = " More exist than are listed: before a task, look for one with search_skills."


class Listed(Struct, frozen=True):
    """A skill, which has a `path`, or a role."""

    name: str
    description: str
    path: Path | None = None

    @property
    def line(self) -> str:
        return f"- {self.name} ({self.path or 'a role for subagent'}): {self.description}"


class SkillList:
    """The prompt's list of skills, which are given in order of precedence.

    Each skill is a section of its own, so a change sends only that skill.
    """

    def __init__(self, skills: Sequence[Listed]) -> None:
        self._skills = {_PREFIX + skill.name: skill for skill in skills}
        self.is_long = _size([_ADVICE, *(skill.line for skill in skills)]) > _FIRST_BYTES

    def sections(self, sent: dict[str, str], state: Json) -> dict[str, str]:
        """The sections as they are now. Those in `sent` that no longer apply are empty.

        If not all fit, it keeps those that were sent, then adds those that have changed since, then goes by precedence.
        """
        gone = {source: "" for source in sent if source.startswith(_PREFIX) or source == HEADING}
        if not self._skills:
            return gone
        if not self.is_long:
            return gone | {HEADING: _ADVICE} | {source: self._skills[source].line for source in sorted(self._skills)}
        chosen = {HEADING: _ADVICE + _MORE}
        self._fill(chosen, [source for source in self._skills if source in sent], MAX_BYTES)
        changed_at = {source: _changed_at(skill) for source, skill in self._skills.items()}
        if HEADING in sent:
            since = state.get("newest", 0)
            newest_first = sorted(changed_at, key=lambda source: -changed_at[source])
            self._fill(chosen, [source for source in newest_first if changed_at[source] > since], MAX_BYTES)
        self._fill(chosen, self._skills, _FIRST_BYTES)
        state["newest"] = max(changed_at.values())
        return gone | chosen

    def _fill(self, chosen: dict[str, str], sources: Iterable[str], limit: int) -> None:
        """Add to `chosen` each of these sections that fits, within `limit` bytes in all."""
        room = limit - _size(chosen.values())
        for source in sources:
            line = self._skills[source].line
            if source not in chosen and _size([line]) <= room:
                chosen[source] = line
                room -= _size([line])


def roles_fit(roles: Sequence[Listed]) -> bool:
    return _size(role.line for role in roles) <= _MAX_ROLE_BYTES


def roles_section(roles: Sequence[Listed]) -> str:
    if roles_fit(roles):
        return "\n".join(["# Roles for subagent", *(f"- {role.name}: {role.description}" for role in roles)])
    return "# Roles for subagent\nFind one with search_skills."


def search(items: Sequence[Listed], query: str) -> str:
    """The best matches, a line each. A rare word counts for more, and so does one in the name."""
    scores = dict.fromkeys(items, 0.0)
    for word in set(re.findall(r"[^\W_]+", query.lower())):
        stem = word.removesuffix("s") if len(word) > 3 else word
        start_of_word = re.compile(rf"(?<![a-z0-9]){re.escape(stem)}", re.IGNORECASE)
        hits = {item: _weight(item, start_of_word) for item in items}
        matches = sum(map(bool, hits.values()))
        for item, hit in hits.items():
            scores[item] += hit / (1 + matches) ** 0.5
    best = sorted((item for item in items if scores[item]), key=lambda item: -scores[item])[:_MAX_RESULTS]
    return "\n".join(item.line for item in best) or f"Nothing matches {one_line(query)!r}. Try other words."


def _weight(item: Listed, word: re.Pattern[str]) -> int:
    weight = 0
    if word.search(item.name):
        weight += 3
    if word.search(item.description):
        weight += 1
    return weight


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode(errors="replace")) + 2 for text in texts)  # a blank line parts sections


def _changed_at(skill: Listed) -> float:
    try:
        return skill.path.stat().st_ctime if skill.path else 0
    except OSError:
        return 0
