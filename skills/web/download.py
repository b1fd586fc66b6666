"""Downloads text from public addresses only, within a size and a total time."""

import re
import socket
import ssl
import threading
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from urllib.parse import quote, urljoin, urlsplit

from pi_agent import AgentError, connect_public

MAX_BYTES, MAX_REDIRECTS, SECONDS = 5_000_000, 5, 20.0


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
        line = connection.sock = connect_public(connection.host, connection.port, deadline - time.monotonic())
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
