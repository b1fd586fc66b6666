"""The places that the agent reads and writes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.config.record_names import key_for

if TYPE_CHECKING:
    from pi_agent.config.identity import Folder

PACKAGE = Path(__file__).resolve().parent.parent
HEARTBEAT_FILE = "HEARTBEAT.md"
MCP_TOKENS_FILE = "mcp-tokens.json"
GUIDE = PACKAGE / "guide.md"
# The folder whose skills/ holds the bundled skills: inside the package in a wheel, the root in a checkout.
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent


@dataclass(frozen=True)
class Paths:
    """The agent's home, the project's root and the working directory, each with its links resolved."""

    home: Path
    project: Path
    cwd: Path
    copy_of: Paths | None = None  # for an attempt, whose project is a copy of this one

    @classmethod
    def find(cls, cwd: str | Path | None = None, home: str | Path | None = None) -> Paths:
        """The paths for a working directory. The project is the nearest repository, or else that directory."""
        here = Path(cwd or ".").resolve()
        # A repository of dotfiles must not make the whole home the project, which tools may write.
        above = [folder for folder in here.parents if not Path.home().resolve().is_relative_to(folder)]
        project = next((folder for folder in (here, *above) if (folder / ".git").exists()), here)
        private = Path(os.path.expanduser(home or os.environ.get("PI_AGENT_HOME") or "~/.pi-agent")).resolve()
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(private, project, here)

    @cached_property
    def identity(self) -> Folder:
        """Who this folder is, whatever its path. It is found once, so it holds for as long as an agent runs."""
        from pi_agent.config.identity import identify

        if self.copy_of:
            return self.copy_of.identity
        return identify(self.home, self.project)

    @property
    def folder_key(self) -> str:
        """Names what belongs to this one folder. It stays the same when the folder moves."""
        return self.identity.key

    @property
    def project_key(self) -> str:
        """Names what all of a repository's worktrees have in common."""
        return self.identity.project

    def relatives(self) -> list[Folder]:
        """The project's other folders, whose sessions, checkpoints and approvals this one shares."""
        from pi_agent.config.identity import relatives

        return relatives(self.home, self.identity)

    def is_or_was(self, path: str) -> bool:
        """Whether this folder has that path, or had it before it moved."""
        return Path(path) in (self.project, *self.identity.former_paths)

    @cached_property
    def folders_up_to_project(self) -> list[Path]:
        """The working directory first, and the project's root last."""
        below = [folder for folder in (self.cwd, *self.cwd.parents) if self.project in folder.parents]
        return [*below, self.project]

    @property
    def cache(self) -> Path:
        """The folder for what can be rebuilt. Sandboxed code may read it, but not write it."""
        return self.home / "cache"

    @cached_property
    def snapshots(self) -> Path:
        return self.cache / "skills"

    @property
    def serve(self) -> Path:
        """The folder for what `pi-agent serve` keeps of this project."""
        return self.home / "serve" / self.folder_key

    @cached_property
    def records(self) -> Path:
        """The skills' versions, use and failures. It is the user's data, and cannot be rebuilt."""
        return self.home / "records"

    @property
    def pack_copies(self) -> Path:
        """This project's copies of those skills of its packs that install things. Tools may write here."""
        return self.home / "pack-copies" / self.folder_key

    @property
    def attempts(self) -> Path:
        """The copies of projects in which attempts are running."""
        return self.home / "attempts"

    def seen_by(self, session_id: str) -> Path:
        """The folder for the hashes of the files that a session has read."""
        return self.cache / "seen" / key_for(Path(session_id))

    @property
    def private(self) -> list[Path]:
        """What no tool may read."""
        files = ("keys.toml", "mcp.json", MCP_TOKENS_FILE, "history")
        folders = ("sessions", "checkpoints", "trust", "trash", "serve", "records", "projects", "attempts")
        return [self.home / name for name in (*files, *folders)]

    def new_trash_folder(self, name: str) -> Path:
        """An empty folder for something that is taken out of use, but not deleted."""
        from tempfile import mkdtemp

        (self.home / "trash").mkdir(exist_ok=True)
        return Path(mkdtemp(prefix=f"{name}-", dir=self.home / "trash"))

    def as_shown(self, text: str) -> str:
        """The text as the model should see it, to which an attempt's copy is the project itself."""
        if not self.copy_of:
            return text
        return text.replace(str(self.project), str(self.copy_of.project))

    def is_in_project(self, path: Path) -> bool:
        """Whether a path is part of the project.

        The agent's home is no part of a project that holds it. But it may itself hold one, such as a worktree.
        """
        is_the_agents = path.is_relative_to(self.home) and self.home.is_relative_to(self.project)
        return path.is_relative_to(self.project) and not is_the_agents

    def short(self, path: Path) -> str:
        """A path as people and the model would type it."""
        if path.is_relative_to(self.cwd):
            path = path.relative_to(self.cwd)
        return str(path)
