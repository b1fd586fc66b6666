"""The gate, with an injected resolver. No test here starts a browser, or connects to anything but the gate."""

import socket

import pytest
from gate import CONNECTED, NOT_CONNECTED, Gate
from skill import browser_open

from pi_agent import AgentError, Context


@pytest.mark.parametrize(("answer", "dials"), [("93.184.215.14", True), ("10.1.2.3", False), ("::1", False)])
def test_only_a_public_address_is_dialled(monkeypatch, answer, dials):
    ours, theirs = socket.socketpair()
    dialled = []
    monkeypatch.delenv("WEB_FETCH_ALLOW", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (answer, 0))])
    monkeypatch.setattr(socket, "create_connection", lambda address, _: dialled.append(address) or theirs)
    gate = Gate()
    with socket.socket() as client, ours:
        client.connect(gate.server_address)
        client.sendall(b"\x05\x01\x00" + b"\x05\x01\x00\x03\x09site.test\x01\xbb")
        assert client.recv(12, socket.MSG_WAITALL)[2:] == (CONNECTED if dials else NOT_CONNECTED)
    assert (dialled, bool(gate.refusals)) == ([(answer, 443)] if dials else [], not dials)


@pytest.mark.parametrize("url", ["file:///notes.txt", "chrome://version", "view-source:file:///notes.txt"])
def test_only_http(tmp_path, url):
    with pytest.raises(AgentError, match="not an http"):
        browser_open(url, Context(tmp_path))
