"""The Responses and Chat Completions APIs, through OpenAI's SDK: at OpenAI, or at any compatible server."""

import httpx2
import msgspec
import openai

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant
from pi_agent.core.provider import Request
from pi_agent.providers import openai_chat, openai_responses
from pi_agent.providers.transport import exchange, open_client
from pi_agent.providers.wire import ProviderAccess, ambient_headers


class OpenAIProvider:
    def __init__(self, access: ProviderAccess, api: str | None) -> None:
        self._access = access
        self._protocol = openai_responses if api == "responses" else openai_chat
        self._headers: dict[str, str | openai.Omit] = {}
        key = access.key or "none"  # given no key, the SDK would send OpenAI's own
        if access.name != "openai":
            ambient = [*ambient_headers("OPENAI_CUSTOM_HEADERS"), "OpenAI-Organization", "OpenAI-Project"]
            self._headers = dict.fromkeys(ambient, openai.omit)
            self._headers["Authorization"] = f"Bearer {key}"
        self._client = open_client(openai.AsyncOpenAI, access, api_key=key, admin_api_key="")

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        protocol = self._protocol
        content = msgspec.json.encode(protocol.build_body(request, self._access))
        sending = self._client.post(
            protocol.PATH, content=content, cast_to=httpx2.Response, stream=True, options={"headers": self._headers}
        )
        reader = protocol.ReplyReader(request.model, emit)
        return await exchange(openai, self._access, self._client.base_url, sending, reader)

    async def close(self) -> None:
        await self._client.close()
