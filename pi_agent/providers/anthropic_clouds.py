"""The Messages API at Bedrock, Vertex and Foundry. Their clients rewrite each request, so they need it as data."""

import anthropic
import httpx2
import msgspec

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant, Json, Opaque
from pi_agent.core.provider import Request
from pi_agent.providers.anthropic import MessagesProvider
from pi_agent.providers.anthropic_request import EAGER_INPUT
from pi_agent.providers.transport import open_client
from pi_agent.providers.wire import ProviderAccess, ambient_headers

# The SDK's client for each cloud, and the parameter that takes its key.
_CLIENTS = {
    "bedrock": ("AsyncAnthropicBedrock", "api_key"),
    "vertex": ("AsyncAnthropicVertex", "access_token"),
    "foundry": ("AsyncAnthropicFoundry", "api_key"),
}


class CloudProvider(MessagesProvider):
    """A connection to one of the clouds."""

    def __init__(self, access: ProviderAccess) -> None:
        class_name, key_parameter = _CLIENTS[access.name]
        unsent = dict.fromkeys(ambient_headers("ANTHROPIC_CUSTOM_HEADERS"), anthropic.omit)
        options = {key_parameter: access.key, "default_headers": unsent}
        super().__init__(access, open_client(getattr(anthropic, class_name), access, **options))

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        with anthropic.BetaFallbackState():  # a new one, so that every request tries the user's own choice first
            reply = await super().complete(request, emit)
        # The marker of a fallback is the SDK's own here, and the server would refuse it.
        reply.content = [block for block in reply.content if not isinstance(block, Opaque)]
        return reply

    async def _send(self, request: Request, body: Json, betas: list[str]) -> httpx2.Response:
        # These platforms leave it to the client to hand a refused request on. With a middleware, even an idle one,
        # the SDK also turns Bedrock's binary frames into server-sent events.
        stand_in = request.model.fallback_to
        middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": stand_in}] if stand_in else [])
        fields = msgspec.json.decode(msgspec.json.encode(body))
        if EAGER_INPUT in self._refused:  # Bedrock knows only this older switch for some models
            betas = [*betas, "fine-grained-tool-streaming-2025-05-14"]
        if betas:
            fields["betas"] = betas
        stream = await self._client.with_options(middleware=[middleware]).beta.messages.create(**fields)
        response: httpx2.Response = stream.response
        return response
