"""The Messages API, through Anthropic's SDK: at Anthropic, or at any compatible server."""

import anthropic
import httpx2
import msgspec

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant
from pi_agent.core.provider import ProviderError, Request
from pi_agent.providers.anthropic_reply import ReplyReader
from pi_agent.providers.anthropic_request import build_body
from pi_agent.providers.transport import client_options, exchange
from pi_agent.providers.wire import ProviderAccess, ambient_headers


class AnthropicProvider:
    def __init__(self, access: ProviderAccess) -> None:
        self._access = access
        self._fallback = True
        self._headers: dict[str, str | anthropic.Omit] = {}
        key = access.key
        if access.name != "anthropic":
            # Given no key, the SDK would send Anthropic's own.
            key = key or "none"
            self._headers = dict.fromkeys(ambient_headers("ANTHROPIC_CUSTOM_HEADERS"), anthropic.omit)
            self._headers["Authorization"] = f"Bearer {key}"
        self._client = anthropic.AsyncAnthropic(api_key=key, **client_options(access))

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        fallback = request.model.fallback and self._fallback
        body, betas = build_body(request, fallback=fallback)
        headers = self._headers | ({"anthropic-beta": ",".join(betas)} if betas else {})
        # `post` takes ready bytes; `messages.create` would copy and model every message and event.
        content = msgspec.json.encode(body)
        sending = self._client.post(
            "/v1/messages", content=content, cast_to=httpx2.Response, stream=True, options={"headers": headers}
        )
        reader = ReplyReader(request.model, emit)
        try:
            return await exchange(anthropic, self._access, self._client.base_url, sending, reader)
        except ProviderError as error:
            error.usage = reader.usage()
            if not (fallback and error.kind == "fatal" and "fallback" in str(error)):
                raise
        self._fallback = False  # a gateway that does not know the beta
        return await self.complete(request, emit)

    async def close(self) -> None:
        await self._client.close()
