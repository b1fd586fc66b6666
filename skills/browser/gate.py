"""A SOCKS proxy on loopback, through which the browser makes every connection, and which refuses private addresses.

Checking URLs would miss redirects, WebSockets and a name that resolves differently the second time.
"""

import socket
import socketserver
import threading
from contextlib import suppress

from pi_agent import AgentError, connect_public

CONNECT_SECONDS = 20
NO_PASSWORD = b"\x05\x00"
CONNECTED = b"\x05\x00\x00\x01" + bytes(6)
NOT_CONNECTED = b"\x05\x02\x00\x01" + bytes(6)


class Gate(socketserver.ThreadingTCPServer):
    """The proxy, which serves from the moment it is made. `refusals` collects why connections were refused."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.refusals: list[str] = []
        threading.Thread(target=self.serve_forever, args=[5], name="pi-agent gate", daemon=True).start()

    def process_request(self, request, client_address) -> None:
        arguments = (request, client_address)
        threading.Thread(target=self.process_request_thread, args=arguments, name="pi-agent gate", daemon=True).start()


class Tunnel(socketserver.BaseRequestHandler):
    """One connection of the browser: reads where it wants to go, connects there, and copies both ways."""

    def handle(self) -> None:
        with suppress(OSError, ValueError, IndexError):
            host, port = self.read_destination()
            try:
                remote = connect_public(host, port, CONNECT_SECONDS)
            except (AgentError, OSError) as error:
                self.server.refusals.append(str(error) if isinstance(error, AgentError) else f"{host}: {error}.")
                self.request.sendall(NOT_CONNECTED)
                return
            with remote:
                remote.settimeout(None)
                self.request.sendall(CONNECTED)
                threading.Thread(target=copy, args=[self.request, remote], name="pi-agent gate", daemon=True).start()
                copy(remote, self.request)

    def read_destination(self) -> tuple[str, int]:
        """The host and port from the SOCKS greeting. Chromium always sends the host as text, even an address."""
        _, methods = self.read(2)
        self.read(methods)
        self.request.sendall(NO_PASSWORD)
        _, command, _, kind, length = self.read(5)
        if (command, kind) != (1, 3):
            raise ValueError("only a connection to a named host is served")
        host = self.read(length).decode("ascii").strip("[]")
        port = int.from_bytes(self.read(2))
        return host, port

    def read(self, count: int) -> bytes:
        return self.request.recv(count, socket.MSG_WAITALL)


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65_536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
