"""One streamed request through either SDK: the SDK signs and sends it, and a reader takes its events."""

import json
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from ssl import SSLError
from types import ModuleType
from typing import Protocol

import httpx2

from pi_agent.core.errors import explain
from pi_agent.core.messages import Assistant, Json
from pi_agent.core.provider import ProviderError
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.providers.failures import http_failure, stream_failure
from pi_agent.providers.wire import ProviderAccess

_EVENT_DATA = re.compile(rb"^data: ?(\{.*(?:\ndata:.*)*)", re.MULTILINE)


class Reader(Protocol):
    def feed(self, event: Json) -> None: ...

    def finish(self) -> Assistant: ...


def client_options(access: ProviderAccess) -> Json:
    """Retries are the agent's, so that the user sees them and can cancel them."""
    return {"base_url": access.base_url, "max_retries": 0, "timeout": httpx2.Timeout(access.stall_timeout, connect=10)}


async def exchange(
    sdk: ModuleType, access: ProviderAccess, url: httpx2.URL, sending: Awaitable[httpx2.Response], reader: Reader
) -> Assistant:
    response = None
    try:
        async with aclosing(await sending) as response:
            return await _read(response, reader)
    except sdk.APIStatusError as error:
        retry_after = error.response.headers.get("retry-after")
        raise http_failure(error.status_code, error.body, retry_after, access.key_advice) from None
    except (sdk.APITimeoutError, httpx2.TimeoutException):
        raise ProviderError(f"{url.netloc.decode()} stopped answering.", "transient") from None
    except (sdk.APIConnectionError, httpx2.RequestError, SSLError) as error:
        cause = explain(error.__cause__ or error)
        raise ProviderError(f"The connection to {url.netloc.decode()} failed: {cause}", "transient") from None
    except Exception as error:
        if response is not None:
            raise
        # The libraries that find credentials have no error class in common.
        raise ProviderError(f"The request to {access.name} could not be made: {explain(error)}") from error


async def _read(response: httpx2.Response, reader: Reader) -> Assistant:
    kind = response.headers.get("content-type", "")
    if kind.startswith(("text/html", "application/json")):
        raise ProviderError(f"{response.url.netloc.decode()} answered with {kind}, not a stream. Check the base URL.")
    try:
        async for events in read_events(response):
            for event in events:
                if event.get("error") or event.get("type", "").endswith("error"):
                    raise stream_failure(event)
                reader.feed(event)
        reply = reader.finish()
        if any(is_too_deep(getattr(block, "raw", None)) for block in reply.content):
            raise ProviderError(f"The reply holds data that is {TOO_DEEP}.")
        return reply
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProviderError(f"The reply was malformed ({type(error).__name__}: {error}).", "transient") from None


async def read_events(response: httpx2.Response) -> AsyncIterator[list[Json]]:
    """The server-sent events of each network read, parsed in one go. The SDKs take five times as long, one by one."""
    pending = bytearray()
    async for chunk in response.aiter_bytes():
        pending += chunk.replace(b"\r", b"")
        if (end := pending.rfind(b"\n\n", -len(chunk) - 1)) >= 0:
            yield json.loads(b"[%b]" % b",".join(_EVENT_DATA.findall(pending, 0, end)).replace(b"\ndata:", b"\n"))
            del pending[:end]
