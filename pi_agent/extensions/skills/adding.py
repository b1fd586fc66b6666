"""Puts a skill into `skills/` at the user's word: a new one, a bundled one, or their own copy of a pack's."""

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, suggest
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.skills import scaffold
from pi_agent.extensions.skills.shipped import shipped
from pi_agent.extensions.trust import Trust


def add_skill(paths: Paths, name: str, *, user: bool = False) -> str:
    """Copy a bundled skill or a pack's into the project, or with `user` into the home. Returns the report."""
    from pi_agent.extensions.packs.own_copies import add_own_copy, pack_skills

    if name in shipped():
        return f"Added {create_skill(paths, name, scaffold.bundled_skill(name), user=user)}."
    offered = pack_skills(paths)
    if name not in offered:
        advice = suggest(name, [*shipped(), *offered])
        raise AgentError(f"No bundled skill is named {name!r}, and no pack has one. {advice}")
    return add_own_copy(offered[name], user=user)


def create_skill(paths: Paths, name: str, files: dict[str, bytes], *, user: bool) -> str:
    """Write a skill's files, approved. Returns its folder, as the user would write it."""
    bundle = Bundle(f"project:{name}", files)
    folder = (paths.home if user else paths.project) / "skills" / name
    scaffold.create(folder, bundle)
    if not user:
        Trust(paths).approve(bundle)
    return paths.short(folder)
