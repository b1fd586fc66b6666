"""Many sessions in one server, with a scripted model."""

import asyncio
import gc
import json
import weakref
from contextlib import asynccontextmanager

import pytest

from pi_agent import AgentError, ScriptedModel
from pi_agent.frontends.serve.server import open_server, serve
from tests.support.skills import put

pytestmark = pytest.mark.anyio


async def test_a_session_is_shared_while_open_and_resumed_after_it_closed(paths):
    model = ScriptedModel("One.", "Two.")
    async with open_server({"cwd": paths.project, "model": model}, []) as server:
        server.sessions._idle_seconds = 0
        async with server.sessions.use("a" * 12) as first, server.sessions.use("a" * 12) as again:
            assert first is again
            await first.prompt("First")
        while server.sessions._slots:
            await asyncio.sleep(0.01)
        async with server.sessions.use("a" * 12) as reopened:
            assert reopened is not first
            assert (await reopened.prompt("Second")).text == "Two."
    assert len(model.requests[1].turns) == 3


async def test_a_second_copy_is_refused(paths):
    async with open_server({"cwd": paths.project}, []):
        with pytest.raises(AgentError, match="already running"):
            async with open_server({"cwd": paths.project}, []):
                pass


async def test_sessions_share_one_start_of_each_mcp_server(paths):
    entry = {"command": "sh", "args": ["-c", "echo started >> starts"]}
    put(paths.home, {"mcp.json": json.dumps({"mcpServers": {"counted": entry}})})
    async with open_server({"cwd": paths.project}, []) as server:
        for letter in "ab":
            async with server.sessions.open(letter * 12):
                pass
    assert (paths.project / "starts").read_text() == "started\n"


async def test_nothing_is_kept_of_the_sessions_before_a_new_one(paths):
    options = {"cwd": paths.project, "model": ScriptedModel(*["Noted."] * 3)}
    async with open_server(options, []) as server, server.sessions.open("f" * 12) as agent:
        ended = set()
        for _ in range(3):
            await agent.prompt("Hello")
            ended.add(agent.session.id)
            await agent.new_session()
        gc.collect()
        tables = [item for item in gc.get_objects() if isinstance(item, dict)]
        assert not [table for table in tables if any(session in table for session in ended)]


async def test_a_server_collects_garbage_though_the_command_put_that_off(paths):
    class Cycle:
        def __init__(self):
            self.itself = self

    started = asyncio.Event()

    @asynccontextmanager
    async def part(_):
        started.set()
        yield

    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    serving = asyncio.create_task(serve({"cwd": paths.project}, [part]))
    try:
        await started.wait()
        gc.collect()
        first = weakref.ref(Cycle())
        for _ in range(10_000):
            Cycle()
        assert first() is None
    finally:
        serving.cancel()
        await serving
        gc.unfreeze()
        gc.set_threshold(*thresholds)
