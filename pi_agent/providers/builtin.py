"""The providers that ship with the agent, registered through the same hook as an installed plugin's."""

import os
from functools import partial
from pathlib import Path

from pi_agent.config.keys import Keys
from pi_agent.config.settings import Settings
from pi_agent.core.authoring import hookimpl
from pi_agent.core.provider import Provider, ProviderSource
from pi_agent.providers.table import known_ids, look_up


class BuiltinProviders:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._settings = settings
        self._keys = keys

    @hookimpl
    def register_providers(self) -> list[ProviderSource]:
        describe, ids = partial(look_up, "anthropic"), known_ids("anthropic")
        return [ProviderSource("anthropic", self._anthropic, describe, ids, self._needs, "ANTHROPIC_API_KEY")]

    def _needs(self) -> str:
        """Follows the SDK's credential chain: a key, a token, a named profile, federation, or a profile on disk."""
        folder = Path(os.environ.get("ANTHROPIC_CONFIG_DIR") or Path.home() / ".config/anthropic")
        variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")
        on_disk = any(os.path.isfile(folder / name) for name in ("active_config", "configs/default.json"))
        return "" if on_disk or any(map(self._keys.get, variables)) else "Set ANTHROPIC_API_KEY."

    def _anthropic(self) -> Provider:
        from pi_agent.providers.anthropic import AnthropicProvider

        return AnthropicProvider(self._keys.get("ANTHROPIC_API_KEY"), "ANTHROPIC_API_KEY", self._settings.stall_timeout)
