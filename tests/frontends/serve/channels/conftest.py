"""Runs the real `pi-agent serve`, with a scripted model, beside a stand-in for Telegram."""

import re
import shutil
import time

import pytest

from pi_agent.config.paths import BUNDLED
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.pairing import Pairing
from pi_agent.frontends.serve.database import Database
from tests.support.telegram_server import TelegramServer

OWNER = 7


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(0.02)
    return result


def code_in(text):
    return re.search(r"pi-agent pair (\w+)", text)[1]


class Serving:
    """Starts and ends the process. `env` adds to its environment."""

    def __init__(self, pi, paths, log_file):
        self.env = {}
        self.process = None
        self._pi = pi
        self._paths = paths
        self._log_file = log_file

    @property
    def log(self):
        return self._log_file.read_text()

    def add_skill(self, name):
        shutil.copytree(BUNDLED / "skills" / name, self._paths.home / "skills" / name)

    def pair(self, *users, channel="telegram"):
        """A short cut past the codes. The first user is the owner."""
        with Database(self._paths) as database:
            pairing = Pairing(database)
            for user in map(str, users):
                pairing.approve(pairing.code_to_tell(Address(channel, user), "", user), as_owner=False)

    def start(self, *options):
        with self._log_file.open("w") as log:
            self.process = self._pi.start("serve", *options, env=self.env, stdout=log, stderr=log)
        until(lambda: "Ready" in self.log or self.process.poll() is not None)
        assert "Ready" in self.log, self.log

    def count(self, rows):
        with Database(self._paths) as database:
            return database.first(f"SELECT count(*) FROM {rows}")[0]

    def kill(self, *, once_sent=True):
        """Telegram cannot recognise a repeated send, so a kill in the middle of one doubles it."""
        if once_sent:
            until(lambda: not self.count("outbox"))
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log
        assert "Traceback" not in self.log, self.log


@pytest.fixture
def serving(pi, paths, scratch):
    serving = Serving(pi, paths, scratch / "serve.log")
    yield serving
    if serving.process:
        print(serving.log)  # pytest shows it on a failure
        if serving.process.poll() is None:
            serving.stop()


@pytest.fixture
def telegram(serving):
    serving.add_skill("telegram")
    with TelegramServer() as telegram:
        serving.env |= telegram.env
        yield telegram
    assert not telegram.mistakes
