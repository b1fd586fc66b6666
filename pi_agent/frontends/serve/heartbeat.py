"""The heartbeat: an ordinary job, which the settings make, and whose prompt is HEARTBEAT.md as it is at each run."""

import re
from contextlib import suppress

from pi_agent.builtin.schedules.job import HEARTBEAT, MAX_CHARACTERS, Job, Task
from pi_agent.builtin.schedules.store import Jobs
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.config.paths import HEARTBEAT_FILE, Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_text, write_new

_TEMPLATE = b"# Heartbeat\n\n<!-- List what to check at each beat. While there is nothing, a beat costs nothing. -->\n"
_NOT_A_TASK = re.compile(r"<!--.*?-->|^#+ [^\n]*|^\s*[-*]( \[ \])?\s*$", re.DOTALL | re.MULTILINE)
_MEMORY_FILES = ("SOUL.md", "MEMORY.md")


def follow_setting(jobs: Jobs, setting: str | None, paths: Paths, now: float) -> None:
    """Make the job agree with the setting, which is an interval or a cron line. An unchanged one keeps its state."""
    known = jobs.find(HEARTBEAT)
    if not setting:
        jobs.forget(HEARTBEAT)
        return
    try:
        timing = Timing.parse(now, cron=setting) if " " in setting.strip() else Timing.parse(now, every=setting)
    except AgentError as error:
        raise AgentError(f"{paths.home / 'config.toml'}: heartbeat under [serve]: {error}") from None
    with suppress(FileExistsError):  # the sandbox can keep commands only from a file that exists
        write_new(paths.project / HEARTBEAT_FILE, _TEMPLATE, 0o644)
    if not known or str(known.timing) != str(timing):
        jobs.forget(HEARTBEAT)
        jobs.add(Job(timing, Task(f"Work through {HEARTBEAT_FILE}."), HEARTBEAT), now)


def heartbeat_prompt(paths: Paths, *, memory_is_loaded: bool) -> str:
    """Empty if the file lists nothing. Without the memory skill, the prompt brings the lasting memory itself."""
    checklist = _read(paths, HEARTBEAT_FILE)
    if not _NOT_A_TASK.sub("", checklist).strip():
        return ""
    parts = [f"This is the heartbeat. Work through {HEARTBEAT_FILE}, which follows.", checklist]
    for name in () if memory_is_loaded else _MEMORY_FILES:
        if text := _read(paths, name):
            parts.append(f"Your memory, from {name}:\n{text}")
    return "\n\n".join(parts)


def _read(paths: Paths, name: str) -> str:
    file = paths.project / name
    if not file.is_file():
        return ""
    if file.is_symlink():  # a command could have made it, to reach what the sandbox hides
        raise AgentError(f"{file} is a link, which the heartbeat does not follow. Put the text in the file itself.")
    return read_text(file, 5 * MAX_CHARACTERS).strip()
