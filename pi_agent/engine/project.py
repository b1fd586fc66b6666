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
    def __init__(self, paths: Paths, settings: Settings, trust: Trust, emit: Emit) -> None:
        self.paths = paths
        self.settings = settings
        self.trust = trust
        self.packs = Packs(paths, trust, emit)

    @classmethod
    async def open(cls, options: Options, emit: Emit) -> Self:
        """Find the project and read its settings. Its own file counts only once the user trusts it."""
        paths = Paths.find(options.get("cwd"), options.get("home"))
        trust = Trust(paths, for_this_run=options.get("trust", False), unattended=options.get("unattended", False))
        own_settings = None
        file = paths.project / PROJECT_FILE
        if file.is_file():
            bundle = Bundle.of_file(file)
            if await trust.admit([bundle], options.get("ask"), emit):
                own_settings = decode_text(bundle.files[PROJECT_FILE], file)
        model = options.get("model")
        flags = {key: options.get(key) for key in _SETTINGS_IN_OPTIONS}
        settings = load_settings(paths, own_settings, model=getattr(model, "name", model), **flags)
        return cls(paths, settings, trust, emit)

    def session_folder(self) -> Path:
        """Where its new sessions go."""
        return session_folder(self.paths, self.settings.session_dir)
