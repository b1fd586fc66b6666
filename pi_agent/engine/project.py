"""What belongs to a repository, whichever folder holds its files: its trust record, settings, packs and sessions."""

from pathlib import Path
from typing import Self

from pi_agent.config.paths import Paths
from pi_agent.config.settings import PROJECT_FILE, Settings, load_settings
from pi_agent.core.events import Emit
from pi_agent.core.files import decode_text
from pi_agent.engine.options import Options
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.packs.store import Packs
from pi_agent.extensions.trust import Trust
from pi_agent.session.locate import session_folder

_SETTINGS_IN_OPTIONS = ("effort", "max_turns", "max_cost", "permissions", "pass_env")


class Project:
    """`own_file` is its settings file, if it has one that the user trusts."""

    def __init__(self, paths: Paths, trust: Trust, own_file: Bundle | None, options: Options, emit: Emit) -> None:
        self.paths = paths
        self.trust = trust
        self.packs = Packs(paths, trust, emit)
        self._options = options
        self.settings = self._load_settings(own_file)

    @classmethod
    async def open(cls, options: Options, emit: Emit) -> Self:
        """Find the project and read its settings. Its own file counts only once the user trusts it."""
        paths = Paths.find(options.get("cwd"), options.get("home"))
        trust = Trust(paths, for_this_run=options.get("trust", False), unattended=options.get("unattended", False))
        own_file = _settings_file(paths)
        if own_file and not await trust.admit([own_file], options.get("ask"), emit):
            own_file = None
        return cls(paths, trust, own_file, options, emit)

    def newly_trusted_settings(self) -> Settings | None:
        """The settings with the project's file as it is now, if that is trusted and has not been read before."""
        own_file = _settings_file(self.paths)
        if own_file and own_file.digest != self._digest_read and self.trust.covers(own_file):
            return self._load_settings(own_file)
        return None

    def session_folder(self) -> Path:
        """Where its new sessions go."""
        return session_folder(self.paths, self.settings.session_dir)

    def _load_settings(self, own_file: Bundle | None) -> Settings:
        text = decode_text(own_file.files[PROJECT_FILE], self.paths.project / PROJECT_FILE) if own_file else None
        model = self._options.get("model")
        flags = {key: self._options.get(key) for key in _SETTINGS_IN_OPTIONS}
        settings = load_settings(self.paths, text, model=getattr(model, "name", model), **flags)
        self._digest_read = own_file.digest if own_file else ""
        return settings


def _settings_file(paths: Paths) -> Bundle | None:
    file = paths.project / PROJECT_FILE
    return Bundle.of_file(file) if file.is_file() else None
