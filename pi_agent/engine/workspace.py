"""A project's settings, permissions and skills: all that can be used with no model and no session."""

from typing import Self

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.secrets import Secrets
from pi_agent.config.settings import PROJECT_FILE, Settings, load_settings
from pi_agent.core.events import SkillChanged
from pi_agent.core.files import decode_text
from pi_agent.core.text import well_formed
from pi_agent.engine.bus import Bus
from pi_agent.engine.options import Options
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.cache.cleaning import Housekeeping
from pi_agent.extensions.discovery import Root, own_roots
from pi_agent.extensions.packs.store import Packs
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.skills.loader import Skills
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.pool import Workers
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool


class Workspace:
    def __init__(self, options: Options, paths: Paths, settings: Settings, trust: Trust, bus: Bus) -> None:
        self.options = options
        self.paths = paths
        self.settings = settings
        self.trust = trust
        self.bus = bus
        self.emit = bus.emit
        self.housekeeping = Housekeeping(paths)
        self.keys = Keys(paths, settings)
        self.secrets = Secrets(paths, self.keys)
        self.policy = Policy(paths, settings)
        self.consent = Consent(options.get("ask"))
        self.sandboxes = SandboxPool(bus.emit)
        self.launcher = Launcher(self.policy, self.consent, self.keys, self.secrets, self.sandboxes)
        self.registry = Registry(bus.emit)
        self.packs = Packs(paths, trust, bus.emit)
        self.skills = Skills(self.registry, trust, Workers(paths, self.keys, self.launcher, bus.emit))

    @classmethod
    async def create(cls, options: Options) -> Self:
        bus = Bus()
        if listener := options.get("on_event"):
            bus.listeners.append(listener)
        paths = Paths.find(options.get("cwd"), options.get("home"))
        trust = Trust(paths, for_this_run=options.get("trust", False))
        project_text = None
        if (file := paths.project / PROJECT_FILE).is_file():
            bundle = Bundle.of_file(file)
            if await trust.admit([bundle], options.get("ask"), bus.emit):
                project_text = decode_text(bundle.files[PROJECT_FILE], file)
        model = options.get("model")
        flags = {key: options.get(key) for key in ("effort", "max_turns", "max_cost", "permissions", "pass_env")}
        settings = load_settings(paths, project_text, model=getattr(model, "name", model), **flags)
        return cls(options, paths, settings, trust, bus)

    def clean(self, text: str) -> str:
        """Text from outside, made fit to store and to send."""
        return well_formed(self.secrets.blank(text))

    def roots(self) -> list[Root]:
        return own_roots(self.paths) + self.packs.roots() if self.options.get("skills", True) else []

    async def load_skills(self, *, retry: bool = False) -> list[SkillChanged]:
        return await self.skills.set_roots(self.roots(), retry=retry)

    async def close(self) -> None:
        await self.skills.workers.close()
        await self.sandboxes.close()
        await self.housekeeping.close()
