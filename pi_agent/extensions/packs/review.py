"""Describes a pack for the review screen."""

from collections import Counter
from contextlib import suppress

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, Root
from pi_agent.extensions.packs.layout import place_of
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.sources import Offer
from pi_agent.extensions.packs.store import LockedPacks, lock_entry
from pi_agent.extensions.review import Proposal
from pi_agent.extensions.skills.documents import split_frontmatter
from pi_agent.extensions.tree import Tree
from pi_agent.extensions.trust import Trust, requests_of


def skills_with_code(root: Root) -> dict[str, Bundle]:
    """By name, the skills whose code the agent would run."""
    bundles = {found.name: Bundle.of_skill(found) for found in Discovered([root]).skills}
    return {name: bundle for name, bundle in bundles.items() if bundle.imports_pi_agent()}


def propose(packs: LockedPacks, offer: Offer, code: dict[str, Bundle], versions: list[str]) -> Proposal:
    """Describe a pack as a change from the version that the user last approved.

    Args:
        code: Its skills that have code.
        versions: Lines that say how its dependencies have changed.
    """
    pack = offer.pack
    approved = packs.last_approved(pack)
    before = None
    summary = [f"Pack {pack.name}, from {pack.origin}"]
    if approved:
        before = packs.read(approved)
        summary.append(f"It replaces {approved.origin}")
    summary += [*_overview(offer.tree, code), *offer.notes, *versions]
    if before:
        return Proposal(before, offer.tree, summary, to_approve(pack, code))
    # Of a new pack only the code is shown, because a collection's prose runs to megabytes.
    return Proposal(Tree(pack.name, {}), _only_code(offer.tree, code), summary, to_approve(pack, code))


def to_approve(pack: Pack, code: dict[str, Bundle]) -> list[Bundle]:
    """What the user approves by agreeing to a pack: each skill's code, and the lock's entry."""
    return [*code.values(), lock_entry(pack)]


def pending_packs(paths: Paths, trust: Trust) -> list[Proposal]:
    """Those of the project's packs that are on this machine, and await approval."""
    packs = LockedPacks(paths, trust, user=False)
    proposals = []
    with suppress(AgentError):  # a damaged lock loads nothing, and every run says so
        for pack in packs.locked().values():
            tree = packs.read(pack)
            code = skills_with_code(packs.root(pack))
            if tree and not all(map(trust.covers, to_approve(pack, code))):
                versions = version_changes(packs.last_approved(pack), pack)
                proposals.append(propose(packs, Offer(pack, tree, []), code, versions))
    return proposals


def version_changes(before: Pack | None, after: Pack) -> list[str]:
    """How a pack's dependencies have changed, as the lines of a diff."""
    new = _dependency_lines(after)
    if not before:
        return [f"+{line}" for line in sorted(new)]
    old = _dependency_lines(before)
    lines = [f"-{line}" for line in sorted(old - new)] + [f"+{line}" for line in sorted(new - old)]
    still_needed = {pin for pins in after.dependencies.values() for pin in pins}
    for pin, hashes in before.hashes.items():
        if pin in still_needed and after.hashes.get(pin) != hashes:
            lines.append(f"+{pin} has the same version, but other files: their hashes have changed")
    return lines


def _dependency_lines(pack: Pack) -> set[str]:
    return {f"{skill} needs {pin}" for skill, pins in pack.dependencies.items() for pin in pins}


def _overview(tree: Tree, code: dict[str, Bundle]) -> list[str]:
    """A line for each skill and prompt, with whatever in it can run."""
    lines = []
    for place, count in sorted(Counter(map(place_of, tree.files)).items()):
        document = place if place.endswith(".md") else f"{place}/SKILL.md"
        fields, _ = split_frontmatter(tree.text(document))
        size = f" ({count} files)" if count > 1 else ""
        lines.append(f"  {place}{size}  {one_line(fields.get('description', ''), 70)}".rstrip())
    if tree.executable:
        lines.append(f"Executable: {', '.join(sorted(name.removeprefix('skills/') for name in tree.executable))}")
    return lines + [f"{name} runs code{requests_of(bundle)}" for name, bundle in code.items()]


def _only_code(tree: Tree, code: dict[str, Bundle]) -> Tree:
    """The files of the skills that have code."""
    folders = {f"skills/{name}" for name in code}
    single_files = {f"skills/{name}" for bundle in code.values() for name in bundle.files}
    return tree.only(name for name in tree.files if place_of(name) in folders or name in single_files)
