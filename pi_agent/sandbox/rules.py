"""Which paths may be read and written. The file tools and every sandbox work from these rules."""

import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pi_agent.config.paths import Paths
from pi_agent.config.settings import Settings

Access = Literal["none", "read", "write"]

_CREDENTIALS = """
    ~/.ssh ~/.aws ~/.gnupg ~/.azure ~/.config/gcloud ~/.config/anthropic $ANTHROPIC_CONFIG_DIR
    ~/.claude/.credentials.json ~/.codex/auth.json ~/.pi/agent/auth.json ~/.gemini/oauth_creds.json
"""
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
            rules, path = {name.casefold(): self[name] for name in self}, path.casefold()
        while path and path not in rules:
            path = path.rpartition("/")[0]
        return rules.get(path or "/", "read")

    def around(self, path: str) -> Access:
        return self.access(os.path.dirname(path))

    def having(self, access: Access) -> list[str]:
        return [path for path in self if self[path] == access]


def workspace_rules(paths: Paths, settings: Settings) -> Rules:
    secret = [*paths.private, *(paths.project / os.path.expanduser(path) for path in settings.hidden)]
    hidden = [*_places(_CREDENTIALS), *map(os.path.realpath, secret)]
    rules = Rules(dict.fromkeys(hidden, "none"))
    if settings.session_dir:
        rules.update(_session_rules(paths.project / os.path.expanduser(settings.session_dir), paths.project))
    # The settings may be a link into a folder that is writable, such as a repository of dotfiles.
    for path in (paths.home, paths.home / "config.toml"):
        rules[os.path.realpath(path)] = "read"
    chosen = [paths.project / os.path.expanduser(path) for path in settings.writable]
    own = map(os.path.realpath, [paths.project, *_git_folder(paths.project), *chosen])
    for folder in (*own, *_places(_TEMPORARY), *_places(_CACHES)):
        if rules.access(folder) != "none":
            rules.setdefault(folder, "write")
    return rules


def create_caches() -> None:
    """The sandbox can only open up a folder that exists, and a first `pip` or `npm` could not create its own."""
    from shutil import which

    for folder in _places("~/.cache ~/.npm" if which("npm") else "~/.cache"):
        with suppress(OSError):
            os.mkdir(folder, 0o700)


def _places(names: str) -> list[str]:
    found = (os.environ.get(name[1:], "") if name[0] == "$" else os.path.expanduser(name) for name in names.split())
    return [os.path.realpath(path) for path in found if os.path.isabs(path)]


def _session_rules(folder: Path, project: Path) -> Rules:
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


def _git_folder(project: Path) -> list[Path]:
    """Where a worktree or a submodule keeps its history. A command can rewrite `.git`, so it must point back."""
    with suppress(OSError, ValueError):
        folder = (project / (project / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        if folder.parent.name == "worktrees":
            owner, folder = (folder / (folder / "gitdir").read_text().strip()).parent, folder.parent.parent
        else:
            owner = folder / "".join(re.findall(r"^\s*worktree = (.*)", (folder / "config").read_text(), re.MULTILINE))
        if owner.resolve() == project and (folder / "objects").is_dir() and (folder / "HEAD").is_file():
            return [folder]
    return []
