"""Reads a skill's files, without running them, and says whether they call for a reload."""

import os

from pi_agent.core.errors import AgentError, explain
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.skills.advice import MARKS_A_TOOL
from pi_agent.extensions.skills.documents import SkillDocument
from pi_agent.extensions.skills.skill import Skill
from pi_agent.extensions.skills.vetting import Vetting
from pi_agent.sandbox.policy import Policy


def read_skill(found: Found, old: Skill, policy: Policy, vetting: Vetting) -> Skill:
    """Read a skill as it is on disk. Code starts out as untrusted. A file that cannot be read becomes its `problem`."""
    skill = Skill(found)
    try:
        if found.files:
            if found.path.is_symlink():
                policy.readable(str(found.path))
            bundle = Bundle.of_skill(found)
            seen_before = os.path.exists(f"{policy.paths.snapshots}/{bundle.digest}")  # cheaper than parsing
            if seen_before or bundle.imports_pi_agent():
                skill.bundle = bundle
                skill.status = "untrusted"
            elif old.proxy or vetting.last_good(found) or MARKS_A_TOOL.search(bundle.text(bundle.entry)):
                raise AgentError("It does not import pi_agent. Add `from pi_agent import tool`.")
        if found.document:
            policy.readable(str(found.document))
            skill.document = SkillDocument.read(found.document)
            if not skill.bundle:
                skill.status = "live"
    except (AgentError, OSError) as error:
        skill.problem = explain(error)
        if not skill.bundle:
            skill.status = "failed"
    return skill


def needs_no_reload(old: Skill, new: Skill, *, by_itself: bool) -> bool:
    """Whether the running version can stay: its files were only touched, or it changed its data `by_itself`."""
    same_place = (old.found.path, old.found.root) == (new.found.path, new.found.root)
    if not (same_place and old.bundle and new.bundle) or old.status == "failed":
        return False
    if by_itself:
        return new.bundle.code == old.bundle.code
    return new.bundle == old.bundle
