"""Asks the user for what the policy does not allow by itself, and remembers lasting answers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pi_agent.config.paths import Paths
from pi_agent.config.settings import Mode
from pi_agent.core.errors import Refused
from pi_agent.core.events import Ask, Effect, Question
from pi_agent.core.text import spelled_out
from pi_agent.sandbox.denials import Grant, Hidden

if TYPE_CHECKING:
    from pi_agent.sandbox.kept_approvals import KeptApproval, KeptApprovals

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
        lasting: What the user may approve for good instead, if this is a command that has a prefix.
    """

    action: str
    detail: str
    syntax: str
    key: str
    allowed_by: Mode = "full"
    instead: str = ""
    lasting: KeptApproval | None = None


class Consent:
    """One session's questions and grants. `ask` is None when nobody is there to answer."""

    def __init__(self, ask: Ask | None, paths: Paths) -> None:
        self.ask = ask
        self.grants: set[Grant] = set()  # the credentials and sockets that the user has opened
        self._paths = paths
        self._declined: set[Grant] = set()
        self._allowed_keys: set[str] = set()  # of the approvals that hold for this session
        self._asking = asyncio.Lock()

    async def require(self, approval: Approval | None) -> None:
        """Return if the user agrees, or if there is nothing to agree to. Otherwise raise Refused."""
        if approval is None:
            return
        async with self._asking:
            if approval.key in self._allowed_keys or (approval.lasting and self._kept().cover(approval.lasting)):
                return
            if not self.ask:
                remedy = approval.instead or f"The user can allow it with --permissions {approval.allowed_by}."
                raise Refused(
                    f"Refused: the sandbox needs the user's approval for this, and nobody can be asked "
                    f"({approval.action}). {remedy}"
                )
            question = _question(approval)
            answer = await self.ask(question)
            if answer == ALWAYS:
                self._allowed_keys.add(approval.key)
            elif approval.lasting and answer == _for_good(approval.lasting):
                self._kept().add(approval.lasting)
            elif answer != ONCE:
                raise Refused(_refusal(approval, question.reason))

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
            if await self.ask(question) != ALWAYS:
                self._declined.update(wanted)
                return False
            self.grants.update(wanted)
            return True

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
        self._allowed_keys.clear()
        self.grants.clear()
        self._declined.clear()

    def _kept(self) -> KeptApprovals:
        from pi_agent.sandbox.kept_approvals import KeptApprovals

        return KeptApprovals(self._paths)


def _question(approval: Approval) -> Question:
    effects = dict(_EFFECTS)
    if approval.lasting:  # last, so that the other answers keep their numbers
        effects[_for_good(approval.lasting)] = "allow_always"
    # Invisible characters are spelled out. Dropping them would show the user something other than what runs.
    title = f"{spelled_out(approval.action)}?"
    detail = spelled_out(approval.detail)
    return Question(title, list(effects), detail, approval.syntax, "permission", effects, takes_reason=True)


def _for_good(lasting: KeptApproval) -> str:
    """The answer that keeps an approval."""
    if lasting.unsandboxed:
        return f"Always allow `{lasting.prefix} …` outside the sandbox, in this project"
    return f"Always allow `{lasting.prefix} …` in this project"


def _refusal(approval: Approval, reason: str) -> str:
    """What the model is told when the user says no."""
    if reason.strip():
        return f"The user refused ({approval.action}), and said: {reason.strip()}"
    return f"The user refused ({approval.action}). Do not look for another way to do the same."
