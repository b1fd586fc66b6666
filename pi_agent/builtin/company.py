"""Tells the user and the model when another agent is open in the same folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pi_agent.api.decorators import hookimpl
from pi_agent.config.paths import Paths
from pi_agent.config.record_names import key_for
from pi_agent.core.files import abandoned_drafts, locked, new_draft_name, remove

_FOR_THE_MODEL = (
    "Another agent is open in this folder, so files may change under you. "
    "Leave alone the changes that you did not make: do not revert, stash or commit them."
)


class Company:
    """Finds the other agents in this folder. Each holds the lock on a file, which even `kill -9` releases."""

    def __init__(self, paths: Paths) -> None:
        self._folder = paths.home / "projects" / "open"
        self._suffix = f".{key_for(paths.project)}.locked"
        self._own: Path | None = None

    @contextmanager
    def present(self) -> Iterator[None]:
        """Be seen by other agents. A home that cannot be written is no reason not to start."""
        with ExitStack() as stack:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with locked(self._folder):  # or another agent could take the new file for abandoned
                    for file in abandoned_drafts(self._folder):
                        remove(file)
                    self._own = Path(f"{new_draft_name(self._folder)}.{os.getpid()}{self._suffix}")
                    stack.callback(remove, self._own)
                    stack.enter_context(locked(self._own))
            yield

    def others(self) -> list[str]:
        """The process ids of the other agents."""
        files = [file for file in self._folder.glob(f".*{self._suffix}") if file != self._own]
        return sorted(file.name.split(".")[2] for file in files if _is_held(file))

    def notice(self) -> str:
        """What to tell the user, or nothing if this agent is alone."""
        others = self.others()
        if not others:
            return ""
        return (
            f"Another agent is open in this folder (process {', '.join(others)}), and you share its files. "
            "--worktree gives you a copy of your own."
        )

    @hookimpl
    def system_prompt(self) -> str:
        return _FOR_THE_MODEL if self.others() else ""


def _is_held(file: Path) -> bool:
    try:
        with locked(file, shared=True, wait=False):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)
