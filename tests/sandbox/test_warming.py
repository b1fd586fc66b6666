"""The sandbox starts while the first command is still being written, and not before."""

import pytest

from pi_agent import call
from pi_agent.core.events import ToolCallBegun
from tests.support.agents import open_bench

pytestmark = pytest.mark.anyio


async def test_a_command_that_begins_to_stream_starts_the_sandbox_even_if_it_never_runs(paths):
    (paths.project / "a.txt").write_text("a")
    steps = [call("read", path="a.txt"), "Read.", call("bash", no_such_argument=1), "Failed."]
    async with open_bench(paths, *steps) as bench:
        sandboxes = bench.agent._live.checkout.sandboxes
        await bench.agent.prompt("Read it")
        assert not sandboxes.has_started
        await bench.agent.prompt("Run it")
        assert [event.name for event in bench.of(ToolCallBegun)] == ["read", "bash"]
        await bench.until(lambda: sandboxes.has_started)
