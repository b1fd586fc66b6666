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
from pi_agent.extensions.packs.layout import lay_out, oldest_layout, pick
from pi_agent.extensions.packs.lock import LAYOUT, Pack, check, without_credentials
from pi_agent.extensions.tree import Tree
from pi_agent.sandbox.launcher import Launcher

MANIFEST = "pi-agent-pack.toml"
MANIFEST_VERSION = 1
_REGISTRY = re.compile(r"(npm|jsr|pypi|pip|cargo|gem):", re.IGNORECASE)  # git would take these for ssh hosts
_ON_GITHUB = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9-]*/\w[\w.-]*")
_GIT_PREFIX = re.compile(r"git:([\w-]+\.[\w.-]+/|\w+@|\w+://)")
_WITH_REF = re.compile(r"((?:[^/]*://[^/]*|[^/:]*:)?+.*[^/])@([^@]+)")  # the @ of `user@host` begins no ref


@dataclass(frozen=True)
class PackManifest:
    """The content of a pack's `pi-agent-pack.toml`."""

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
    """Where a pack comes from, and which of its parts are wanted.

    Attributes:
        base: The folder of the lock.
        location: A URL, which may hold credentials, or a path from `base`.
        only: The skills and prompts to take, if not all.
    """

    base: Path
    location: str
    ref: str = ""
    name: str = ""
    only: Sequence[str] = ()
    layout: int = LAYOUT

    @classmethod
    def parse(cls, text: str, base: Path) -> "Source":
        """Read what the user typed, which is `SOURCE[@REF]`. Raises AgentError if no pack can come from there."""
        location = text
        ref = ""
        parts = _WITH_REF.fullmatch(text)
        if parts and not os.path.exists(text):  # a folder may have an @ in its name
            location, ref = parts.groups()
        path = os.path.realpath(os.path.expanduser(location))
        if location and os.path.isdir(path):
            return cls(base, _as_locked(path, base), ref)
        registry = _REGISTRY.match(location)
        if registry:
            raise AgentError(
                f"{text!r} names a package on {registry[1]}, and packs come only from git or a folder. If it has "
                "SKILL.md files or prompts, give its repository. Extensions in TypeScript do not run in pi-agent."
            )
        if _GIT_PREFIX.match(location):
            raise AgentError("Leave out `git:`, and give a whole URL, such as https://HOST/OWNER/NAME.")
        if _ON_GITHUB.fullmatch(location):
            return cls(base, f"https://github.com/{location}", ref)
        if ":" not in location:
            raise AgentError(f"{location!r} is not a folder, OWNER/REPO, or a git URL such as https://HOST/OWNER/NAME.")
        return cls(base, location, ref)

    @classmethod
    def of(cls, pack: Pack, base: Path) -> "Source":
        return cls(base, pack.source, pack.ref, pack.name, pack.only)

    @property
    def public(self) -> str:
        """The location without credentials, which is fit to show and to lock."""
        return check("source", without_credentials(self.location))

    @property
    def folder(self) -> Path | None:
        """None if the source is a URL."""
        if self.public.startswith((".", "/")):
            return (self.base / self.location).resolve()
        return None

    async def fetch(self, scratch: Path, launcher: Launcher, commit: str | None = None) -> Offer:
        """Get the pack's files.

        Args:
            commit: What a lock says, which is empty for a plain folder. None asks for whatever the source has now.
        """
        folder = self.folder
        if folder and not folder.is_dir():
            raise AgentError(f"The folder {folder} is not on this machine. A git URL works on every machine.")
        if not folder or self.ref or commit or _is_bare_repository(folder):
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
        """Make an offer of the files in a folder."""
        source = PackFolder(folder)
        manifest = _read_manifest(folder / MANIFEST)
        name = check("name", self.name or manifest.name or name_for(str(self.folder or self.public)))
        parts = pick(lay_out(source, name, adopt=self.layout > 1), self.only)
        tree = source.read(name, parts)
        pack = Pack(
            name=name,
            source=self.public,
            ref=self.ref,
            commit=commit,
            sha256=digest(tree),
            layout=oldest_layout(source, parts),
            only=sorted(self.only),
        )
        if manifest.description:
            notes = [one_line(manifest.description, 200), *notes]
        return Offer(pack, tree, [*notes, *sorted(source.left_out)])


def name_for(location: str) -> str:
    """A pack's default name: the last part of its path or URL."""
    parts = re.split(r"[/:]", location.rstrip("/").removesuffix(".git").rstrip("/"))
    name = parts[-1]
    if name == "skills":  # many collections are called that, so their owner's name goes in front
        name = "-".join(parts[-2:])
    return re.sub(r"[^\w.]+", "-", name).strip(".-")


def _as_locked(path: str, base: Path) -> str:
    """A folder as the lock names it: relative to the lock, unless the two share only `/`."""
    if os.path.commonpath([path, base]) == "/":
        return path
    relative = os.path.relpath(path, base)
    if relative.partition("/")[0] in (".", ".."):
        return relative
    return f"./{relative}"


def _is_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def _read_manifest(file: Path) -> PackManifest:
    if file.is_symlink() or not file.is_file():
        return PackManifest()
    return validate(PackManifest, load_toml(file, MANIFEST_VERSION), MANIFEST)
