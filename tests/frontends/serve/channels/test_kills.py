"""Kills `pi-agent serve` at seeded points while 500 messages and 50 jobs pass. None is lost, and no run starts twice.

The seed picks after which request, to the model or to the stand-in for Telegram, each kill comes, and how much later.
"""

import json
import random
import re
import threading
import time
from collections import Counter

import pytest

from pi_agent.builtin.schedules.job import ScheduledJob, Task
from pi_agent.builtin.schedules.store import Schedule
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.frontends.serve.database import Database
from tests.frontends.serve.channels.conftest import until
from tests.support import call
from tests.support.messages_prompt import blocks_of

pytestmark = pytest.mark.slow

SEED = 1
KILL_AFTER = ["model", "answer", "getUpdates", "answer", "model", "answer", "sendMessage", "answer", "model", "answer"]
MOST_REQUESTS = {"model": 25, "answer": 25, "getUpdates": 3, "sendMessage": 20}
KILLS = len(KILL_AFTER)
CHATS = range(1, 26)
MESSAGES = [f"message-{number:03}" for number in range(500)]
JOBS = [f"job-{number:03}" for number in range(50)]
_NAME = re.compile(r"(?:message|job)-\d{3}")


class ScriptedEcho:
    """Answers with the names that it has not yet answered in that session. For every seventh it runs a command."""

    def __init__(self, on_request):
        self.times_started = Counter()
        self.most_copies = 0  # of one name, in one conversation
        self._on_request = on_request

    def __call__(self, body):
        self._on_request("model")
        said = {"user": [], "assistant": []}
        for message in body["messages"]:
            texts = [block["text"] for block in blocks_of(message["content"]) if block["type"] == "text"]
            own_words = [text for text in texts if "Scheduled jobs" not in text]
            said.get(message["role"], []).extend(_NAME.findall(" ".join(own_words)))
        self.most_copies = max(self.most_copies, *Counter(said["user"]).values())
        newest = said["user"][-1]
        last_blocks = blocks_of([message for message in body["messages"] if message["role"] == "user"][-1]["content"])
        if any(block["type"] == "text" and newest in block["text"] for block in last_blocks):
            self.times_started[newest] += 1
            if int(newest[-3:]) % 7 == 0:
                return call("bash", command=f"echo {newest} >> ran")
        self._on_request("answer")
        return f"Done: {' '.join(name for name in said['user'] if name not in said['assistant'])}"


class Killer:
    """Ends the process a random moment after a random number of requests of one kind."""

    def __init__(self, serving, seed):
        self._serving = serving
        self._random = random.Random(seed)
        self._kind = ""
        self._left = 0
        self._lock = threading.Lock()
        self._due = threading.Event()

    def count(self, kind):
        with self._lock:
            if kind == self._kind:
                self._left -= 1
                if self._left == 0:
                    self._due.set()

    def kill_during(self, work, kind):
        self._due.clear()
        self._left = self._random.randint(1, MOST_REQUESTS[kind])
        self._kind = kind
        work()
        assert self._due.wait(60)
        time.sleep(self._random.uniform(0, 0.1))
        self._serving.kill(once_sent=False)


def test_nothing_is_lost_and_no_run_starts_twice(serving, telegram, server, paths, project, pi):
    killer = Killer(serving, SEED)
    model = ScriptedEcho(killer.count)
    server.default = model
    telegram.on_call = killer.count
    (paths.home / "config.toml").write_text("[serve]\nmax_daily_cost = 1000\n")
    serving.pair(*CHATS)

    def add_load(share):
        with Database(paths) as database:
            for name in JOBS[share::KILLS]:
                Schedule(database).add(
                    ScheduledJob(Timing.parse(time.time() - 1, at="in 1s", zone="UTC"), Task(name)), time.time()
                )
        for index, name in enumerate(MESSAGES[share::KILLS]):
            telegram.write(CHATS[index % len(CHATS)], name)
            if index == 10:  # so that some arrive while it is down, some at its start, and some while it works
                serving.start()
            if index >= len(CHATS):
                time.sleep(0.02)

    for share, kind in enumerate(KILL_AFTER):
        killer.kill_during(lambda share=share: add_load(share), kind)
    serving.start()
    open_work = ["inbox WHERE state != 'done'", "runs WHERE outcome = 'running'", "outbox"]
    until(
        lambda: (
            not telegram.unconfirmed and serving.count("runs") >= len(JOBS) and not any(map(serving.count, open_work))
        )
    )
    serving.stop()

    sent = [(chat, item.text) for chat, items in telegram.sent.items() for item in items]
    answered = {name for _, text in sent if text.startswith("Done:") for name in _NAME.findall(text)}
    reported = {
        name for _, text in sent if text.startswith(("I was restarted", "Job ")) for name in _NAME.findall(text)
    }
    assert answered - reported, "No message got through undisturbed."
    assert reported, "The kills missed the work."
    doubled = len(sent) - len(set(sent))
    print(f"{len(answered - reported)} undisturbed, {len(reported)} reported as cut off, {doubled} sent twice")
    assert answered | reported == {*MESSAGES, *JOBS}
    assert all(text.startswith(("Done:", "I was restarted", "Job ")) for _, text in sent)
    assert set(model.times_started.values()) == {1} and model.most_copies == 1
    assert set(Counter((project / "ran").read_text().split()).values()) == {1}
    runs = Counter(run["job"] for run in json.loads(pi("schedule", "log", "--json").stdout))
    assert set(runs.values()) == {1} and serving.count("runs") == len(JOBS)
