"""One streamed request through either SDK: the SDK signs and sends it, and a reader takes its events."""

import json
import re
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from ssl import SSLError
from types import ModuleType
from typing import Any, Protocol

import httpx2

from pi_agent.config.network import proxy_for
from pi_agent.config.routes import Routes
from pi_agent.core.errors import explain
from pi_agent.core.messages import Assistant, Json
from pi_agent.core.provider import ProviderError
from pi_agent.core.text import TOO_DEEP, is_too_deep
from pi_agent.providers.failures import http_failure, stream_failure
from pi_agent.providers.presets import LOCAL
from pi_agent.providers.repeats import Repeats
from pi_agent.providers.routes import connection_failure, proxy_wants_password
from pi_agent.providers.wire import ProviderAccess

_EVENT_DATA = re.compile(rb"^data: ?(\{.*(?:\ndata:.*)*)", re.MULTILINE)


class EventReader(Protocol):
    """Assembles one reply from the events of its protocol."""

    repeats: Repeats

    def feed(self, event: Json) -> None: ...

    def finish(self) -> Assistant:
        """The whole reply or, if `repeats.endless`, what has come of it."""


def open_client(client_class: Any, access: ProviderAccess, **options: Any) -> Any:
    """Make an SDK's client. It never retries: the agent does, so that the user sees each wait and can cancel it."""
    routes = Routes()
    timeout = httpx2.Timeout(access.stall_timeout, connect=10)
    http = httpx2.AsyncClient(transport=routes, timeout=timeout, follow_redirects=True)
    client = client_class(base_url=access.base_url, max_retries=0, timeout=timeout, http_client=http, **options)
    routes.prepare(client.base_url)
    return client


async def exchange(
    sdk: ModuleType, access: ProviderAccess, url: httpx2.URL, sending: Awaitable[httpx2.Response], reader: EventReader
) -> Assistant:
    """Await a request and read its reply. Whatever goes wrong is raised as a ProviderError."""
    response = None
    try:
        async with aclosing(await sending) as response:
            return await _read(response, reader)
    except sdk.APIStatusError as error:
        raise _refusal(access, url, error.response, error.body) from None
    except (sdk.APIConnectionError, httpx2.RequestError, SSLError) as error:
        raise connection_failure(url, error, answered=response is not None) from None
    except Exception as error:
        if response is not None:
            raise
        # The libraries that find credentials have no error class in common.
        raise ProviderError(f"The request to {access.name} could not be made: {explain(error)}") from error


def _refusal(access: ProviderAccess, url: httpx2.URL, response: httpx2.Response, body: object) -> ProviderError:
    """The error for an HTTP status, given that a local server or a proxy may have sent it."""
    failure = http_failure(response.status_code, body, response.headers, access.key_advice)
    if access.name in LOCAL and response.status_code == 500 and failure.kind == "transient":
        failure.kind = "bad_reply"  # no outage: this is how they report a reply that they cannot parse
    proxy = proxy_for(url.scheme, url.host, url.port)
    if proxy and response.status_code == 407:
        return proxy_wants_password(proxy)
    if proxy and not isinstance(body, dict | list):  # a page, which may be the proxy's own
        return type(failure)(f"{failure} (through the proxy {proxy})", failure.kind, failure.retry_after)
    return failure


async def _read(response: httpx2.Response, reader: EventReader) -> Assistant:
    """Read a reply from its stream. One that the reader cannot make sense of is worth a retry."""
    kind = response.headers.get("content-type", "")
    if kind.startswith(("text/html", "application/json")):
        raise ProviderError(f"{response.url.netloc.decode()} answered with {kind}, not a stream. Check the base URL.")
    try:
        await _feed(response, reader)
        reply = reader.finish()
        if reader.repeats.endless:
            reader.repeats.prune(reply)
        if any(is_too_deep(getattr(block, "raw", None)) for block in reply.content):
            raise ProviderError(f"The reply holds data that is {TOO_DEEP}.")
        return reply
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProviderError(f"The reply was malformed ({type(error).__name__}: {error}).", "bad_reply") from None


async def _feed(response: httpx2.Response, reader: EventReader) -> None:
    async with aclosing(read_events(response)) as batches:
        async for events in batches:
            for event in events:
                if event.get("error") or event.get("type", "").endswith("error"):
                    raise stream_failure(event)
                reader.feed(event)
                if reader.repeats.endless:
                    return


async def read_events(response: httpx2.Response) -> AsyncGenerator[list[Json]]:
    """The server-sent events of each network read, parsed in one go. The SDKs take five times as long, one by one."""
    pending = bytearray()
    async for chunk in response.aiter_bytes():
        pending += chunk.replace(b"\r", b"")
        end = pending.rfind(b"\n\n", -len(chunk) - 1)  # of the last whole event
        if end >= 0:
            events = b",".join(_EVENT_DATA.findall(pending, 0, end))
            yield json.loads(b"[%b]" % events.replace(b"\ndata:", b"\n"))  # an event's data may span lines
            del pending[:end]
