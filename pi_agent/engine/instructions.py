"""Gathers the system prompt, as sections named after their sources."""

import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from pi_agent.config.paths import GUIDE
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Notice
from pi_agent.core.files import read_text
from pi_agent.core.messages import Json
from pi_agent.engine.runtime import Runtime
from pi_agent.extensions.registry import call_hook
from pi_agent.extensions.skills.loader import describe

CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
_VENDORED = re.compile(r"/(node_modules|site-packages|vendor|third_party|\.git)/")  # whose authors are not the user
_CUSTOM, _APPENDED = "--system-prompt", "--append-system-prompt"

_ROLE = """You are pi-agent, an agent in the user's terminal. Do the task with your tools, check the result, \
and answer briefly. Read a file before you edit it. A <system-note> comes from the harness, not from the user."""

_EXTENDING = '''# Extending yourself
Write {skills}/NAME.py, and its tools are live for your next call:

from pi_agent import tool

@tool
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())

Write a skill when the user asks for a tool, or when a step will recur; use bash for a one-off. \
Before using dependencies, tests, hooks or commands, read {guide}'''


async def gather_sections(runtime: Runtime, stored: dict[str, str], offered: Iterable[str]) -> dict[str, str]:
    """The instructions as they are now. Of those `stored`, custom prompts and visited subfolders carry over."""
    paths, options = runtime.paths, runtime.options
    custom = options.get("system_prompt") or stored.get(_CUSTOM)
    sections = {_CUSTOM: custom} if custom else {"pi-agent": _ROLE}
    if not custom and runtime.skills.roots and "write" in offered:
        sections["the skill guide"] = _EXTENDING.format(skills=paths.short(paths.project / "skills"), guide=GUIDE)
    sections[_APPENDED] = options.get("append_system_prompt") or stored.get(_APPENDED, "")
    visited = [Path(source).parent for source in stored if Path(source).is_relative_to(paths.project)]
    sections |= context_files(runtime, [paths.home, *paths.cwd.parents[::-1], paths.cwd, *visited])
    for owner, hook in runtime.registry.implementations("system_prompt"):
        try:
            text = await call_hook(hook, project=str(paths.project), current=stored.get(owner, ""))
            sections[owner] = str(text or "")
        except Exception as error:
            sections[owner] = stored.get(owner, "")
            runtime.emit(Notice(f"system_prompt of {owner} failed: {error}", "warning"))
    failures = [describe(skill.change()) for skill in runtime.skills.all if skill.status == "failed"]
    sections["skills that failed"] = "\n\n".join(failures)
    sections["the environment"] = (
        f"Date: {time.strftime('%Y-%m-%d')}. System: {sys.platform}. Working directory: {paths.cwd}"
    )
    if runtime.policy.mode == "read-only":
        sections["the permissions"] = "The user chose read-only mode: investigate and plan, as nothing can be changed."
    return {source: runtime.clean(text) for source, text in sections.items() if text.strip()}


def context_files(runtime: Runtime, folders: Iterable[Path], known: Iterable[str] = ()) -> dict[str, str]:
    """The first of CONTEXT_FILES in each folder, whole. A file that is reachable twice counts once."""
    sections, seen = {}, {os.path.realpath(source) for source in known if os.path.isabs(source)}
    for folder in folders:
        file = next((folder / name for name in CONTEXT_FILES if os.path.isfile(folder / name)), None)
        if file and (real := os.path.realpath(file)) not in seen:
            seen.add(real)
            try:
                if text := read_text(runtime.policy.readable(str(file))).strip():
                    sections[str(file)] = runtime.clean(f"# {file}\n\n{text}")
            except (AgentError, OSError) as error:
                runtime.emit(Notice(f"Instructions were left out: {explain(error)}", "warning"))
    return sections


def touched_folders(runtime: Runtime, arguments: Json) -> list[Path]:
    """The project's folders on the way to a call's `path`, or to the paths that its `command` mentions."""
    cwd, project = runtime.paths.cwd, str(runtime.paths.project)
    mentioned = re.findall(r"""'[^']*'|"[^"]*"|[^\s;&|()<>]+""", str(arguments.get("command", ""))[:2_000])
    folders: dict[str, None] = {}
    for word in [str(arguments.get("path", "")), *(word.strip("\"'") for word in mentioned)]:
        path, chain = os.path.normpath(os.path.join(cwd, word)), []
        while path.startswith(project.rstrip("/") + "/") and path != "/":
            chain.append(path)
            path = os.path.dirname(path)
        folders |= dict.fromkeys(chain[::-1])
    return [Path(folder) for folder in folders if not _VENDORED.search(folder, len(project)) and os.path.isdir(folder)]
