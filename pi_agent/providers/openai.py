"""The Responses and Chat Completions APIs, through OpenAI's SDK: at OpenAI, or at any compatible server."""

import httpx2
import msgspec
import openai

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant
from pi_agent.core.provider import Request
from pi_agent.providers import chat_request, responses_request
from pi_agent.providers.chat_reply import ChatReader
from pi_agent.providers.responses_reply import ResponsesReader
from pi_agent.providers.transport import EventReader, exchange, open_client
from pi_agent.providers.wire import ProviderAccess, ambient_headers


class OpenAIProvider:
    """A connection to one server. `api` is "responses" or "chat"."""

    def __init__(self, access: ProviderAccess, api: str | None) -> None:
        self._access = access
        self._api = api
        self._headers: dict[str, str | openai.Omit] = {}
        key = access.key or "none"  # given no key, the SDK would send OpenAI's own
        if access.name != "openai":  # what the environment holds for OpenAI must not reach another server
            ambient = [*ambient_headers("OPENAI_CUSTOM_HEADERS"), "OpenAI-Organization", "OpenAI-Project"]
            self._headers = dict.fromkeys(ambient, openai.omit)
            self._headers["Authorization"] = f"Bearer {key}"
        self._client = open_client(openai.AsyncOpenAI, access, api_key=key, admin_api_key="")

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        reader: EventReader
        if self._api == "responses":
            path = "/responses"
            body = responses_request.build_body(request, self._access)
            reader = ResponsesReader(request.model, emit)
        else:
            path = "/chat/completions"
            body = chat_request.build_body(request, self._access)
            reader = ChatReader(request.model, emit)
        content = msgspec.json.encode(body)
        sending = self._client.post(
            path, content=content, cast_to=httpx2.Response, stream=True, options={"headers": self._headers}
        )
        return await exchange(openai, self._access, self._client.base_url, sending, reader)

    async def close(self) -> None:
        await self._client.close()
