"""Asks the owner to approve a skill that the agent wrote while nobody was watching."""

from pi_agent.core.events import SkillChanged
from pi_agent.engine.live_session import LiveSession
from pi_agent.extensions.review import ALWAYS_TRUST, APPROVE


async def ask_owner_about(live: LiveSession, changes: list[SkillChanged]) -> list[SkillChanged]:
    """Ask about the skills that a call has left untrusted. Returns the changes as they stand after the answer.

    The question is this session's, and not the loader's, so that the other sessions go on while it is open.
    """
    checkout = live.checkout
    names = {change.name for change in changes if change.status == "untrusted"}
    untrusted = [skill for skill in checkout.skills.all if skill.status == "untrusted" and skill.found.name in names]
    bundles = [skill.bundle for skill in untrusted if skill.bundle]
    if not (bundles and live.consent.ask):
        return changes
    trust = checkout.project.trust
    question = trust.review(bundles)
    question.options.remove(ALWAYS_TRUST)
    if await live.consent.ask(question) != APPROVE:
        return changes
    trust.answer(bundles, APPROVE)
    await checkout.load_skills(retry=True, seen_by=live.registry)
    now = [skill.change() for skill in checkout.skills.all if skill.found.name in names]
    return [change for change in changes if change.name not in names] + now


def was_approved_in_a_shell(live: LiveSession) -> bool:
    """Whether `pi-agent trust` has approved a skill that is not loaded yet."""
    waiting = [skill.bundle for skill in live.checkout.skills.all if skill.status == "untrusted" and skill.bundle]
    if not waiting:
        return False
    trust = live.checkout.project.trust
    trust.reload()
    return any(map(trust.covers, waiting))
