"""The Messages API at Bedrock, Vertex and Foundry. Their clients rewrite each request, so they need it as data."""

from typing import Any

import anthropic
import httpx2
import msgspec

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant, Opaque
from pi_agent.core.provider import Request
from pi_agent.providers.anthropic_reply import ReplyReader
from pi_agent.providers.anthropic_request import build_body
from pi_agent.providers.transport import client_options, exchange
from pi_agent.providers.wire import ProviderAccess, ambient_headers

Client = anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex | anthropic.AsyncAnthropicFoundry


class CloudProvider:
    def __init__(self, access: ProviderAccess) -> None:
        self._access = access
        options = client_options(access)
        options["default_headers"] = dict.fromkeys(ambient_headers("ANTHROPIC_CUSTOM_HEADERS"), anthropic.omit)
        self._client: Client
        if access.name == "bedrock":
            self._client = anthropic.AsyncAnthropicBedrock(api_key=access.key, **options)
        elif access.name == "vertex":
            self._client = anthropic.AsyncAnthropicVertex(access_token=access.key, **options)
        else:
            self._client = anthropic.AsyncAnthropicFoundry(api_key=access.key, **options)

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        reader = ReplyReader(request.model, emit)
        with anthropic.BetaFallbackState():  # a new one, so that every request tries the user's own choice first
            reply = await exchange(anthropic, self._access, self._client.base_url, self._send(request), reader)
        # The marker of a fallback is the SDK's own here, and the server would refuse it.
        reply.content = [block for block in reply.content if not isinstance(block, Opaque)]
        return reply

    async def _send(self, request: Request) -> httpx2.Response:
        # These platforms leave it to the client to hand a refused request on. With a middleware, even an idle one,
        # the SDK also turns Bedrock's binary frames into server-sent events.
        stand_in = request.model.fallback_to
        middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": stand_in}] if stand_in else [])
        body = msgspec.json.decode(msgspec.json.encode(build_body(request, fallback=False)[0]))
        client: Any = self._client.with_options(middleware=[middleware])
        response: httpx2.Response = (await client.beta.messages.create(**body)).response
        return response

    async def close(self) -> None:
        await self._client.close()
