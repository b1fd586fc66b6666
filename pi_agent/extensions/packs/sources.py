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
from pi_agent.extensions.packs.lock import Pack, check, without_credentials
from pi_agent.extensions.tree import Tree
from pi_agent.sandbox.launcher import Launcher

MANIFEST, MANIFEST_VERSION = "pi-agent-pack.toml", 1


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

    @classmethod
    def parse(cls, text: str, base: Path) -> "Source":
        """`SOURCE[@REF]`. An @ that is part of a host, or of a folder that exists, begins no ref."""
        parts = re.fullmatch(r"((?:[^/]*://[^/]*|[^/:]*:)?+.*[^/])@([^@]+)", text)
        location, ref = parts.groups() if parts and not os.path.exists(text) else (text, "")
        if location and os.path.isdir(path := os.path.realpath(os.path.expanduser(location))):
            is_near = os.path.commonpath([path, base]) != "/"
            location = re.sub(r"^(?!\.\.?(/|$))", "./", os.path.relpath(path, base)) if is_near else path
        elif ":" not in location:
            raise AgentError(f"{location!r} is neither a folder nor a git URL, such as https://HOST/OWNER/NAME.")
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
        tree = source.read(name, source.layout(name, self.only))
        pack = Pack(
            name=name, source=self.public, ref=self.ref, commit=commit, sha256=digest(tree), only=sorted(self.only)
        )
        return Offer(
            pack, tree, [*filter(None, [one_line(manifest.description, 200)]), *notes, *sorted(source.left_out)]
        )


def name_for(location: str) -> str:
    """The last part of a path or URL. Many collections are just called skills, so those take their owner's name too."""
    parts = re.split(r"[/:]", location.rstrip("/").removesuffix(".git").rstrip("/"))
    return re.sub(r"[^\w.]+", "-", "-".join(parts[-2 if parts[-1] == "skills" else -1 :])).strip(".-")
