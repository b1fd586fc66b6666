"""Turns what the user typed, or what a lock says, into a pack's files. None of the pack's code runs."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pi_agent.config.documents import load_toml, validate
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.extensions.packs import git
from pi_agent.extensions.packs.contents import PackFolder, digest
from pi_agent.extensions.packs.layout import lay_out, pick
from pi_agent.extensions.packs.lock import LAYOUT, Pack, check, without_credentials
from pi_agent.extensions.tree import Tree
from pi_agent.sandbox.launcher import Launcher

MANIFEST = "pi-agent-pack.toml"
MANIFEST_VERSION = 1
_REGISTRY = re.compile(r"(npm|jsr|pypi|pip|cargo|gem):", re.IGNORECASE)  # git would take these for ssh hosts
_ON_GITHUB = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9-]*/\w[\w.-]*")
_GIT_PREFIX = re.compile(r"git:([\w-]+\.[\w.-]+/|\w+@|\w+://)")


@dataclass(frozen=True)
class PackManifest:
    name: str = ""
    description: str = ""


@dataclass(frozen=True)
class Offer:
    """A pack as it was fetched, which nobody has agreed to yet."""

    pack: Pack
    tree: Tree
    notes: list[str]


@dataclass(frozen=True)
class Source:
    """`location` is a URL, which may hold credentials, or a path from `base`, the folder of the lock."""

    base: Path
    location: str
    ref: str = ""
    name: str = ""
    only: Sequence[str] = ()
    layout: int = LAYOUT

    @classmethod
    def parse(cls, text: str, base: Path) -> "Source":
        """`SOURCE[@REF]`. An @ that is part of a host, or of a folder that exists, begins no ref."""
        parts = re.fullmatch(r"((?:[^/]*://[^/]*|[^/:]*:)?+.*[^/])@([^@]+)", text)
        location, ref = parts.groups() if parts and not os.path.exists(text) else (text, "")
        if location and os.path.isdir(path := os.path.realpath(os.path.expanduser(location))):
            is_near = os.path.commonpath([path, base]) != "/"
            location = re.sub(r"^(?!\.\.?(/|$))", "./", os.path.relpath(path, base)) if is_near else path
        elif registry := _REGISTRY.match(location):
            raise AgentError(
                f"{text!r} names a package on {registry[1]}, and packs come only from git or a folder. If it has "
                "SKILL.md files or prompts, give its repository. Extensions in TypeScript do not run in pi-agent."
            )
        elif _GIT_PREFIX.match(location):
            raise AgentError("Leave out `git:`, and give a whole URL, such as https://HOST/OWNER/NAME.")
        elif _ON_GITHUB.fullmatch(location):
            location = f"https://github.com/{location}"
        elif ":" not in location:
            raise AgentError(f"{location!r} is not a folder, OWNER/REPO, or a git URL such as https://HOST/OWNER/NAME.")
        return cls(base, location, ref)

    @classmethod
    def of(cls, pack: Pack, base: Path) -> "Source":
        return cls(base, pack.source, pack.ref, pack.name, pack.only)

    @property
    def public(self) -> str:
        return check("source", without_credentials(self.location))

    @property
    def folder(self) -> Path | None:
        return (self.base / self.location).resolve() if self.public.startswith((".", "/")) else None

    async def fetch(self, scratch: Path, launcher: Launcher, commit: str | None = None) -> Offer:
        """`commit` comes from a lock, where it is empty for a plain folder. None asks for whatever is there now."""
        if (folder := self.folder) and not folder.is_dir():
            raise AgentError(f"The folder {folder} is not on this machine. A git URL works on every machine.")
        if not folder or self.ref or commit or ((folder / "HEAD").is_file() and (folder / "objects").is_dir()):
            return await self._from_git(commit or check("ref", self.ref) or "HEAD", scratch, launcher)
        offer = self._read(folder, "", [])
        if commit is None and (folder / ".git").exists():
            with suppress(AgentError):  # it may have no commit yet
                committed = await self._from_git("HEAD", scratch, launcher)
                if committed.pack.sha256 == offer.pack.sha256:
                    return committed
        return replace(offer, notes=[*offer.notes, "No commit holds these files, so a sync needs them unchanged."])

    async def _from_git(self, revision: str, scratch: Path, launcher: Launcher) -> Offer:
        with tempfile.TemporaryDirectory(dir=scratch) as clone:
            commit, notes = await git.export(str(self.folder or self.location), revision, Path(clone), launcher)
            return self._read(Path(clone, "tree"), commit, notes)

    def _read(self, folder: Path, commit: str, notes: list[str]) -> Offer:
        source = PackFolder(folder)
        file = folder / MANIFEST
        data = load_toml(file, MANIFEST_VERSION) if file.is_file() and not file.is_symlink() else {}
        manifest = validate(PackManifest, data, MANIFEST) if data else PackManifest()
        name = check("name", self.name or manifest.name or name_for(str(self.folder or self.public)))
        parts = pick(lay_out(source, name, adopt=self.layout > 1), self.only)
        tree = source.read(name, parts)
        # A pack with nothing adopted is the same under the first layout, and its lock suits every release.
        adopted = any(not place.startswith("skills/") and path != source.root / place for place, path in parts.items())
        has_roles = any(place.startswith("agents/") for place in parts)
        pack = Pack(
            name=name,
            source=self.public,
            ref=self.ref,
            commit=commit,
            sha256=digest(tree),
            layout=2 if adopted or has_roles else 1,
            only=sorted(self.only),
        )
        description = [one_line(manifest.description, 200)] if manifest.description else []
        return Offer(pack, tree, [*description, *notes, *sorted(source.left_out)])


def name_for(location: str) -> str:
    """The last part of a path or URL. Many collections are just called skills, so those take their owner's name too."""
    parts = re.split(r"[/:]", location.rstrip("/").removesuffix(".git").rstrip("/"))
    return re.sub(r"[^\w.]+", "-", "-".join(parts[-2 if parts[-1] == "skills" else -1 :])).strip(".-")
