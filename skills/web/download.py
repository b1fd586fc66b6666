"""Downloads text from public addresses only, within a size and a total time."""

import os
import re
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import quote, urljoin, urlsplit

from pi_agent import AgentError

MAX_BYTES, MAX_REDIRECTS, SECONDS = 5_000_000, 5, 20.0
NAT64 = ip_network("64:ff9b::/96")


def download(url: str) -> tuple[str, str, str]:
    """The address after any redirects, the media type and the text."""
    deadline = time.monotonic() + SECONDS
    try:
        for _ in range(MAX_REDIRECTS + 1):
            status, headers, body = get(url, deadline)
            if 300 <= status < 400 and "location" in headers:
                url = urljoin(url, headers["location"])
            elif status >= 300:
                raise AgentError(f"{url} answered {status}.")
            elif not re.search(r"^text/|json|xml|javascript", kind := headers.get_content_type()):
                raise AgentError(f"{url} is {kind}, which is not text.")
            else:
                return url, kind, decode(body, headers.get_content_charset())
    except (OSError, HTTPException, ValueError, LookupError) as error:
        cause = f"it took over {SECONDS:g} s" if time.monotonic() >= deadline else error
        raise AgentError(f"{url} could not be read: {cause}.") from None
    raise AgentError(f"Gave up after {MAX_REDIRECTS} redirects.")


def decode(body: bytes, charset: str | None) -> str:
    """As the header says or, failing that, the page itself."""
    declared = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", body[:2_048], re.IGNORECASE)
    name = charset or (declared[1].decode() if declared else "utf-8")
    return body.decode(name.replace("utf8mb4", "utf-8"), "replace")


def get(url: str, deadline: float) -> tuple[int, HTTPMessage, bytes]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise AgentError(f"{url} is not an http or https address.")
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(kind(parts.hostname, parts.port or kind.default_port)) as connection:
        line = connection.sock = connect(connection.host, connection.port, deadline)
        if parts.scheme == "https":
            line = connection.sock = ssl.create_default_context().wrap_socket(line, server_hostname=connection.host)
        # A timeout on each read would let a server that drips bytes go on for ever.
        hang_up = threading.Timer(deadline - time.monotonic(), line.shutdown, [socket.SHUT_RDWR])
        hang_up.start()
        try:
            target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), "%/?&=:@+,;!$'()*")
            connection.request("GET", target, headers={"User-Agent": "pi-agent"})
            with connection.getresponse() as response:
                body = response.read(MAX_BYTES + 1)
        finally:
            hang_up.cancel()
    if time.monotonic() >= deadline:
        raise TimeoutError
    if len(body) > MAX_BYTES:
        raise AgentError(f"{url} is over {MAX_BYTES // 10**6} MB.")
    if response.length:
        raise ConnectionError("the server hung up before the end")
    return response.status, response.headers, body


def connect(host: str, port: int, deadline: float) -> socket.socket:
    """Connects to the very addresses that were checked, so a second DNS answer cannot differ from the first."""
    addresses = [str(answer[4][0]) for answer in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    allowed = os.environ.get("WEB_FETCH_ALLOW", "").lower().replace(",", " ").split()
    if not (all(map(is_public, addresses)) or host in allowed or f"{host}:{port}" in allowed):
        raise AgentError(f"{host} has a private address. Only the user can allow it, with WEB_FETCH_ALLOW={host}.")
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), (deadline - time.monotonic()) / 2)
    return socket.create_connection((addresses[-1], port), deadline - time.monotonic())


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):  # which may be an IPv4 address in disguise
        if address.is_site_local:
            return False
        translated = IPv4Address(address.packed[-4:]) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not (address.is_multicast or address.is_reserved)
