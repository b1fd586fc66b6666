"""The Messages API, through Anthropic's SDK."""

import json

import anthropic
import msgspec

from pi_agent.core.events import Emit
from pi_agent.core.messages import Assistant
from pi_agent.core.provider import ProviderError, Request
from pi_agent.providers.anthropic_reply import ReplyReader
from pi_agent.providers.anthropic_request import build_body
from pi_agent.providers.wire import http_failure, missing_key

# An error inside a stream arrives with status 200, so its type stands in for the status.
_STATUS_OF_TYPE = {"invalid_request_error": 400, "authentication_error": 401, "permission_error": 403}


class AnthropicProvider:
    def __init__(self, key: str | None, key_variable: str, stall_timeout: float, base_url: str | None = None) -> None:
        self._key_variable = key_variable
        self._fallback = True
        # Retries are ours, so that the user sees them and can cancel them.
        timeout = anthropic.Timeout(stall_timeout, connect=10)
        self._client = anthropic.AsyncAnthropic(api_key=key, base_url=base_url, max_retries=0, timeout=timeout)

    async def complete(self, request: Request, emit: Emit) -> Assistant:
        client = self._client
        if not (client.api_key or client.auth_token or client.credentials):
            raise missing_key(self._key_variable)
        body, betas = build_body(request, fallback=request.model.fallback and self._fallback)
        reader = ReplyReader(request.model, emit)
        try:
            # `post` takes ready bytes and yields plain dicts; `messages.create` would copy and model them all.
            stream = await client.post(
                "/v1/messages",
                content=msgspec.json.encode(body),
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
                options={"headers": {"anthropic-beta": ",".join(betas)} if betas else {}},
            )
            async with stream:
                async for event in stream:
                    reader.feed(event)  # type: ignore[arg-type]
            return reader.finish()
        except anthropic.APIStatusError as error:
            if "fallbacks" in body and error.status_code == 400 and "fallback" in error.message:
                self._fallback = False  # a gateway that does not know the beta
                return await self.complete(request, emit)
            raise self._failure(error) from None
        except anthropic.APITimeoutError:
            raise ProviderError(f"{client.base_url} stopped answering.", "transient") from None
        except anthropic.APIConnectionError as error:
            cause = error.__cause__ or error
            raise ProviderError(f"The connection to {client.base_url} failed: {cause}", "transient") from None
        except anthropic.AnthropicError as error:
            raise ProviderError(str(error)) from None
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise ProviderError(f"The reply was malformed ({error!r}).", "transient") from None

    def _failure(self, error: anthropic.APIStatusError) -> ProviderError:
        status = error.status_code if error.status_code >= 300 else _STATUS_OF_TYPE.get(error.type or "", 500)
        detail = ": ".join(filter(None, [error.type, error.error_code, error.api_message or error.message]))
        return http_failure(status, detail, error.response.headers.get("retry-after"), self._key_variable)

    async def close(self) -> None:
        await self._client.close()
