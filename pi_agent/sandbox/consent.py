"""Asks the user for what the policy does not allow by itself, and remembers lasting answers."""

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec import Struct

from pi_agent.config.settings import Mode
from pi_agent.core.errors import Refused
from pi_agent.core.events import Ask, Effect, Question
from pi_agent.core.text import spelled_out
from pi_agent.sandbox.denials import Grant, Hidden

ONCE = "Allow once"
ALWAYS = "Allow for this session"
REFUSE = "Refuse"
_EFFECTS: dict[str, Effect] = {ONCE: "allow_once", ALWAYS: "allow_always", REFUSE: "reject_once"}


class Approval(Struct, frozen=True):
    """Something that the user must agree to.

    Attributes:
        action: What would happen, as the start of a question.
        detail: All that the user must see to judge it, in the given `syntax`.
        key: What an answer for the whole session covers.
        allowed_by: The narrowest mode in which nobody would be asked.
        instead: A better way than a wider mode, for when nobody can be asked.
    """

    action: str
    detail: str
    syntax: str
    key: str
    allowed_by: Mode = "full"
    instead: str = ""


class Consent:
    """One session's questions and grants. `ask` is None when nobody is there to answer."""

    def __init__(self, ask: Ask | None) -> None:
        self.ask = ask
        self.grants: set[Grant] = set()  # the credentials and sockets that the user has opened
        self._declined: set[Grant] = set()
        self._granted: set[str] = set()
        self._asking = asyncio.Lock()

    async def require(self, approval: Approval | None) -> None:
        """Return if the user agrees, or if there is nothing to agree to. Otherwise raise Refused."""
        if approval is None:
            return
        async with self._asking:
            if approval.key in self._granted:
                return
            if not self.ask:
                remedy = approval.instead or f"The user can allow it with --permissions {approval.allowed_by}."
                raise Refused(
                    f"Refused: the sandbox needs the user's approval for this, and nobody can be asked "
                    f"({approval.action}). {remedy}"
                )
            answer = await self.ask(_question(approval))
            if answer not in (ONCE, ALWAYS):
                raise Refused(f"The user refused ({approval.action}). Do not look for another way to do the same.")
            if answer == ALWAYS:
                self._granted.add(approval.key)

    async def offer(self, grants: Collection[Grant], detail: str = "") -> bool:
        """Ask whether to open what a call was denied. Returns whether it is open now. A refusal is not asked again."""
        async with self._asking:
            wanted = [grant for grant in grants if grant not in self.grants]
            if not wanted:
                return True
            if not self.ask or self._declined.issuperset(wanted):
                return False
            title = spelled_out(f"Let tools {' and '.join(map(str, wanted))}?")
            effects = {label: _EFFECTS[label] for label in (REFUSE, ALWAYS)}  # a stray Enter must not open anything
            question = Question(title, list(effects), spelled_out(detail), "bash", kind="permission", effects=effects)
            allowed = await self.ask(question) == ALWAYS
            (self.grants if allowed else self._declined).update(wanted)
            return allowed

    async def locate(self, readable: Callable[[str, Collection[Grant]], Path], path: str) -> Path:
        """Resolve a path with `Policy.readable`. If it is a hidden credential, the user can open it on the spot."""
        try:
            return readable(path, self.grants)
        except Hidden as denial:
            if not await self.offer([denial.grant]):
                raise
        return readable(path, self.grants)

    def forget(self) -> None:
        """Withdraw every grant, because the session that they were given for has ended."""
        self._granted.clear()
        self.grants.clear()
        self._declined.clear()


def _question(approval: Approval) -> Question:
    # Invisible characters are spelled out. Dropping them would show the user something other than what runs.
    title = spelled_out(approval.action)
    detail = spelled_out(approval.detail)
    return Question(f"{title}?", list(_EFFECTS), detail, approval.syntax, kind="permission", effects=_EFFECTS)
