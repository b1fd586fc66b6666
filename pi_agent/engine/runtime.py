"""Everything that an agent and its sub-agents share, built once."""

from importlib.metadata import entry_points
from types import SimpleNamespace

from pi_agent.api.decorators import hookimpl
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.builtin.files.tools import FileTools
from pi_agent.builtin.shell import ShellTools
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Settings
from pi_agent.core.events import Notice
from pi_agent.engine.budget import Budget
from pi_agent.engine.bus import Bus
from pi_agent.engine.models import Models
from pi_agent.engine.options import Options
from pi_agent.engine.workspace import Workspace
from pi_agent.extensions.mcp.servers import Servers
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.trust import Trust
from pi_agent.providers.builtin import BuiltinProviders
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.locate import session_folder


class Runtime(Workspace):
    def __init__(self, options: Options, paths: Paths, settings: Settings, trust: Trust, bus: Bus) -> None:
        super().__init__(options, paths, settings, trust, bus)
        self.budget = Budget(settings.max_turns, settings.max_cost, bus.emit)
        self.checkpoints = Checkpoints(paths, bus.emit, settings.checkpoints)
        self.session_folder = session_folder(paths, settings.session_dir) if options.get("store", True) else None
        self.servers = Servers(paths, self.keys, self.launcher, self.registry, bus.emit)
        self._add_plugins()
        self.models = Models(self.registry.providers)
        bus.forward_to(self.registry)

    def _add_plugins(self) -> None:
        add, options = self.registry.add, self.options
        seen = SeenFiles(self.paths, stored=options.get("store", True))
        add("files", FileTools(self.policy, self.consent, self.secrets, seen), Rank.BUILT_IN)
        add("shell", ShellTools(self.launcher, seen), Rank.BUILT_IN)
        add("providers", BuiltinProviders(self.settings, self.keys), Rank.BUILT_IN)
        if functions := options.get("tools"):
            add("the program", SimpleNamespace(register_tools=hookimpl(lambda: functions)), Rank.PROGRAM)
        for index, plugin in enumerate([*options.get("plugins", ()), options.get("model")]):
            if plugin and not isinstance(plugin, str):
                add(f"plugin {index + 1}", plugin, Rank.PROGRAM)
        for point in entry_points(group="pi_agent"):
            try:
                add(f"installed:{point.name}", point.load(), Rank.INSTALLED)
            except Exception as error:
                self.registry.remove(f"installed:{point.name}")
                self.emit(Notice(f"The installed plugin {point.name!r} failed to load: {error!r}", "warning"))

    async def close(self) -> None:
        await self.bus.close()
        await self.checkpoints.close()
        await self.servers.close()
        await super().close()
        await self.models.close()
