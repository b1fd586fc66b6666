"""Which paths may be read and written. The file tools and every sandbox work from these rules."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pi_agent.config import credentials
from pi_agent.config.paths import HEARTBEAT_FILE, PACKAGE, Paths
from pi_agent.config.settings import PROJECT_FILE, Settings

Access = Literal["none", "read", "write"]

INSTRUCTION_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "SKILL.md")
_RUN_LATER = (HEARTBEAT_FILE, PROJECT_FILE, ".envrc", ".agents", ".claude", *INSTRUCTION_FILES)
_TEMPORARY = "/tmp /var/tmp /dev/shm $TMPDIR"
_CACHES = """
    ~/.cache $XDG_CACHE_HOME ~/Library/Caches $PIP_CACHE_DIR $UV_CACHE_DIR ~/.npm $npm_config_cache ~/.yarn/berry
    ~/.local/share/pnpm/store ~/.bun/install/cache ~/.cargo/registry ~/.cargo/git ~/.cargo/.package-cache
    ~/.cargo/.global-cache ~/go/pkg ~/.m2/repository ~/.gradle/caches ~/.nuget/packages
"""


class Rules(dict[str, Access]):
    """Access by resolved path. The nearest rule at or above a path decides, and with none it can only be read."""

    def access(self, path: str) -> Access:
        rules: dict[str, Access] = self
        if sys.platform == "darwin":  # where ~/.SSH is ~/.ssh
            rules = {name.casefold(): self[name] for name in self}
            path = path.casefold()
        while path and path not in rules:
            path = path.rpartition("/")[0]
        return rules.get(path or "/", "read")

    def around(self, path: str) -> Access:
        """The access to the folder that holds this path."""
        return self.access(os.path.dirname(path))

    def having(self, access: Access) -> list[str]:
        return [path for path in self if self[path] == access]


def credential_places(paths: Paths) -> list[str]:
    """Where credentials are, or would be. A variable that names the project or the home itself hides nothing."""
    names = " ".join(credentials.PLACES.values()).split()
    if sys.platform == "darwin":
        names += credentials.MACOS_PLACES
    needed = (f"{paths.project}/", f"{Path.home().resolve()}/", "/tmp/")
    places = dict.fromkeys(_resolved(credentials.expand(names)))
    return [place for place in places if not any(path.startswith(place.rstrip("/") + "/") for path in needed)]


def workspace_rules(paths: Paths, settings: Settings, places: list[str], granted: Iterable[str] = ()) -> Rules:
    """The rules of a project, before a mode narrows them.

    `places` hold credentials, and are closed. The setting `readable` and the session's `granted` paths open those, but
    never the agent's private files or what the setting `hidden` names.
    """

    def located(names: Iterable[str]) -> list[str]:
        return [os.path.realpath(paths.project / os.path.expanduser(name)) for name in names]

    private = Rules(dict.fromkeys([*map(os.path.realpath, paths.private), *located(settings.hidden)], "none"))
    opened = located([*settings.readable, *granted])
    inside_opened = tuple(path.rstrip("/") + "/" for path in opened)
    rules = Rules({place: "none" for place in places if not f"{place}/".startswith(inside_opened)})
    rules.update(private)
    for name in opened:  # one file of a hidden folder
        if rules.access(name) == "none" and private.access(name) != "none":
            rules[name] = "read"
    if settings.session_dir:
        rules.update(_session_rules(paths.project / os.path.expanduser(settings.session_dir), paths.project))
    # The settings may be a link into a folder that is writable, such as a repository of dotfiles.
    for path in (paths.home, paths.home / "config.toml"):
        rules[os.path.realpath(path)] = "read"
    chosen = [paths.project / os.path.expanduser(path) for path in settings.writable]
    own = map(os.path.realpath, [paths.project, *git_folder_outside(paths.project), paths.pack_copies, *chosen])
    for folder in (*own, *_places(_TEMPORARY), *cache_folders()):
        if rules.access(folder) != "none":
            rules.setdefault(folder, "write")
    return rules


def run_later(paths: Paths) -> list[str]:
    """The places in a project whose content later runs or is obeyed, which unattended work may only read."""
    [git] = git_folder_outside(paths.project) or [paths.project / ".git"]
    places = [git / "hooks", git / "config", *(paths.project / name for name in _RUN_LATER)]
    places += [place for place in (PACKAGE, Path(sys.prefix)) if paths.project in place.parents]  # the agent itself
    return [os.path.realpath(place) for place in places]


def cache_folders() -> list[str]:
    """Where package managers keep what they have fetched."""
    return _places(_CACHES)


def create_caches() -> None:
    """Make the caches that a first `pip` or `npm` needs, since the sandbox can only open up a folder that exists."""
    from shutil import which

    folders = _places("~/.cache")
    if which("npm"):
        folders += _places("~/.npm")
    for folder in folders:
        with suppress(OSError):
            os.mkdir(folder, 0o700)


def _places(names: str) -> list[str]:
    """The resolved paths for a text of names, which may hold `~` and variables."""
    return _resolved(credentials.expand(names.split()))


def _resolved(paths: list[str]) -> list[str]:
    """`realpath` of each, with each folder resolved only once."""
    folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    found = []
    for path in paths:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            found.append(os.path.realpath(path))
        else:
            found.append(os.path.join(folders[folder], name))
    return found


def _session_rules(folder: Path, project: Path) -> Rules:
    """Hide a `session_dir`, unless the project lies inside it."""
    folder = Path(os.path.realpath(folder))
    if project.is_relative_to(folder):
        return Rules()
    rules = Rules({str(folder): "none"})
    # Sessions are private to their owner. Other files here came from git, which would take them for deleted.
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # only what exists can be hidden
        for entry in os.scandir(folder):
            if entry.is_file(follow_symlinks=False) and entry.stat().st_mode & stat.S_IROTH:
                rules[entry.path] = "read"
    return rules


def git_folder_outside(project: Path) -> list[Path]:
    """The folder in which a worktree or a submodule keeps its history, as a list of one or none.

    A command can rewrite `.git`, so that folder counts only if it points back to the project.
    """
    with suppress(OSError, ValueError):
        link = (project / ".git").read_text().removeprefix("gitdir:").strip()
        folder = (project / link).resolve()
        if folder.parent.name == "worktrees":
            owner = (folder / (folder / "gitdir").read_text().strip()).parent
            folder = folder.parent.parent
        else:
            config = (folder / "config").read_text()
            owner = folder / "".join(re.findall(r"^\s*worktree = (.*)", config, re.MULTILINE))
        if owner.resolve() == project and (folder / "objects").is_dir() and (folder / "HEAD").is_file():
            return [folder]
    return []
