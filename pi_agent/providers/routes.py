"""Sends each request straight to its server or through its proxy, and says which of them failed."""

import os
import socket
import ssl

import httpx2

from pi_agent.config.network import Proxy, certificate_variable, proxy_for, trusted_authorities
from pi_agent.core.errors import explain
from pi_agent.core.provider import Failure, ProviderError

_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class Routes(httpx2.AsyncBaseTransport):
    """Only a route that is used is set up, so a proxy variable for other traffic cannot get in the way."""

    def __init__(self) -> None:
        certificate_variable()
        self._transports: dict[tuple[str, str, int | None], httpx2.AsyncHTTPTransport] = {}

    def prepare(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        """Loading certificates is slow, so a provider calls this while it is still in its thread."""
        origin = (url.scheme, url.host, url.port)
        if origin not in self._transports:
            proxy = proxy_for(*origin)
            # Plain HTTP needs no authorities, and an empty context trusts nobody.
            trust = trusted_authorities() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._transports[origin] = httpx2.AsyncHTTPTransport(
                verify=trust, proxy=proxy.url if proxy else None, socket_options=_KEEP_ALIVE
            )
        return self._transports[origin]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self.prepare(request.url).handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def connection_failure(url: httpx2.URL, error: BaseException, *, answered: bool) -> ProviderError:
    """`answered` says that the reply had begun."""
    causes = _causes(error)
    server = url.netloc.decode()
    proxy = proxy_for(url.scheme, url.host, url.port)
    route = f"{server} through the proxy {proxy}" if proxy else server
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _untrusted(route, cause)
    never_connected = any(isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) for cause in causes)
    if not never_connected and any(isinstance(cause, httpx2.TimeoutException) for cause in causes):
        return ProviderError(f"{route} stopped answering.", "bad_reply")
    reason = explain(error.__cause__ or error).rstrip(".")
    if proxy and reason.startswith("407"):
        return proxy_wants_password(proxy)
    kind: Failure = "bad_reply" if answered else "unreachable"
    return ProviderError(f"The connection to {route} failed: {reason}.", kind)


def proxy_wants_password(proxy: Proxy) -> ProviderError:
    return ProviderError(
        f"The proxy {proxy} answered 407. Give its name and password, as in http://NAME:PASSWORD@HOST."
    )


def _untrusted(route: str, error: ssl.SSLCertVerificationError) -> ProviderError:
    if variable := certificate_variable():
        advice = f"If you trust its issuer, add that to {os.environ[variable]}, which {variable} names."
    else:
        advice = "If you trust its issuer, set SSL_CERT_FILE to a file with the issuer's certificate."
    return ProviderError(f"The certificate of {route} is not trusted ({error.verify_message}). {advice}")


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes
