"""Puts AGENTS.md files in the system prompt: those above the working directory, and those of folders that get used."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import read_text
from pi_agent.core.mentions import mentioned_files

FILE_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # the first that a folder has
MAX_BYTES = 1_000_000
MAX_IMPORTS = 50
_CODE = re.compile(r"^ *(```|~~~).*?^ *\1|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_VENDORED = re.compile(r"/(node_modules|site-packages|vendor|third_party|\.git)/")  # whose authors are not the user
_WORDS = re.compile(r"""'[^']*'|"[^"]*"|[^\s;&|()<>]+""")


class InstructionFiles:
    """Gives each instruction file a section of the system prompt.

    Args:
        readable: Resolves a path, and raises AgentError if it leads to something that tools may not read.
    """

    def __init__(self, paths: Paths, readable: Callable[[str], Path]) -> None:
        self._paths = paths
        self._readable = readable
        self._newly_used: dict[str, list[Path]] = {}  # by session: folders with a file that it has not been given
        self._given: dict[str, set[str]] = {}

    @hookimpl
    def system_prompt(self, sections: dict[str, str], context: Context) -> dict[str, str]:
        paths = self._paths
        used_earlier = [Path(source).parent for source in sections if Path(source).is_relative_to(paths.project)]
        newly_used = self._newly_used.pop(context.session_id, [])
        files = _files_in([paths.home, *reversed(paths.cwd.parents), paths.cwd, *used_earlier, *newly_used])
        self._given[context.session_id] = {os.path.realpath(file) for file in files}
        texts = {str(file): self._with_imports(file, context) for file in files}
        return {name: f"# {name}\n\n{text}" for name, text in texts.items() if text}

    @hookimpl
    def after_tool_call(self, arguments: dict[str, Any], nested: bool, context: Context) -> None:
        """Have the prompt refreshed when a call enters a folder with instructions of its own."""
        if nested:
            return
        given = self._given.get(context.session_id, set())
        for file in _files_in(self._folders_named_in(arguments)):
            if os.path.realpath(file) not in given:
                self._newly_used.setdefault(context.session_id, []).append(file.parent)
                context.refresh_instructions()

    @hookimpl
    async def on_end(self) -> None:
        """Forget the ended session, as this object outlasts `/new`."""
        self._newly_used.clear()
        self._given.clear()

    def _with_imports(self, file: Path, context: Context) -> str:
        """A file's text. That of a CLAUDE.md is followed by the files that it names as `@path`, and by theirs."""
        text = self._read(file, context)
        if file.name != "CLAUDE.md":
            return text
        parts = [text]
        seen = {file.resolve()}
        pending = self._imports(file, text, context)
        while pending:
            imported = pending.pop(0)
            if imported in seen:
                continue
            if len(seen) > MAX_IMPORTS or sum(map(len, parts)) > MAX_BYTES:
                context.warn(f"{imported} was left out: {file} may import {MAX_IMPORTS} files, and 1 MB in all.")
                break
            seen.add(imported)
            text = self._read(imported, context)
            if text:
                parts.append(f"# {imported}\n\n{text}")
                pending += self._imports(imported, text, context)
        return "\n\n".join(parts)

    def _imports(self, file: Path, text: str, context: Context) -> list[Path]:
        """The files that a text imports. A project's file may be a stranger's, so it can import none from outside."""
        project = self._paths.project
        imports = []
        for name in mentioned_files(_CODE.sub(" ", text), file.parent):
            path = (file.parent / os.path.expanduser(name)).resolve()
            if file.is_relative_to(project) and not path.is_relative_to(project):
                context.warn(f"{file} imports {name}, which is outside the project and was left out.")
            else:
                imports.append(path)
        return imports

    def _read(self, file: Path, context: Context) -> str:
        """A file's text. One that cannot be read gives a warning, and one that is too large stops the run."""
        try:
            path = self._readable(str(file))
            size = path.stat().st_size
            if size <= MAX_BYTES:
                return read_text(path).strip()
            # To go on without the user's rules would be worse than to stop.
            context.stop(f"{file} has {size:,} bytes, and instructions may have {MAX_BYTES:,}. Shorten it.")
        except (AgentError, OSError) as error:
            context.warn(f"Instructions were left out: {explain(error)}")
        return ""

    def _folders_named_in(self, arguments: dict[str, Any]) -> list[str]:
        """The project's folders on the way to a call's `path`, or to the paths that its `command` mentions."""
        project = str(self._paths.project).rstrip("/")
        words = [word.strip("\"'") for word in _WORDS.findall(str(arguments.get("command", ""))[:2_000])]
        folders: dict[str, None] = {}
        for word in [str(arguments.get("path", "")), *words]:
            path = os.path.normpath(os.path.join(self._paths.cwd, word))
            chain = []
            while path.startswith(f"{project}/") and path != "/":
                chain.append(path)
                path = os.path.dirname(path)
            folders |= dict.fromkeys(reversed(chain))
        return [folder for folder in folders if not _VENDORED.search(folder, len(project)) and os.path.isdir(folder)]


def _files_in(folders: Iterable[Path | str]) -> list[Path]:
    """Each folder's instruction file. One that can be reached in two ways counts once."""
    files: dict[str, Path] = {}
    for folder in folders:
        candidates = (os.path.join(folder, name) for name in FILE_NAMES)
        file = next(filter(os.path.isfile, candidates), None)
        if file:
            files.setdefault(os.path.realpath(file), Path(file))
    return list(files.values())
