"""Asks the user for what the policy does not allow by itself, and remembers lasting answers."""

import asyncio
from dataclasses import dataclass

from pi_agent.config.settings import Mode
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Effect, Question
from pi_agent.core.text import spelled_out

ONCE = "Allow once"
ALWAYS = "Allow for this session"
REFUSE = "Refuse"
_EFFECTS: dict[str, Effect] = {ONCE: "allow_once", ALWAYS: "allow_always", REFUSE: "reject_once"}


@dataclass(frozen=True)
class Approval:
    """Something that the user must agree to.

    Attributes:
        action: What would happen, as the start of a question.
        detail: All that the user must see to judge it, in the given `syntax`.
        key: What an answer for the whole session covers.
        allowed_by: The narrowest mode in which nobody would be asked.
    """

    action: str
    detail: str
    syntax: str
    key: str
    allowed_by: Mode = "full"


class Consent:
    """One session's questions and grants. `ask` is None when nobody is there to answer."""

    def __init__(self, ask: Ask | None) -> None:
        self.ask = ask
        self._granted: set[str] = set()
        self._asking = asyncio.Lock()

    async def require(self, approval: Approval | None) -> None:
        """Return if the user agrees, or if there is nothing to agree to. Otherwise raise AgentError."""
        if approval is None:
            return
        async with self._asking:
            if approval.key in self._granted:
                return
            if not self.ask:
                raise AgentError(
                    f"Refused: the sandbox needs the user's approval for this, and nobody can be asked "
                    f"({approval.action}). The user can allow it with --permissions {approval.allowed_by}."
                )
            answer = await self.ask(_question(approval))
            if answer not in (ONCE, ALWAYS):
                raise AgentError(f"The user refused ({approval.action}). Do not look for another way to do the same.")
            if answer == ALWAYS:
                self._granted.add(approval.key)

    def forget(self) -> None:
        """Withdraw every grant, because the session that they were given for has ended."""
        self._granted.clear()


def _question(approval: Approval) -> Question:
    # Invisible characters are spelled out. Dropping them would show the user something other than what runs.
    title = spelled_out(approval.action)
    detail = spelled_out(approval.detail)
    return Question(f"{title}?", list(_EFFECTS), detail, approval.syntax, kind="permission", effects=_EFFECTS)
