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

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
SECONDS = 20.0


def download(url: str) -> tuple[str, str, str]:
    """Fetch a page. Returns its address after any redirects, its media type and its text."""
    deadline = time.monotonic() + SECONDS
    try:
        for _ in range(MAX_REDIRECTS + 1):
            status, headers, body = get(url, deadline)
            kind = headers.get_content_type()
            if 300 <= status < 400 and "location" in headers:
                url = urljoin(url, headers["location"])
            elif status >= 300:
                raise AgentError(f"{url} answered {status}.")
            elif not re.search(r"^text/|json|xml|javascript", kind):
                raise AgentError(f"{url} is {kind}, which is not text.")
            else:
                return url, kind, decode(body, headers.get_content_charset())
    except (OSError, HTTPException, ValueError, LookupError) as error:
        cause = f"it took over {SECONDS:g} s" if time.monotonic() >= deadline else error
        raise AgentError(f"{url} could not be read: {cause}.") from None
    raise AgentError(f"Gave up after {MAX_REDIRECTS} redirects.")


def decode(body: bytes, charset: str | None) -> str:
    """The text, in the character set that the header names or, failing that, the page itself."""
    declared = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", body[:2_048], re.IGNORECASE)
    if declared and not charset:
        charset = declared[1].decode()
    name = charset or "utf-8"
    return body.decode(name.replace("utf8mb4", "utf-8"), "replace")


def get(url: str, deadline: float) -> tuple[int, HTTPMessage, bytes]:
    """One request, with no redirect. Returns the status, the headers and the body."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise AgentError(f"{url} is not an http or https address.")
    target = parts.path or "/"
    if parts.query:
        target += f"?{parts.query}"
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(kind(parts.hostname, parts.port or kind.default_port)) as connection:
        connection.sock = connect_public(connection.host, connection.port, deadline - time.monotonic())
        if parts.scheme == "https":
            connection.sock = ssl.create_default_context().wrap_socket(connection.sock, server_hostname=connection.host)
        # A timeout on each read would let a server that drips bytes go on for ever.
        hang_up = threading.Timer(deadline - time.monotonic(), connection.sock.shutdown, [socket.SHUT_RDWR])
        hang_up.start()
        try:
            connection.request("GET", quote(target, safe="%/?&=:@+,;!$'()*"), headers={"User-Agent": "pi-agent"})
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
