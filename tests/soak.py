"""A long, seeded run full of faults. It is not part of CI: run `pytest tests/soak.py -s`. Linux only."""

import asyncio
import gc
import multiprocessing
import os
import random
from collections import Counter
from pathlib import Path

from pi_agent import Agent, events
from pi_agent.session.session import Session
from tests.support import KEY, Cut, EndEarly, Hangup, HttpError, MessagesServer, StreamError, call
from tests.support.skills import skill, write

STEPS = int(os.environ.get("SOAK_STEPS", 2_000))
SEED = int(os.environ.get("SOAK_SEED", 1))
FAULTS = [Cut(), EndEarly(), StreamError(), Hangup(), HttpError(529, "overloaded_error")]
MISDEEDS = ["1", "1", "1", "1 / 0", "os._exit(1)", "__import__('ctypes').string_at(0)", "os.system('sleep 600 &')"]


def processes_in(folder):
    def cwd(process):
        try:
            return (process / "cwd").readlink()
        except OSError:
            return None

    return [process.name for process in Path("/proc").glob("[0-9]*") if cwd(process) == folder]


def serve(connection):
    """In a process of its own, so that its memory and descriptors are not counted."""
    chance = random.Random(SEED)

    def next_step(request):
        del server.requests[:], server.headers[:]
        if "tools" not in request:
            return "A scripted summary."
        source = skill(f"return eval(code)  # {chance.random()}", parameters="code: str")
        steps, weights = zip(
            (call("read", path="a.txt"), 20),
            ([call("bash", command="echo x >> a.txt; sleep 2 &"), write("a.txt", "text\n")], 20),
            (call("probe", code=chance.choice(MISDEEDS)), 20),
            (write("skills/p.py", chance.choice([source, source, source + "os._exit(2)"])), 3),
            (chance.choice(FAULTS), 10),
            ("The scripted work is done.", 8),
            strict=True,
        )
        return chance.choices(steps, weights)[0]

    with MessagesServer() as server:
        server.default = next_step
        server.context_limit = 20_000  # forces compactions, and bounds what the server must check
        connection.send(server.url)
        connection.recv()
        connection.send(server.rejected)


def test_soak(project, monkeypatch):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=[theirs], daemon=True).start()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", ours.recv())
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setattr("pi_agent.engine.models.FIRST_WAIT", 0.0)
    chance, seen, stored = random.Random(SEED), Counter(), []

    def observe(agent, event):
        seen[event.outcome if isinstance(event, events.Done) else type(event).__name__] += 1
        if isinstance(event, events.Reply | events.UserMessage | events.ToolFinished):
            stored.append((event.result if isinstance(event, events.ToolFinished) else event.message).id)
        if chance.random() < 0.01:
            asyncio.get_running_loop().call_later(chance.choice([0, 0.002, 0.05]), agent.cancel)

    async def work(agent, until):
        while seen["Reply"] < until:
            done = await agent.prompt("go")
            assert done.outcome != "failed" or "same failing call" in done.reason, done.reason
        await agent._live.checkpoints.settle()
        await agent._live.checkout.skills.workers.end_all()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return len(os.listdir("/proc/self/fd")), resident, agent.session.path.stat().st_size

    async def soak():
        async with Agent.open(cwd=project, on_event=lambda event: observe(agent, event)) as agent:
            return await work(agent, STEPS // 4), await work(agent, STEPS), agent.session.path

    descriptors = len(os.listdir("/proc/self/fd"))
    early, late, path = asyncio.run(soak())
    print(f"\n{dict(seen)}\n(descriptors, resident bytes, session bytes): {early} at a quarter, {late} at the end")
    ours.send("stop")
    assert ours.recv() == []
    assert min(seen["Retry"], seen["interrupted"], seen["SkillChanged"]) > 0
    assert set(stored) <= Session.read(path).entries.keys()
    assert processes_in(project) == []
    assert late[0] <= early[0] + 2
    gc.collect()  # the claim on the cache ends with the last object that holds it
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    # The history is held as entries, as turns, as encoded turns and as a request on its way out.
    assert late[1] - early[1] < 10 * (late[2] - early[2])
