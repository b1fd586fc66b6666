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

_MAX_FILES = 200_000
_SUGGESTIONS = 50
_FOLDER_ENTRIES = 500  # looked at, of a folder that the user has typed
_LONGEST_MENTION = 500
_FRESH_SECONDS = 5.0
_MENTION = re.compile(r'(?<!\S)@("[^"\n]*|[^\s"]*)$')


class Completer:
    """Suggests commands and files. It lists the files in a thread, and calls `changed` when a new list is ready."""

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
        """The choices for the text before the cursor. The value of each is what that text would become."""
        if re.fullmatch(r"/[^\s/]*", before):
            return self._suggest_commands(before[1:])
        mention = _MENTION.search(before, max(0, len(before) - _LONGEST_MENTION))
        if not mention:
            return []
        self.refresh()
        head = before[: mention.start()]
        return [Choice(head + _mention_of(path), path) for path in self._matching(mention[1].lstrip('"'))]

    def refresh(self) -> None:
        """Start to list the files, unless the list is fresh or is being made."""
        if not self._listing or (self._listing.done() and time.monotonic() - self._listed_at > _FRESH_SECONDS):
            self._listing = asyncio.create_task(self._list())

    def _suggest_commands(self, query: str) -> list[Choice]:
        commands = sorted(self._commands().values(), key=lambda item: (item.name != "help", item.name))
        found = [commands[index] for index in Fuzzy(command.name for command in commands).find(query)]
        return [Choice(f"/{command.name} ", f"/{command.name}", command.description) for command in found]

    async def _list(self) -> None:
        files = await asyncio.to_thread(_project_files, self._cwd)
        self._fuzzy = await asyncio.to_thread(Fuzzy, files)
        self._files = files
        self._listed_at = time.monotonic()
        self._matching.cache_clear()
        self._changed()

    def _find_files(self, query: str) -> list[str]:
        """The entries of the folder that was typed, and then the project's files that match."""
        paths = _entries_beginning_with(query, self._cwd)
        if query:
            paths += [self._files[index] for index in self._fuzzy.find(query, _SUGGESTIONS)]
        return [path for path in dict.fromkeys(paths) if path.isprintable()][:_SUGGESTIONS]


def _entries_beginning_with(query: str, cwd: Path) -> list[str]:
    """Completes a path as a shell would. This also reaches ignored files, and those outside the project."""
    start = query.rpartition("/")[2]
    folder = query.removesuffix(start)
    paths = []
    with suppress(OSError, ValueError), os.scandir(cwd / os.path.expanduser(folder)) as entries:
        matching = (entry for entry in entries if entry.name.startswith(start))
        visible = (entry for entry in matching if start or not entry.name.startswith("."))
        for entry in islice(visible, _FOLDER_ENTRIES):
            paths.append(f"{folder}{entry.name}/" if entry.is_dir() else folder + entry.name)
    return sorted(paths)


def _mention_of(path: str) -> str:
    """The path as it is typed after `@`. That of a folder is not closed, so that the user can go on into it."""
    quote = '"' if " " in path else ""
    if path.endswith("/"):
        return f"@{quote}{path}"
    return f"@{quote}{path}{quote} "


def _project_files(cwd: Path) -> list[str]:
    """The files that git does not ignore, shortest path first. Outside a repository, those that a walk finds."""
    # Without fsmonitor, so that the project's git settings cannot make this run a program.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=3)
        return sorted(os.fsdecode(listed.stdout).split("\0")[:-1][:_MAX_FILES], key=len)
    except (OSError, subprocess.SubprocessError):
        return sorted(_walk(cwd), key=len)


def _walk(cwd: Path) -> list[str]:
    """As many files as can be found in a second, without hidden folders and caches."""
    files: list[str] = []
    deadline = time.monotonic() + 1  # the folder may be a whole home, or on a network
    for folder, folders, names in os.walk(cwd):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__")]
        prefix = "" if folder == str(cwd) else os.path.relpath(folder, cwd) + "/"
        files += [prefix + name for name in names]
        if len(files) > _MAX_FILES or time.monotonic() > deadline:
            break
    return files
