"""Finds the files that hold secrets, and notices when one is made or changed."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from pi_agent.config.credentials import expand
from pi_agent.config.paths import MCP_TOKENS_FILE, Paths

NEAR_FOLDERS = 48  # looked at every time
MAX_FOLDERS = 20_000
MAX_FILE_BYTES = 256_000
_REST = 50  # a look at all folders is followed by a pause this many times as long

DOTENV = re.compile(r"\.env([._-].*|rc)?|.+\.env|\.dev\.vars")
PGPASS = ".pgpass"
_SETTINGS = {
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pip.conf", "uv.toml", ".pypirc", ".netrc", "auth.json"),
    *(".mcp.json", "mcp.json", "secrets.toml", "terraform.tfvars", PGPASS),
}
_TEMPLATES = (".example", ".sample", ".template", ".dist", ".py", ".js", ".ts", ".md")
_SKIPPED = {".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".cache", ".tox", "Library"}
# Some of these are hidden from commands. They are here for when the user opens them, or runs without a sandbox.
_USER_FILES = """
    ~/.env ~/.npmrc $NPM_CONFIG_USERCONFIG ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml ~/.config/pnpm/rc /etc/pip.conf
    ~/.config/pip/pip.conf ~/.pip/pip.conf $PIP_CONFIG_FILE ~/.config/uv/uv.toml ~/.config/pypoetry/auth.toml ~/.condarc
    ~/.cargo/config.toml ~/.m2/settings.xml ~/.gradle/gradle.properties ~/.nuget/NuGet/NuGet.Config ~/.bundle/config
    ~/.config/composer/auth.json ~/.gitconfig ~/.bashrc ~/.zshrc ~/.zshenv ~/.profile ~/.bash_profile ~/.my.cnf
    ~/.netrc ~/.git-credentials ~/.pypirc ~/.aws/credentials ~/.config/gh/hosts.yml ~/.docker/config.json
    ~/.kube/config ~/.cargo/credentials.toml ~/.composer/auth.json ~/.pgpass
    ~/.bash_aliases ~/.zprofile ~/.config/git/config
"""


class _Listing(NamedTuple):
    """A folder's subfolders, as they were when it last changed."""

    changed: int
    folders: list[str]


def holds_secrets(name: str) -> bool:
    """Whether a file of this name is where people keep secrets."""
    return name in _SETTINGS or bool(DOTENV.fullmatch(name) and not name.endswith(_TEMPLATES))


class SecretFiles:
    """The user's settings files, and those of one project. A folder is listed again only when it has changed."""

    def __init__(self, paths: Paths) -> None:
        self._roots = list(dict.fromkeys([str(paths.cwd), str(paths.project)]))
        self._listings: dict[str, _Listing] = {}
        self._stamps: dict[str, object] = dict.fromkeys([*expand(_USER_FILES.split()), f"{paths.project}/.git/config"])
        self._stamps[f"{paths.home}/{MCP_TOKENS_FILE}"] = None
        self._rest_until = 0.0

    def add(self, path: str) -> None:
        """Watch this file, or the files in this folder, wherever it is."""
        if os.path.isdir(path):
            self._subfolders(path)
        elif holds_secrets(os.path.basename(path)) and os.path.isfile(path):
            self._stamps.setdefault(path)

    def search(self, *, now: bool) -> None:
        """Look through the whole project. Unless it must be `now`, that takes a fiftieth of the time at most."""
        started = time.monotonic()
        if now or started >= self._rest_until:
            self._walk(MAX_FOLDERS)
            ended = time.monotonic()
            self._rest_until = ended + (ended - started) * _REST

    def changed(self) -> Iterator[tuple[str, str]]:
        """The name and text of each file that is new or has changed since the last call."""
        self._walk(NEAR_FOLDERS)
        for path, known in list(self._stamps.items()):
            if not os.access(path, os.R_OK):  # most do not exist, and this is cheaper than an exception
                continue
            with suppress(OSError):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
                if stamp != known and stat.S_ISREG(status.st_mode):
                    self._stamps[path] = stamp
                    with open(path, encoding="utf-8-sig", errors="replace") as file:
                        yield os.path.basename(path), file.read(MAX_FILE_BYTES)

    def _walk(self, limit: int) -> None:
        queue = list(self._roots)
        for folder in islice(queue, limit):  # it grows meanwhile, so the nearest folders come first
            queue += self._subfolders(folder)[:limit]

    def _subfolders(self, folder: str) -> list[str]:
        """The subfolders that are worth a search. Any secret file that turns up on the way is watched."""
        try:
            changed = os.stat(folder).st_ctime_ns
            known = self._listings.get(folder)
            if known and known.changed == changed:
                return known.folders
            entries = list(os.scandir(folder))
        except OSError:
            return []
        folders = []
        for entry in entries:
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                if name not in _SKIPPED:
                    folders.append(entry.path)
            elif (".env" in name or name[0] == "." or name in _SETTINGS) and holds_secrets(name):
                self._stamps.setdefault(entry.path)
        self._listings[folder] = _Listing(changed, folders)
        return folders
