"""Which skills the user has switched off. It is a file of its own, so that a running agent can watch it cheaply."""

import os
from pathlib import Path

from pi_agent.config.documents import load_toml, save_toml
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked

FORMAT = 1


class Switches:
    """Reads and changes `disabled.toml`."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stamp: tuple[int, int] | None = None
        self._disabled: frozenset[str] = frozenset()

    def disabled(self) -> frozenset[str]:
        """The record keys of the disabled skills. It costs one stat, unless the file has changed."""
        try:
            status = os.stat(self._file)
        except FileNotFoundError:
            return frozenset()
        stamp = (status.st_ino, status.st_mtime_ns)
        if stamp != self._stamp:
            self._disabled = self._read()
            self._stamp = stamp
        return self._disabled

    def set(self, skill: str, *, enabled: bool) -> None:
        self._file.parent.mkdir(mode=0o700, exist_ok=True)
        with locked(self._file.parent):
            disabled = self._read() - {skill}
            if not enabled:
                disabled |= {skill}
            save_toml(self._file, FORMAT, {"disabled": sorted(disabled)})
        self._stamp = None

    def _read(self) -> frozenset[str]:
        listed = load_toml(self._file, FORMAT).get("disabled", [])
        if not (isinstance(listed, list) and all(isinstance(item, str) for item in listed)):
            raise AgentError(f"{self._file} is damaged: `disabled` must be a list of strings. Mend it, or delete it.")
        return frozenset(listed)
