"""Two long, seeded runs full of faults: one session, and `pi-agent serve`. The model is scripted.

They are not part of CI: run `pytest tests/soak.py -s`. Linux only. SOAK_STEPS and SOAK_SEED change them.
"""

import asyncio
import gc
import multiprocessing
import os
import random
import re
import signal
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from pi_agent import events
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.queue import Interrupted
from pi_agent.session.session import Session
from tests.engine.attempts.helpers import make_repository
from tests.frontends.serve.channels.conftest import serving, telegram, until  # noqa: F401
from tests.support import KEY, Cut, EndEarly, Hangup, HttpError, MessagesServer, StreamError, call
from tests.support.skills import put, skill, write
from tests.support.telegram_server import Fault

STEPS = int(os.environ.get("SOAK_STEPS", 2_000))
SEED = int(os.environ.get("SOAK_SEED", 1))
WARM_UP_BYTES = 5_000_000  # for the code that is first used late, and for the allocator's spare room
CHATS = range(1, 11)
FAULTS = [Cut(), EndEarly(), StreamError(), Hangup(), HttpError(529, "overloaded_error")]
MISDEEDS = ["1", "1", "1", "1 / 0", "os._exit(1)", "__import__('ctypes').string_at(0)", "os.system('sleep 600 &')"]
EXPECTED_FAILURES = re.compile("same failing call")
PROBE = skill("return eval(code)", parameters="code: str")

BUSY_SKILL = '''
import threading
from contextlib import suppress

from pi_agent import AgentError, Context, hookimpl, tool


@hookimpl
def on_start(context: Context):
    context.status("started")


@hookimpl
def transform_input(text):
    return f"{text}!"


@hookimpl
def before_tool_call(name, arguments):
    if arguments.get("path") == "forbidden":
        return "A hook forbids that."


@hookimpl
def after_tool_call(name, result, context: Context):
    context.state["calls"] = context.state.get("calls", 0) + 1
    context.show(f"{context.state['calls']} calls", key="panel")


@hookimpl
def on_event(event, context: Context):
    context.status(event["type"])


@hookimpl
def before_finish(text):
    if "half" in text:
        return "Do the rest."


@tool
def later(seconds: float, when: str, context: Context):
    """Send a message from a timer."""

    def ring():
        with suppress(AgentError):  # its session may have ended
            context.send("The timer has rung.", when)

    threading.Timer(seconds, ring).start()


@tool
def delegate(kind: str, context: Context):
    """Run a sub-agent."""
    return context.run_agent("Do a part.", fork=kind == "fork", isolated=kind == "isolated")
'''


class Held(NamedTuple):
    """What a process holds. `memory` is in bytes, and leaves out mapped files."""

    descriptors: int
    threads: int
    memory: int


def held_by(pid):
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return Held(len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]), int(status["RssAnon"]) * 1_024)


def processes_under(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process.name)
    return found


async def end_leftovers(project):
    """End what the model left running, since a sandbox that has been replaced stays for as long as that does."""
    for pid in processes_under(project):
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "sleep\n":
                os.kill(int(pid), signal.SIGKILL)
    await asyncio.sleep(3)


def random_step(chance, *more):
    """What the model does next. Each choice comes with its weight, and so does each of `more`."""
    timer = call("later", seconds=chance.choice([0, 0.05, 0.5]), when=chance.choice(["now", "after", "next_prompt"]))
    steps, weights = zip(
        (call("read", path=chance.choice(["a.txt", "a.txt", "forbidden"])), 20),
        ([call("bash", command="echo x >> a.txt; sleep 2 &"), write("a.txt", "text\n")], 20),
        (call("probe", code=chance.choice(MISDEEDS)), 20),
        (timer, 4),
        (call("delegate", kind=chance.choice(["fresh", "fork", "isolated"])), 3),
        (chance.choice(FAULTS), 10),
        ("The scripted work is half done.", 2),
        ("The scripted work is done.", 12),
        *more,
        strict=True,
    )
    return chance.choices(steps, weights)[0]


def run_model(connection):
    """Serve the session's model, in a process of its own, so that its memory and descriptors are not counted."""
    chance = random.Random(SEED)

    def next_step(request):
        del server.requests[:], server.headers[:]
        if "tools" not in request:
            return "A scripted summary."
        source = f"{PROBE}# {chance.random()}\n" + chance.choice(["", "", "os._exit(2)"])
        return random_step(chance, (write("skills/p.py", source), 3))

    with MessagesServer() as server:
        server.default = next_step
        server.context_limit = 20_000  # forces compactions, and bounds what the server must check
        connection.send(server.url)
        connection.recv()
        connection.send(server.rejected)


@pytest.fixture
def distant_model(monkeypatch):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=run_model, args=[theirs], daemon=True).start()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", ours.recv())
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setattr("pi_agent.engine.models.FIRST_WAIT", 0.0)
    yield
    ours.send("stop")
    assert ours.recv() == []


