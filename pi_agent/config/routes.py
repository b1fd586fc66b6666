"""Sends each request straight to its server, or through its proxy."""

import socket
import ssl

import httpx2

from pi_agent.config.network import certificate_variable, proxy_for, trusted_authorities

_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
_LIMITS = httpx2.Limits(max_connections=1_000, max_keepalive_connections=100)  # as the SDKs have them, for many chats


class Routes(httpx2.AsyncBaseTransport):
    """Keeps a transport for each server. It is set up at its first use, so a proxy for other traffic does no harm."""

    def __init__(self) -> None:
        certificate_variable()
        self._transports: dict[tuple[str, str, int | None], httpx2.AsyncHTTPTransport] = {}

    def prepare(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        """The transport for an address. Loading certificates is slow, so a caller in a thread does this early."""
        origin = (url.scheme, url.host, url.port)
        if origin not in self._transports:
            proxy = proxy_for(*origin)
            # Plain HTTP needs no authorities, and an empty context trusts nobody.
            trust = trusted_authorities() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._transports[origin] = httpx2.AsyncHTTPTransport(
                verify=trust, proxy=proxy.url if proxy else None, socket_options=_KEEP_ALIVE, limits=_LIMITS
            )
        return self._transports[origin]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self.prepare(request.url).handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
