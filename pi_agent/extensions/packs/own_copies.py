"""Copies a pack's skill into the user's own skills, and says when such a copy hides a change in the pack."""

from dataclasses import dataclass
from pathlib import Path

from pi_agent.config.documents import save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import publish, scratch_folder
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, Root, origin_file, own_roots
from pi_agent.extensions.packs.layout import kind_and_name
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.store import READY, LockedPacks
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.tree import Tree
from pi_agent.extensions.trust import Trust

ORIGIN_VERSION = 1


@dataclass(frozen=True)
class PackSkill:
    """One skill of a pack that is on this machine."""

    name: str
    pack: Pack
    packs: LockedPacks

    def copy_to(self, base: Path) -> Path:
        """Copy it into `base/skills`, with a note of its origin. Returns where it is now."""
        status = self.packs.status(self.pack)
        tree = self.packs.read(self.pack)
        if status != READY or not tree:
            raise AgentError(f"The pack {self.pack.name} is {status}. {self.packs.remedy}")
        tree = tree.only(file for file in tree.files if kind_and_name(file) == ("skills", self.name))
        places = sorted({file.split("/")[1] for file in tree.files})
        skills = base / "skills"
        for place in (self.name, f"{self.name}.py", *places):
            if (skills / place).exists():
                raise AgentError(f"{skills / place} already exists, and was left as it is.")
        with scratch_folder(skills) as scratch:
            tree.write_to(scratch)
            origin = {"pack": self.pack.name, "source": self.pack.origin}
            save_toml(origin_file(base, self.name), ORIGIN_VERSION, origin, 0o666)
            for place in places:
                publish(scratch / "skills" / place, skills / place)
        if self.name in places:
            return skills / self.name
        return skills / f"{self.name}.py"


def add_own_copy(skill: PackSkill, *, user: bool) -> str:
    """Copy a skill into the project, or into the user's folder. Returns what to tell the user."""
    paths = skill.packs.paths
    place = skill.copy_to(paths.home if user else paths.project)
    if not user:  # the user approved these same files as part of the pack
        for found in Discovered([Root(paths.project, "project", Rank.PROJECT)]).skills:
            if found.name == skill.name and found.files:
                bundle = Bundle.of_skill(found)
                skill.packs.trust.approve(bundle, only=bundle.code)  # this approves no use of a credential
    added = f"Added {paths.short(place)}, from the pack {skill.pack.name}."
    if skill.packs.user and not user:
        return f"{added} That pack is your own, so its skill loads as well. With --user, the copy takes its place."
    return f"{added} `pi-agent pack outdated` and `pack update` say when the pack changes it."


def pack_skills(paths: Paths) -> dict[str, PackSkill]:
    """The skills of the packs on this machine, each as NAME and as PACK/NAME. The project's come first."""
    skills: dict[str, PackSkill] = {}
    for user in (False, True):
        packs = LockedPacks(paths, Trust(paths), user)
        for pack in packs.locked().values():
            for found in Discovered([packs.root(pack)]).skills:
                for name in (found.name, f"{pack.name}/{found.name}"):
                    skills.setdefault(name, PackSkill(found.name, pack, packs))
    return skills


def hidden_changes(paths: Paths, before: Tree | None, after: Tree) -> list[str]:
    """Warn of each skill or prompt that changed in a pack, where the user's own of that name hides the change."""
    scan = Discovered(own_roots(paths))
    own = {("skills", found.name): found.path for found in reversed(scan.skills)}
    own |= {("prompts", path.stem): path for path in reversed(scan.prompts)}
    if before:
        files = after.differences(before)
        verb = "changes"
    else:
        files = list(after.files)
        verb = "has"
    warnings = []
    for kind, name in sorted(own.keys() & map(kind_and_name, files)):
        path = paths.short(own[kind, name])
        warnings.append(f"{after.name} {verb} {kind}/{name}, but your own {path} comes first, and stays as it is.")
    return warnings
