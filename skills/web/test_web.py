"""No test here opens a connection."""

import socket

import pytest
from download import decode
from html_text import readable_text
from skill import web_fetch, web_search

from pi_agent import AgentError

PUBLIC = "93.184.215.14"
PRIVATE = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1 ::1 :: fe80::1"
DISGUISED = "fd00::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Every name resolves to `answers`, and an attempt to connect is recorded in `dialled`, and fails."""
    answers = []
    dialled = []

    def dial(address, *_):
        dialled.append(address)
        raise ConnectionRefusedError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (answer, 0)) for answer in answers])
    monkeypatch.setattr(socket, "create_connection", dial)
    monkeypatch.delenv("WEB_FETCH_ALLOW", raising=False)
    monkeypatch.delenv("EXA_API_KEY", raising=False)
    return answers, dialled


@pytest.mark.parametrize("address", f"{PRIVATE} {DISGUISED}".split())
def test_one_private_answer_is_enough_to_refuse(network, address):
    answers, dialled = network
    answers += [PUBLIC, address]
    with pytest.raises(AgentError, match="private address"):
        web_fetch("http://site.test/")
    assert not dialled


def test_it_dials_the_address_that_it_checked(network):
    answers, dialled = network
    answers.append(PUBLIC)
    with pytest.raises(AgentError, match="could not be read"):
        web_fetch("https://site.test/")
    assert dialled == [(PUBLIC, 443)]


@pytest.mark.parametrize("url", ["file:///notes.txt", "ftp://site.test/", "site.test"])
def test_only_http(url):
    with pytest.raises(AgentError, match="not an http"):
        web_fetch(url)


def test_readable_text():
    html = "<title>T</title><nav>menu</nav><script>x()</script><p>a &amp;\n <b>b</b></p><pre>if x:\n  y</pre>AT&T"
    assert readable_text(html, "") == "T\n\na & b\n\nif x:\n  y\nAT&T"


def test_search_says_which_key_it_needs():
    with pytest.raises(AgentError, match="EXA_API_KEY"):
        web_search("anything")


def test_a_page_keeps_its_links_and_its_declared_character_set():
    html = '<a href="/b">Next</a> <a href="#top">Top</a> <a href="javascript:x()">Run</a>'
    assert readable_text(html, "http://127.0.0.1/a") == "Next (http://127.0.0.1/b) Top Run"
    assert decode('<meta charset="shift_jis">日本'.encode("shift_jis"), None).endswith("日本")
