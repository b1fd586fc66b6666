"""What belongs to no one project: keys, providers and installed plugins."""

from functools import cached_property

import pluggy

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Settings
from pi_agent.core.events import Emit, Notice
from pi_agent.core.exiting import QuickExit
from pi_agent.engine.models import Models
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.registry import Registry

ENTRY_POINTS = "pi_agent"


class Host:
    """Holds the keys, the providers and the installed plugins.

    It reads only settings that no project can change. Plugins load on first use, which most commands never reach.
    """

    def __init__(self, paths: Paths, settings: Settings, emit: Emit) -> None:
        self.keys = Keys(paths, settings)
        self._settings = settings
        self._emit = emit

    @cached_property
    def registry(self) -> Registry:
        """The built-in providers, and the plugins that installed packages declare."""
        from importlib.metadata import entry_points

        from pi_agent.providers.builtin import BuiltinProviders

        registry = Registry(self._emit)
        registry.add("providers", BuiltinProviders(self._settings, self.keys), Rank.BUILT_IN)
        for name in entry_points(group=ENTRY_POINTS).names:
            try:
                registry.add(f"installed:{name}", _load_installed(name), Rank.INSTALLED)
            except Exception as error:
                self._emit(Notice(f"The installed plugin {name!r} failed to load: {error!r}", "warning"))
        return registry

    @cached_property
    def models(self) -> Models:
        return Models(self.registry.providers)

    async def close(self) -> None:
        if "models" in vars(self):
            await self.models.close()


def _load_installed(name: str) -> object:
    """Load one installed plugin. Each is loaded alone, so that a broken package costs only itself."""
    QuickExit.is_safe = False
    manager = pluggy.PluginManager("pi_agent")
    manager.load_setuptools_entrypoints(ENTRY_POINTS, name)
    return manager.get_plugin(name)
