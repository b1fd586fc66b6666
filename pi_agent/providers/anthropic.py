"""The Messages API, through Anthropic's SDK: at Anthropic, or at any compatible server."""

from typing import Any

import anthropic
import httpx2
import msgspec

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant, Json
from pi_agent.core.provider import ProviderError, Request
from pi_agent.providers.anthropic_reply import ReplyReader
from pi_agent.providers.anthropic_request import build_body, extras_for
from pi_agent.providers.transport import exchange, open_client
from pi_agent.providers.wire import ProviderAccess, ambient_headers


class MessagesProvider:
    """A connection to a server of the Messages API. A subclass says how its SDK client sends a request."""

    def __init__(self, access: ProviderAccess, client: Any) -> None:
        self._access = access
        self._client = client
        self._refused: set[str] = set()  # the optional parts of a request that this server does not know

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        """Get a reply. If the server refuses an optional part of the request, do without that part from then on."""
        extras = extras_for(request) - self._refused
        body, betas = build_body(request, extras, self._access.cache_ttl)
        reader = ReplyReader(request.model, emit, self._access.cache_ttl)
        sending = self._send(request, body, betas)
        try:
            return await exchange(anthropic, self._access, self._client.base_url, sending, reader)
        except ProviderError as error:
            error.usage = reader.usage()
            blamed = {extra for extra in extras if extra in str(error)}
            if error.kind != "fatal" or not blamed:
                raise
        self._refused |= blamed
        for turn in request.turns:
            turn.wire = None  # it was encoded with that part
        return await self.complete(request, emit)

    async def _send(self, request: Request, body: Json, betas: list[str]) -> httpx2.Response:
        raise NotImplementedError

    async def close(self) -> None:
        await self._client.close()


class AnthropicProvider(MessagesProvider):
    """A connection to Anthropic, or to a server that imitates it. The latter gets none of Anthropic's credentials."""

    def __init__(self, access: ProviderAccess) -> None:
        ambient = ambient_headers("ANTHROPIC_CUSTOM_HEADERS")
        self._headers: dict[str, str | anthropic.Omit] = {}
        self._users_betas: list[str] = []
        key = access.key
        if access.name == "anthropic":
            self._users_betas = [value for name, value in ambient.items() if name.lower() == "anthropic-beta"]
        else:
            key = key or "none"  # given no key, the SDK would send Anthropic's own
            self._headers = dict.fromkeys(ambient, anthropic.omit)
            self._headers["Authorization"] = f"Bearer {key}"
        super().__init__(access, open_client(anthropic.AsyncAnthropic, access, api_key=key))

    async def _send(self, request: Request, body: Json, betas: list[str]) -> httpx2.Response:
        headers = dict(self._headers)
        if betas:
            headers["anthropic-beta"] = ",".join([*self._users_betas, *betas])
        # `post` takes ready bytes; `messages.create` would copy and model every message and event.
        content = msgspec.json.encode(body)
        response: httpx2.Response = await self._client.post(
            "/v1/messages", content=content, cast_to=httpx2.Response, stream=True, options={"headers": headers}
        )
        return response
