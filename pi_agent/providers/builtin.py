"""The providers that ship with the agent, registered through the same hook as an installed plugin's."""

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
        return [
            ProviderSource("anthropic", self._anthropic, lambda id: look_up("anthropic", id), known_ids("anthropic"))
        ]

    def _anthropic(self) -> Provider:
        from pi_agent.providers.anthropic import AnthropicProvider

        return AnthropicProvider(self._keys.get("ANTHROPIC_API_KEY"), "ANTHROPIC_API_KEY", self._settings.stall_timeout)
