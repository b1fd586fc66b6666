"""`pi-agent serve` with the Telegram skill, against the tests' stand-in. Nothing here reaches Telegram."""

import itertools
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.memory import family, proportional_mb
from benchmarks.server import say
from benchmarks.trial import Figure, benchmark, check
from pi_agent.config.paths import Paths
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.pairing import Pairing
from pi_agent.frontends.serve.database import Database
from tests.support.telegram_server import TelegramServer

CHATS = range(1, 51)
REST_SECONDS = 55  # which takes in the end of one long poll


def add_skill(trial, name):
    """Put a bundled skill into the home, unless an earlier run has."""
    if not (trial.home / ".pi-agent/skills" / name).exists():
        trial.command("skills", "add", name, "--user")
        trial.command("skills", "list")  # a skill's first load checks it


@contextmanager
def serving(trial):
    """Yields the stand-in, and the milliseconds until the first poll. Everyone in CHATS is paired."""
    paths = Paths.find(trial.project, trial.home / ".pi-agent")
    (paths.home / "config.toml").write_text("max_turns = 1000000\n[serve]\nmax_daily_cost = 1000\n")
    add_skill(trial, "telegram")
    with Database(paths) as database:
        pairing = Pairing(database)
        for chat in map(str, CHATS):
            pairing.approve(pairing.code_to_tell(Address("telegram", chat), "", chat), as_owner=False)
    trial.server.play(itertools.repeat(say("Noted.")))
    with TelegramServer() as telegram:
        options = {"cwd": trial.project, "env": trial.env | telegram.env, "stderr": subprocess.DEVNULL}
        started = time.perf_counter()
        with subprocess.Popen([*trial.agent.command, "serve"], **options) as process:
            try:
                trial.pid = process.pid
                telegram.wait_for(lambda: telegram.polls)
                yield telegram, (time.perf_counter() - started) * 1000
            finally:
                process.terminate()


def exchange(telegram, chats, text="Hello"):
    """Write to these chats at once, and wait for every answer."""
    for chat in chats:
        telegram.write(chat, text)
    for chat in chats:
        answer = telegram.read(chat).text
        check(answer in ("Noted.", "This is a new session."), f"the answer was {answer[:200]!r}")


def cpu_seconds(pid):
    """Of every thread of a process and its descendants, to the nanosecond."""
    files = [file for member in family(pid) for file in Path(f"/proc/{member}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


@benchmark(
    Figure("serve: launch until the channel polls", "ms", at_most=1_000),
    Figure("At rest with one channel: memory", "MB", at_most=80),
    Figure("At rest: processor", "% of a core", at_most=0.1),
    Figure("At rest: model requests", "requests", at_most=0),
    Figure("Memory after a first chat", "MB", at_most=80),
    peers=False,
)
def chat_at_rest(trial):
    with serving(trial) as (telegram, ready_ms):
        time.sleep(2)
        before = cpu_seconds(trial.pid)
        time.sleep(REST_SECONDS)
        share = (cpu_seconds(trial.pid) - before) / REST_SECONDS * 100
        figures = [ready_ms, proportional_mb(trial.pid), share, len(trial.server.arrivals)]
        exchange(telegram, [1])
        return [*figures, proportional_mb(trial.pid)]


@benchmark(
    Figure("The first message after a start, to its request", "ms", at_most=1_000),
    Figure("A message that opens a session, to its request", "ms", at_most=50),
    Figure("With 50 chats open, a message to its request", "ms", at_most=50),
    Figure("The same, when all 50 write at one instant", "ms", at_most=50),
    peers=False,
)
def chat_latency(trial):
    def delays(chats):
        trial.server.arrivals.clear()
        started = time.perf_counter()
        exchange(telegram, chats)
        check(len(trial.server.arrivals) == len(chats), "not one request for each message")
        time.sleep(0.05)
        return median(arrival - started for arrival in trial.server.arrivals) * 1000

    with serving(trial) as (telegram, _):
        first = delays(CHATS[:1])
        opening = median(delays([chat]) for chat in CHATS[1:])
        return [first, opening, median(delays([chat]) for chat in CHATS), median(delays(CHATS) for _ in range(3))]


@benchmark(
    Figure("Memory after 2,000 messages in 50 chats", "MB", at_most=120),
    Figure("Its growth by message 10,000", "MB", at_most=5),
    peers=False,
)
def chat_memory(trial):
    """An open session is held in memory, so each chat sends /new as every 20th message."""
    with serving(trial) as (telegram, _):
        for turn in range(1, 200 * trial.scale + 1):
            exchange(telegram, CHATS, "Hello" if turn % 20 else "/new")
            if turn == 40:
                early = proportional_mb(trial.pid)
        return [early, proportional_mb(trial.pid) - early]
