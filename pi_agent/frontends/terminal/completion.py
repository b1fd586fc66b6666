"""What the editor suggests: commands after `/`, and files after `@`."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pi_agent.api.tools import Command
from pi_agent.frontends.terminal.menu import Choice, Fuzzy

MAX_FILES = 200_000
_SUGGESTIONS = 50
_FRESH_SECONDS = 5.0
_MENTION = re.compile(r'(?<!\S)@("[^"\n]*|[^\s"]*)$')


class Completer:
    """The list of files is made in a thread, and `changed` is called when a new one is ready."""

    def __init__(self, cwd: Path, commands: Callable[[], Mapping[str, Command]], changed: Callable[[], None]) -> None:
        self._cwd = cwd
        self._commands = commands
        self._changed = changed
        self._files: list[str] = []
        self._fuzzy = Fuzzy([])
        self._listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0
        self._matching = lru_cache(1)(self._find_files)  # every frame asks again

    def suggest(self, before: str) -> list[Choice]:
        if re.fullmatch(r"/[^\s/]*", before):
            commands = sorted(self._commands().values(), key=lambda item: (item.name != "help", item.name))
            found = Fuzzy(command.name for command in commands).find(before[1:])
            return [
                Choice(f"/{item.name} ", f"/{item.name}", item.description) for item in map(commands.__getitem__, found)
            ]
        if mention := _MENTION.search(before, max(0, len(before) - 500)):
            self.refresh()
            head = before[: mention.start()]
            return [Choice(head + _mention_of(path), path) for path in self._matching(mention[1].lstrip('"'))]
        return []

    def refresh(self) -> None:
        if not self._listing or (self._listing.done() and time.monotonic() - self._listed_at > _FRESH_SECONDS):
            self._listing = asyncio.create_task(self._list())

    async def _list(self) -> None:
        files = await asyncio.to_thread(_project_files, self._cwd)
        self._files, self._fuzzy = files, await asyncio.to_thread(Fuzzy, files)
        self._listed_at = time.monotonic()
        self._matching.cache_clear()
        self._changed()

    def _find_files(self, query: str) -> list[str]:
        """What the folder holds comes first, which also reaches ignored files and those outside the project."""
        folder, slash, start = query.rpartition("/")
        nearby = []
        with suppress(OSError, ValueError), os.scandir(self._cwd / os.path.expanduser(folder + slash)) as entries:
            visible = (item for item in entries if item.name.startswith(start) and (start or item.name[0] != "."))
            nearby = sorted(f"{folder}{slash}{item.name}{'/' * item.is_dir()}" for item in islice(visible, 500))
        found = [self._files[index] for index in self._fuzzy.find(query, _SUGGESTIONS)] if query else []
        return [path for path in dict.fromkeys(nearby + found) if path.isprintable()][:_SUGGESTIONS]


def _mention_of(path: str) -> str:
    """A folder's stays open, so that the user can go on into it."""
    quote = '"' * (" " in path)
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "


def _project_files(cwd: Path) -> list[str]:
    """Shortest first. The project's git settings must not make this run a program."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=3)
        return sorted(os.fsdecode(listed.stdout).split("\0")[:-1][:MAX_FILES], key=len)
    except (OSError, subprocess.SubprocessError):
        return sorted(_walk(cwd), key=len)


def _walk(cwd: Path) -> list[str]:
    files: list[str] = []
    deadline = time.monotonic() + 1  # the folder may be a whole home, or on a network
    for folder, folders, names in os.walk(cwd):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__")]
        prefix = "" if folder == str(cwd) else os.path.relpath(folder, cwd) + "/"
        files += [prefix + name for name in names]
        if len(files) > MAX_FILES or time.monotonic() > deadline:
            break
    return files
