"""Makes a pack's skill the user's own, and tells them when the pack changes a skill that theirs hides."""

from dataclasses import dataclass
from pathlib import Path

from pi_agent.config.documents import save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import publish, scratch_folder
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Root, Scan, origin_file, own_roots
from pi_agent.extensions.packs.layout import name_of
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.store import READY, LockedPacks
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.tree import Tree
from pi_agent.extensions.trust import Trust

ORIGIN_VERSION = 1


@dataclass(frozen=True)
class PackSkill:
    name: str
    pack: Pack
    packs: LockedPacks

    def copy_to(self, base: Path) -> Path:
        """Copy it into `base/skills`, with a note of its origin. Returns where it is now."""
        status = self.packs.status(self.pack)
        tree = self.packs.read(self.pack)
        if status != READY or not tree:
            raise AgentError(f"The pack {self.pack.name} is {status}. {self.packs.remedy}")
        tree = tree.only(file for file in tree.files if _skill_of(file) == self.name)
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
        return skills / self.name if self.name in places else skills / f"{self.name}.py"


def add_own_copy(skill: PackSkill, *, user: bool) -> str:
    """Copy a skill into the project, or into the user's folder. Returns what to tell the user."""
    paths = skill.packs.paths
    place = skill.copy_to(paths.home if user else paths.project)
    if not user:  # they have agreed to these very files, as part of the pack
        for found in Scan([Root(paths.project, "project", Rank.PROJECT)]).skills:
            if found.name == skill.name and found.files:
                bundle = Bundle.of_skill(found)
                skill.packs.trust.approve(bundle, only=bundle.code)  # a credential still needs its own yes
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
            for found in Scan([packs.root(pack)]).skills:
                for name in (found.name, f"{pack.name}/{found.name}"):
                    skills.setdefault(name, PackSkill(found.name, pack, packs))
    return skills


def hidden_changes(paths: Paths, before: Tree | None, after: Tree) -> list[str]:
    """A sentence for each skill or prompt that differs between two versions of a pack, and that the user also has."""
    scan = Scan(own_roots(paths))
    own = {f"skills/{found.name}": found.path for found in reversed(scan.skills)}
    own |= {f"prompts/{path.stem}": path for path in reversed(scan.prompts)}
    files = after.differences(before) if before else after.files
    changed = {f"{file.split('/')[0]}/{name_of(file.split('/')[1])}" for file in files}
    verb = "changes" if before else "has"
    return [
        f"{after.name} {verb} {place}, but your own {paths.short(own[place])} comes first, and stays as it is."
        for place in sorted(changed & own.keys())
    ]


def _skill_of(file: str) -> str:
    kind, place = file.split("/")[:2]
    return name_of(place) if kind == "skills" else ""
