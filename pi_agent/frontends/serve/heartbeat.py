"""The heartbeat: a job that the settings make. At each run, it reads its prompt from HEARTBEAT.md."""

import re
from contextlib import suppress

from pi_agent.builtin.schedules.job import HEARTBEAT, MAX_CHARACTERS, ScheduledJob, Task
from pi_agent.builtin.schedules.store import Schedule
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.config.paths import HEARTBEAT_FILE, Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_text, write_new

_TEMPLATE = b"# Heartbeat\n\n<!-- List what to check at each beat. While there is nothing, a beat costs nothing. -->\n"
_NOT_A_TASK = re.compile(r"<!--.*?-->|^#+ [^\n]*|^\s*[-*]( \[ \])?\s*$", re.DOTALL | re.MULTILINE)
_MEMORY_FILES = ("SOUL.md", "MEMORY.md")


def follow_setting(jobs: Schedule, setting: str | None, paths: Paths, now: float) -> None:
    """Make the job agree with the setting, which is an interval or a cron line. If it does, it keeps its state."""
    if not setting:
        jobs.forget(HEARTBEAT)
        return
    try:
        timing = _parse_timing(setting, now)
    except AgentError as error:
        raise AgentError(f"{paths.home / 'config.toml'}: heartbeat under [serve]: {error}") from None
    with suppress(FileExistsError):  # the sandbox can protect only a file that exists
        write_new(paths.project / HEARTBEAT_FILE, _TEMPLATE, 0o644)
    known = jobs.find(HEARTBEAT)
    if not known or str(known.timing) != str(timing):
        jobs.forget(HEARTBEAT)
        jobs.add(ScheduledJob(timing, Task(f"Work through {HEARTBEAT_FILE}."), HEARTBEAT), now)


def heartbeat_prompt(paths: Paths, *, memory_is_loaded: bool) -> str:
    """The prompt for a beat, or "" if the file lists nothing. It holds the memory files, unless a skill loads them."""
    checklist = _read(paths, HEARTBEAT_FILE)
    if not _NOT_A_TASK.sub("", checklist).strip():
        return ""
    parts = [f"This is the heartbeat. Work through {HEARTBEAT_FILE}, which follows.", checklist]
    if not memory_is_loaded:
        for name in _MEMORY_FILES:
            text = _read(paths, name)
            if text:
                parts.append(f"Your memory, from {name}:\n{text}")
    return "\n\n".join(parts)


def _parse_timing(setting: str, now: float) -> Timing:
    if " " in setting.strip():
        return Timing.parse(now, cron=setting)
    return Timing.parse(now, every=setting)


def _read(paths: Paths, name: str) -> str:
    file = paths.project / name
    if not file.is_file():
        return ""
    if file.is_symlink():  # a command could have made it, to reach what the sandbox hides
        raise AgentError(f"{file} is a link, which the heartbeat does not follow. Put the text in the file itself.")
    return read_text(file, 5 * MAX_CHARACTERS).strip()
