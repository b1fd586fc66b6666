"""Reads the proxy and certificate variables as curl does. Loopback never goes through a proxy."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import getproxies

from pi_agent.core.errors import AgentError, explain

_SCHEMES = ("http", "https", "socks5", "socks5h")
_CERTIFICATE_VARIABLES = {"SSL_CERT_FILE": os.path.isfile, "SSL_CERT_DIR": os.path.isdir}


@dataclass(frozen=True)
class Proxy:
    """A proxy's address, and the variable that gave it. As text, it shows no password."""

    variable: str
    url: str = field(repr=False)  # it may hold a password

    def __str__(self) -> str:
        return f"{urlsplit(self.url).netloc.rpartition('@')[2]} ({self.variable})"


def proxy_for(scheme: str, host: str, port: int | None = None) -> Proxy | None:
    """The proxy for this address, if it has one. Raises AgentError, naming the variable, if its value is unusable."""
    if is_loopback(host):
        return None
    settings = getproxies()
    port = port or (443 if scheme == "https" else 80)
    exceptions = re.split(r"[,\s]+", settings.get("no", ""))
    if any(_matches(entry.lower(), host.lower().rstrip("."), port) for entry in exceptions if entry):
        return None
    for kind in (scheme, "all"):
        if settings.get(kind, "").strip():
            return _parse(kind, settings[kind].strip())
    return None


def all_proxies() -> list[Proxy]:
    """Every proxy that is set. Raises AgentError as `proxy_for` does."""
    settings = getproxies()
    return [_parse(kind, settings[kind].strip()) for kind in ("https", "http", "all") if settings.get(kind, "").strip()]


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.lower().rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def certificate_variable() -> str | None:
    """The variable that says which authorities to trust. Raises AgentError if what it names is not there."""
    for variable, exists in _CERTIFICATE_VARIABLES.items():
        place = os.environ.get(variable)
        if place:
            # A list of folders is allowed, as OpenSSL allows it.
            if not exists(place) and not any(map(exists, place.split(os.pathsep))):
                raise AgentError(f"{variable} names {place}, which is not there. Correct the variable, or unset it.")
            return variable
    return None


def trusted_authorities() -> ssl.SSLContext:
    """The certificates to trust. Raises AgentError, naming the variable, if they cannot be loaded."""
    import httpx2

    variable = certificate_variable()
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        source = f"{variable} ({os.environ[variable]})" if variable else "the system"
        raise AgentError(f"The certificates of {source} cannot be loaded: {explain(error)}") from None


def _parse(kind: str, value: str) -> Proxy:
    """Read the value of `KIND_proxy`, with curl's defaults for a missing scheme or port."""
    names = (f"{kind}_proxy", f"{kind}_proxy".upper())
    variable = next((name for name in names if os.environ.get(name)), "the system's settings")
    if "://" not in value:
        value = f"http://{value}"
    scheme, _, rest = value.partition("://")
    scheme = scheme.lower()
    if scheme == "socks":  # as desktops write it
        scheme = "socks5"
    if scheme not in _SCHEMES:
        raise AgentError(f"The proxy in {variable} must begin with one of {', '.join(f'{x}://' for x in _SCHEMES)}.")
    try:
        parts = urlsplit(f"{scheme}://{rest}")
        port = parts.port
        if not re.fullmatch(r"[\w.:%-]+", parts.hostname or ""):
            raise ValueError
    except ValueError:
        # The value is not quoted, as it may hold a password.
        raise AgentError(f"{variable} is not a proxy's address, such as http://proxy.example.com:3128.") from None
    url = f"{scheme}://{parts.netloc}"
    if port is None and scheme.startswith("socks"):
        url += ":1080"
    return Proxy(variable, url)


def _matches(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers an address. As in curl, an entry that makes no sense covers none."""
    if entry == "*":
        return True
    entry = entry.rpartition("://")[2].rstrip("/")
    with_port = re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", entry)
    if with_port:
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    try:
        network = ipaddress.ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
        return ipaddress.ip_address(host) in network
    except ValueError:
        domain = entry.lstrip("*").strip(".")
        return bool(domain) and f".{host}".endswith(f".{domain}")
