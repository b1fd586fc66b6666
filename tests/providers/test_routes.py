"""Proxies and certificates. Every proxy is on loopback, and the name behind it is never looked up."""

import datetime
import ipaddress
import socket
import ssl
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pi_agent import events
from pi_agent.config.network import proxy_for
from pi_agent.core.errors import AgentError
from tests.support import KEY, HttpError, MessagesServer
from tests.support.loopback import _Handler

REMOTE = "http://model.invalid"


@pytest.fixture
def dead(providers):
    """The address of a port that is ours, and that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        providers.servers["dead"] = SimpleNamespace(url=f"http://{address}", rejected=[])
        yield address


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "a.example", True),
        ("::1/128, ,[::2],fd00::/8", "fd00::5", True),
        ("[2001:db8::1]:443", "2001:db8::1", True),
        ("192.0.2.0/24 other", "192.0.2.7", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        (".A.example", "a.example", True),
        ("*.a.example", "api.a.example.", True),
        ("a.example", "nota.example", False),
        ("a.example:8443", "a.example", False),
        ("<local>,;,:,//,[,1/999", "a.example", False),
        ("", "127.0.0.9", True),
        ("", "llm.localhost", True),
    ],
)
def test_no_proxy_is_read_as_curl_reads_it(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for("https", host) is None) == direct


@pytest.mark.parametrize("value", ["socks4://u:secret@p.invalid", "http://u:secret@[::1", "p.invalid:port", "a b"])
def test_a_bad_proxy_is_named_without_its_password(monkeypatch, value):
    monkeypatch.setenv("all_proxy", value)
    with pytest.raises(AgentError, match="all_proxy") as caught:
        proxy_for("https", "a.example")
    assert "secret" not in str(caught.value)


def test_loopback_goes_direct_whatever_is_set_and_the_doctor_names_a_bad_value(pi, server, dead):
    env = {"HTTP_PROXY": dead, "ALL_PROXY": "socks4://[", "NO_PROXY": "::1/128,[::1]:x"}
    server.script("Hello.")
    run = pi("-p", "hi", env=env)
    assert (run.stdout, run.stderr) == ("Hello.\n", "")
    assert "FAIL network   The proxy in ALL_PROXY" in pi("doctor", env=env).stdout


@pytest.mark.parametrize("name", ["anthropic", "openai"])
def test_another_host_is_reached_through_the_proxy(talk, providers, monkeypatch, name):
    server = providers.serve(name)  # a plain proxy is sent the request itself
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", REMOTE)
    monkeypatch.setenv("http_proxy", server.url)
    server.script("Hello.", HttpError(407))
    answered, refused = talk(name, "1", "2").of(events.Done)
    assert (answered.text, server.headers[0]["host"]) == ("Hello.", "model.invalid")
    assert "http_proxy" in refused.reason


def test_a_socks_proxy_works(talk, providers, monkeypatch):
    asked = []

    class Socks(_Handler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\x05\x00")
            asked.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2])
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            super().handle()

    server = providers.serve("anthropic")
    server._http.RequestHandlerClass = Socks
    server.script("Hello.")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", REMOTE)
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http", "socks") + "/")
    assert (talk("anthropic").done.text, asked) == ("Hello.", [b"model.invalid"])


def test_a_dead_proxy_is_blamed(talk, providers, monkeypatch, dead):
    providers.serve("anthropic")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", REMOTE)
    monkeypatch.setenv("HTTP_PROXY", f"http://me:hunter2@{dead}")
    reason = talk("anthropic").done.reason
    assert f"the proxy {dead} (HTTP_PROXY)" in reason and "hunter2" not in reason


def self_signed(file):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=loopback")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    return file


def test_a_certificate_problem_is_one_line_that_names_the_variable(pi, scratch):
    certificate = self_signed(scratch / "own.pem")
    (scratch / "junk.pem").write_text("junk")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = MessagesServer()
    server._http.socket = context.wrap_socket(server._http.socket, server_side=True)
    env = {"ANTHROPIC_BASE_URL": server.url.replace("http", "https"), "ANTHROPIC_API_KEY": KEY, "SSL_CERT_DIR": None}
    with server:
        for file in (None, scratch / "absent.pem", scratch / "junk.pem"):
            run = pi("-p", "hi", env={**env, "SSL_CERT_FILE": file})
            assert (run.returncode, run.stderr.count("\n"), "SSL_CERT_FILE" in run.stderr) == (1, 1, True), run.stderr
        server.script("Trusted.")
        assert pi("-p", "hi", env={**env, "SSL_CERT_FILE": certificate}).stdout == "Trusted.\n"
