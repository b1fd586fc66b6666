"""Gathers the system prompt, as sections named after their sources."""

import os
import sys
import time
from collections.abc import Collection

from pi_agent.config.paths import GUIDE, Paths
from pi_agent.engine.scope import Scope
from pi_agent.engine.tool_choice import allowed_tools
from pi_agent.extensions.skills.skill import describe

_CUSTOM = "--system-prompt"
_APPENDED = "--append-system-prompt"

_ROLE = """You are pi-agent, an agent in the user's terminal. Do the task with your tools, check the result, \
and answer briefly. Read a file before you edit it. A <system-note> comes from the harness, not from the user."""

# It has no example, since a small model would copy one whatever its task.
_EXTENDING = """Only if the user asks for a new tool, or a step will recur, write {skills}/NAME.py: each typed \
function with a docstring and `@tool` (from pi_agent) is live for your next call. Such a skill can also enforce a \
standing rule, react to events, set a timer or show a status; for those, or for dependencies, first read {guide}"""

# Without its second line, a small model makes up an absolute path.
_ENVIRONMENT = """Date: {today}. System: {system}. Working directory: {cwd}
Paths are relative to it, so pass a file's name as the user gave it."""

_ONE_SHOT = "The process ends with your answer, and so do background jobs and timers. Wait for any that you need."
_READ_ONLY = "The user chose read-only mode: investigate and plan, as nothing can be changed."


async def gather_sections(scope: Scope) -> dict[str, str]:
    """The instructions as they are now. A custom prompt carries over from the stored ones."""
    live = scope.live
    stored = scope.conversation.history.sections
    custom = live.options.get("system_prompt") or stored.get(_CUSTOM)
    sections = {_CUSTOM: custom} if custom else {"pi-agent": _ROLE}
    if not custom and live.checkout.skills.roots and _can_write(scope):
        folder = live.paths.short(live.paths.project / "skills")
        sections["the skill guide"] = _EXTENDING.format(skills=folder, guide=GUIDE)
    sections[_APPENDED] = live.options.get("append_system_prompt") or stored.get(_APPENDED, "")
    sections |= await _from_plugins(scope, None)
    failed = [skill for skill in live.checkout.skills.all if skill.status == "failed"]
    sections["skills that failed"] = "\n\n".join(describe(skill.change()) for skill in failed)
    today = time.strftime("%Y-%m-%d")
    sections["the environment"] = _ENVIRONMENT.format(today=today, system=sys.platform, cwd=live.paths.cwd)
    sections["the project's .venv"] = _virtual_environment(live.paths)
    if live.options.get("one_shot"):
        sections["the one-off run"] = _ONE_SHOT
    if live.checkout.policy.mode == "read-only":
        sections["the permissions"] = _READ_ONLY
    elif live.policy.mode == "read-only":
        sections["the permissions"] = f"Nothing can be changed until the skill {live.policy.narrowed_by} allows it."
    scope.conversation.stale_instructions.clear()
    return _cleaned(scope, sections)


async def refresh_stale_sections(scope: Scope) -> None:
    """In mid-run, ask again the plugins that are new or have asked for it."""
    conversation = scope.conversation
    stale = set(conversation.stale_instructions)
    if stale:
        changed = dict.fromkeys(stale, "") | await _from_plugins(scope, stale)
        conversation.stale_instructions -= stale
        conversation.record_instructions(_cleaned(scope, conversation.history.sections | changed))


async def _from_plugins(scope: Scope, only: Collection[str] | None) -> dict[str, str]:
    """A plugin whose hook fails keeps the text that it had."""
    stored = scope.conversation.history.sections
    arguments = {"project": str(scope.live.paths.project), "sections": stored}
    outcome = await scope.call_hook(
        "system_prompt", arguments, only=only, own_arguments=lambda owner: {"current": stored.get(owner, "")}
    )
    sections: dict[str, str] = {}
    for owner, answer in outcome.answers.items():
        sections |= answer if isinstance(answer, dict) else {owner: answer}
    return sections | {owner: stored.get(owner, "") for owner in outcome.failed}


def _virtual_environment(paths: Paths) -> str:
    """Name the nearest .venv, or the first `pytest` would not be found."""
    for folder in paths.folders_up_to_project:
        if (folder / ".venv" / "pyvenv.cfg").exists():
            programs = os.path.relpath(folder / ".venv" / "bin", paths.cwd)
            return f"The project has a virtual environment. Run its Python and its tools from {programs}/."
    return ""


def _can_write(scope: Scope) -> bool:
    """Once the guide is named it stays so, or a plugin that narrows the tools for a while would take it away."""
    return "write" in allowed_tools(scope) or "the skill guide" in scope.conversation.history.sections


def _cleaned(scope: Scope, sections: dict[str, str]) -> dict[str, str]:
    return {source: scope.live.checkout.clean(text) for source, text in sections.items() if text.strip()}
