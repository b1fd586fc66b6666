"""Connects to public addresses only, for skills that go wherever a model or a page sends them."""

import os
import socket
import time
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from pi_agent.core.errors import AgentError

_NAT64 = ip_network("64:ff9b::/96")


def connect_public(host: str, port: int, timeout: float) -> socket.socket:
    """Connect to a host, or raise AgentError if any of its addresses is private and WEB_FETCH_ALLOW does not name it.

    It dials the very addresses that it checked, so a second DNS answer cannot differ from the first.
    """
    deadline = time.monotonic() + timeout
    addresses = [str(answer[4][0]) for answer in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    allowed = os.environ.get("WEB_FETCH_ALLOW", "").lower().replace(",", " ").split()
    if not (all(map(_is_public, addresses)) or host in allowed or f"{host}:{port}" in allowed):
        raise AgentError(f"{host} has a private address. Only the user can allow it, with WEB_FETCH_ALLOW={host}.")
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), (deadline - time.monotonic()) / 2)
    return socket.create_connection((addresses[-1], port), deadline - time.monotonic())


def _is_public(text: str) -> bool:
    """Whether an IP address is on the public internet."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):  # which may be an IPv4 address in disguise
        if address.is_site_local:
            return False
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not (address.is_multicast or address.is_reserved)
