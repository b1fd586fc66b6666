"""The presets and the user's endpoints, registered through the same hook as an installed plugin's providers."""

import os
import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from pi_agent.api.decorators import hookimpl
from pi_agent.config.keys import Keys
from pi_agent.config.settings import Endpoint, Settings
from pi_agent.core.errors import explain
from pi_agent.core.provider import Model, Price, Provider, ProviderError, ProviderSource
from pi_agent.providers import lean_sdk, presets
from pi_agent.providers.table import known_ids, look_up
from pi_agent.providers.wire import ProviderAccess

_LOCAL_PATIENCE = 10  # a local server is silent while it loads a model and reads the prompt, which takes minutes
# The address and the id of the Chat models that take a tool in mid-conversation.
_KIMI = re.compile(r"https://api\.(moonshot\.(ai|cn)|kimi\.com)/\S* (kimi-)?k[3-9]")


class BuiltinProviders:
    """The plugin that offers a provider for each preset, and for each `[endpoints]` table in the settings."""

    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._settings = settings
        self._keys = keys

    @hookimpl
    def register_providers(self) -> list[ProviderSource]:
        names = presets.PRESETS | self._settings.endpoints
        return [_EndpointSource(name, self._endpoint(name), self._settings, self._keys).offer() for name in names]

    def _endpoint(self, name: str) -> Endpoint:
        """A provider's settings. The user's table overrides the preset, and the SDK's URL variable overrides both."""
        table = vars(self._settings.endpoints.get(name, Endpoint()))
        given = {key: value for key, value in table.items() if value is not None}
        url = os.environ.get(presets.URL_VARIABLES.get(name, ""), "").strip()
        if url:
            given["base_url"] = url
        return replace(presets.PRESETS.get(name, Endpoint(api="chat")), **given)


@dataclass
class _EndpointSource:
    """Describes the models of one endpoint, and connects to it."""

    name: str
    endpoint: Endpoint
    settings: Settings
    keys: Keys

    def offer(self) -> ProviderSource:
        ids = list(dict.fromkeys([*self.endpoint.models, *known_ids(self.name)]))
        key_variable = "" if self.name in presets.KEY_OPTIONAL else self.endpoint.key_env or ""
        return ProviderSource(self.name, self.connect, self.describe, ids, self.needs, key_variable)

    def needs(self) -> str:
        return presets.needs(self.name, self.endpoint, self.keys)

    def describe(self, model_id: str) -> Model:
        """What the table knows of a model, with whatever the endpoint's settings override."""
        given = self.endpoint
        model = look_up(self.name, model_id, given.api)
        appends = given.append_tools
        if appends is None and given.api == "chat" and _KIMI.match(f"{given.base_url} {model_id}"):
            appends = True
        if appends is not None and appends != model.inline_tools:
            model = replace(model, inline_tools=appends, inline_layout=2)
        model = replace(model, price=self._given_price() or model.price)
        context = given.context or model.context
        return replace(model, context=context, max_output=given.max_output or min(model.max_output, context // 2))

    def connect(self) -> Provider:
        needs = self.needs()
        if needs:
            raise ProviderError(f"{self.name} is not set up. {needs} `pi-agent demo` runs without a model.")
        try:
            return self._open(self._access())
        except Exception as error:  # such as a damaged profile, or a proxy variable that makes no sense
            raise ProviderError(f"{self.name} could not be set up: {explain(error)}") from error

    def _given_price(self) -> Price | None:
        given = self.endpoint
        if given.input_price is None or given.output_price is None:
            return None
        cache_read = given.cache_read_price
        if cache_read is None:
            cache_read = given.input_price
        cache_write = None if given.api == "anthropic" else given.input_price  # None adds Anthropic's premium
        return Price(given.input_price, given.output_price, cache_read, cache_write)

    def _access(self) -> ProviderAccess:
        url = self.endpoint.base_url
        if url is not None and urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("its base URL must begin with http:// or https://.")
        variable = self.endpoint.key_env
        key = self.keys.get(variable) if variable else None
        if key:
            advice = f"set {variable} to a valid one."
        elif variable:  # the platform's own library finds the credentials
            advice = ""
        else:
            advice = f"set key_env under [endpoints.{self.name}]."
        timeout = self.settings.stall_timeout
        if self._is_local():
            timeout *= _LOCAL_PATIENCE
        return ProviderAccess(self.name, url, key, advice, timeout, self.endpoint.max_output, self.settings.cache_ttl)

    def _is_local(self) -> bool:
        """Whether the model runs on this machine. A hosted preset that is on loopback is only behind a gateway."""
        if self.name in presets.PRESETS:
            return self.name in presets.LOCAL
        return urlsplit(self.endpoint.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")

    def _open(self, access: ProviderAccess) -> Provider:
        """Import the SDK that this endpoint needs, and make its client."""
        if self.endpoint.api != "anthropic":
            from pi_agent.providers.openai import OpenAIProvider

            return OpenAIProvider(access, self.endpoint.api)
        lean_sdk.install()
        if self.name in presets.CLOUDS:
            from pi_agent.providers.anthropic_clouds import CloudProvider

            return CloudProvider(access)
        from pi_agent.providers.anthropic import AnthropicProvider

        return AnthropicProvider(access)
