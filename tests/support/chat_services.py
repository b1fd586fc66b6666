"""Real chat servers, which a test starts on 127.0.0.1, and a person's client for each. `.ci/run` installs them."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

SYNAPSE_PYTHON = Path(sys.prefix) / "synapse/bin/python"
NGIRCD = shutil.which("ngircd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
_SECONDS = 120


@contextmanager
def synapse(folder):
    """Yields its address. It talks to no other server."""
    port = _free_port()
    plenty = {"per_second": 1_000, "burst_count": 1_000}
    config = {
        "server_name": "pi.test",
        "listeners": [
            {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        ],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": "for loopback only",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "report_stats": False,
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "rc_message": plenty,
        "rc_registration": plenty,
        "rc_room_creation": plenty,
    }
    (folder / "synapse.yaml").write_text(json.dumps(config))
    with _running([SYNAPSE_PYTHON, "-m", "synapse.app.homeserver", "-c", "synapse.yaml"], folder, port):
        yield f"http://127.0.0.1:{port}"


class MatrixUser:
    def __init__(self, server, name):
        self._server = server
        self._ids = itertools.count()
        self._seen = set()
        self.token = ""
        account = self.call("POST", "register", {"username": name, "password": name, "auth": {"type": "m.login.dummy"}})
        self.token = account["access_token"]
        self.id = account["user_id"]

    def create_room(self, *guests, **options):
        return self.call("POST", "createRoom", {"invite": [guest.id for guest in guests], **options})["room_id"]

    def send(self, room, text="", type="m.room.message", **content):
        content = content or {"msgtype": "m.text", "body": text}
        self.call("PUT", f"rooms/{quote(room)}/send/{type}/{next(self._ids)}", content)

    def read(self, room, sender):
        """The content of the next message that `sender` sends to the room."""
        deadline = time.monotonic() + _SECONDS / 2
        while time.monotonic() < deadline:
            for event in self.call("GET", f"rooms/{quote(room)}/messages?dir=b&limit=20")["chunk"][::-1]:
                is_wanted = event["type"] == "m.room.message" and event["sender"] == sender.id
                if is_wanted and event["event_id"] not in self._seen:
                    self._seen.add(event["event_id"])
                    return event["content"]
            time.sleep(0.1)
        raise AssertionError("No message came.")

    def upload(self, data):
        return json.loads(self._request("POST", "media/v3/upload", data))["content_uri"]

    def download(self, address):
        return self._request("GET", f"client/v1/media/download/{address.removeprefix('mxc://')}")

    def call(self, method, path, body=None):
        return json.loads(
            self._request(method, f"client/v3/{path}", None if body is None else json.dumps(body).encode())
        )

    def _request(self, method, path, data=None):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers["Content-Type"] = "application/octet-stream"
        with urlopen(
            Request(f"{self._server}/_matrix/{path}", data, headers, method=method), timeout=_SECONDS
        ) as response:
            return response.read()


@contextmanager
def ngircd(folder, password):
    """Yields its port."""
    port = _free_port()
    (folder / "ngircd.conf").write_text(
        f"[Global]\nName = irc.pi.test\nInfo = Loopback\nListen = 127.0.0.1\nPorts = {port}\nPassword = {password}\n"
        "MotdPhrase = Hello\n[Limits]\nMaxPenaltyTime = 0\n[Options]\nDNS = no\nIdent = no\nPAM = no\n"
    )
    with _running([NGIRCD, "--nodaemon", "--config", folder / "ngircd.conf"], folder, port):
        yield port


class IrcUser:
    def __init__(self, port, password, nick):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=_SECONDS / 2)
        self._lines = self.socket.makefile(encoding="utf-8")
        self.send(f"PASS {password}", f"NICK {nick}", f"USER {nick} 0 * :{nick}")
        self.next_with(" 001 ")

    def send(self, *lines):
        self.socket.sendall("".join(f"{line}\r\n" for line in lines).encode())

    def next_with(self, mark):
        """The last parameter of the next line that has this in it."""
        return next(line for line in self._lines if mark in line).rstrip("\r\n").partition(" :")[2]

    def is_online(self, nick):
        self.send(f"ISON {nick}")
        return nick in self.next_with(" 303 ")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def _running(command, folder, port):
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + _SECONDS
        while not _is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline, (folder / "server.log").read_text()
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