class SessionSoak:
    """Prompts one agent again and again, cancels it at random, and counts what happens."""

    def __init__(self):
        self.chance = random.Random(SEED)
        self.seen = Counter()
        self.stored = []  # the ids of the entries that the agent has announced
        self.failures = []
        self.agent = None

    async def run(self, project):
        """Returns what the process holds, and the session's size, after a quarter of the steps and after all."""
        async with InterfaceAgent.open(cwd=project, on_event=self._observe) as self.agent:
            return await self._work(STEPS // 4), await self._work(STEPS)

    async def _work(self, steps):
        agent = self.agent
        while self.seen["Reply"] < steps:
            await agent.prompt("go")
            if self.chance.random() < 0.1:
                await self._try_and_pick()
        agent.cancel()
        await agent.wait_until_idle()
        await agent.checkpoints.settle()
        await agent._live.checkout.skills.workers.end_all()
        await agent._live.host.models.close()  # it keeps as many connections as were once used side by side
        await end_leftovers(agent.paths.project)
        gc.collect()
        return held_by(os.getpid()), agent.session.path.stat().st_size

    async def _try_and_pick(self):
        with suppress(Interrupted):
            attempts = await self.agent.try_several("try", 3, check="test -e a.txt")
            self.seen["attempt"] += len(attempts)
            self.stored += [attempt.entry for attempt in attempts]
            picked = await self.agent.branch(self.chance.choice(attempts).entry, restore_files=True)
            self.seen["picked"] += picked.moved

    def _observe(self, event):
        self.seen[type(event).__name__] += 1
        if self.chance.random() < 0.005:
            asyncio.get_running_loop().call_later(self.chance.choice([0, 0.002, 0.05]), self.agent.cancel)
        if event.parent_call:
            self.seen["sub-agent"] += isinstance(event, events.Done)
            return
        match event:
            case events.Done():
                self.seen[event.outcome] += 1
                if event.outcome == "failed" and not EXPECTED_FAILURES.search(event.reason):
                    self.failures.append(event.reason)
            case events.UserMessage():
                self.seen["sent by a skill"] += bool(event.message.sender)
                self.stored.append(event.message.id)
            case events.Reply():
                self.stored.append(event.message.id)
            case events.ToolFinished():
                self.stored.append(event.result.id)


def test_one_session(project, paths, scratch, distant_model):
    make_repository(project)
    put(paths.home, {"skills/busy.py": BUSY_SKILL})
    soak = SessionSoak()
    before = held_by(os.getpid())
    (early, early_size), (late, late_size) = asyncio.run(soak.run(project))
    print(f"\n{dict(soak.seen)}\nAt a quarter: {early}, {early_size} B stored. At the end: {late}, {late_size} B.")

    assert not soak.failures
    expected = [
        "Retry",
        "interrupted",
        "SkillChanged",
        "Shown",
        "SkillStatus",
        "sent by a skill",
        "sub-agent",
        "picked",
    ]
    assert [kind for kind in expected if not soak.seen[kind]] == []
    assert set(soak.stored) <= Session.read(soak.agent.session.path).entries.keys()
    assert processes_under(scratch) == []
    assert list(paths.attempts.iterdir()) == []
    assert late.descriptors <= early.descriptors + 2
    # The history is held as entries, as turns, as encoded turns and as a request on its way out.
    assert late.memory - early.memory < WARM_UP_BYTES + 10 * (late_size - early_size)
    del soak
    gc.collect()  # the claim on the cache ends with the last object that holds it
    assert held_by(os.getpid()).descriptors <= before.descriptors
    until(lambda: held_by(os.getpid()).threads <= before.threads)


def test_serve(serving, telegram, server, pi, project, paths, scratch):  # noqa: F811
    """Ten chats write, steer and stop while a job runs every second, and the model and the channel fail at random."""
    chance = random.Random(SEED)
    steps = Counter()
    is_calm = threading.Event()

    def next_step(request):
        del server.requests[:], server.headers[:]
        steps["all"] += 1
        if is_calm.is_set() or "tools" not in request:
            return "All is calm."
        return random_step(chance, ("The scripted work is done.", 20))

    def is_idle():
        open_work = ["inbox WHERE state != 'done'", "runs WHERE outcome = 'running'", "outbox"]
        return not telegram.unconfirmed and not any(map(serving.count, open_work))

    def write_at_random():
        before = steps["all"]
        telegram.write(chance.choice(CHATS), chance.choices(["Go on", "/stop", "/new", "/diff"], [12, 2, 2, 1])[0])
        if chance.random() < 0.05:
            telegram.send_faults.append(chance.choice([Fault(502), Fault(429, retry_after=1)]))
        until(lambda: steps["all"] > before + 2)

    def work(count):
        """Returns what the server holds once every chat has stopped, and has then been answered in a new session."""
        is_calm.clear()
        assert pi("schedule", "resume", job).returncode == 0
        while steps["all"] < count:
            write_at_random()
        is_calm.set()
        assert pi("schedule", "pause", job).returncode == 0
        for text in ("/stop", "/new", "Are you there?"):
            for chat in CHATS:
                telegram.write(chat, text)
            until(is_idle, seconds=300)
        assert {telegram.sent[chat][-1].text for chat in CHATS} == {"All is calm."}
        return held_by(serving.process.pid)

    server.default = next_step
    make_repository(project)
    put(paths.home, {"skills/busy.py": BUSY_SKILL, "skills/p.py": PROBE})
    put(paths.home, {"config.toml": "[serve]\nmax_daily_cost = 1_000_000\n"})
    job = re.search(r"Added job (\w+)", pi("schedule", "add", "--every", "1s", "Check.").stdout)[1]
    serving.pair(*CHATS)
    telegram.write(CHATS[0], "/start")  # a bot cannot write first, and the job writes to the owner
    serving.start()
    early = work(STEPS // 4)
    late = work(STEPS)
    serving.stop()
    counts = {rows: serving.count(rows) for rows in ("inbox", "runs")}
    print(f"\n{steps['all']} requests, {counts}\nAt a quarter: {early}. At the end: {late}.")

    assert serving.count("runs WHERE outcome = 'finished'")
    assert processes_under(scratch) == []
    assert late.descriptors <= early.descriptors + 2 * len(CHATS)  # it keeps their connections, and their sub-agents'
    assert late.threads <= early.threads + 2
    assert late.memory - early.memory < 10_000_000
