"""Says whether a server or its proxy failed, and why."""

import os
import ssl

import httpx2

from pi_agent.config.network import Proxy, certificate_variable, proxy_for
from pi_agent.core.errors import explain
from pi_agent.core.provider import Failure, ProviderError


def connection_failure(url: httpx2.URL, error: BaseException, *, answered: bool) -> ProviderError:
    """The error for a connection that failed or broke off. `answered` says whether the reply had begun."""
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
    variable = certificate_variable()
    if variable:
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
