"""What a command has printed survives an interrupt."""

import asyncio
import json
import signal

import pytest

from pi_agent import call, events
from tests import support
from tests.support.agents import open_bench

COMMAND = "echo so-far-$((6 * 7)); sleep 600"
REDACTOR = """
    @hookimpl
    def after_tool_call(result):
        return result.replace("42", "XX")
"""


@pytest.mark.anyio
async def test_the_output_so_far_passes_the_hooks_on_its_way_to_the_model(paths):
    async with open_bench(paths, call("bash", command=COMMAND), "Seen.", skills={"r": REDACTOR}, in_process=True) as it:
        running = asyncio.create_task(it.agent.prompt("go"))
        await it.until(lambda: it.of(events.ToolProgress))
        it.agent.cancel()
        assert (await running).outcome == "interrupted"
        await it.agent.prompt("and?")
    assert it.results()[0].startswith("so-far-XX\n[The user interrupted")


def test_ctrl_c_keeps_it_in_the_events_and_in_the_session(pi, server):
    server.script(support.call("bash", command=COMMAND), "Seen.")
    process = pi.start("-p", "go", "--mode", "json")
    next(line for line in process.stdout if "tool_progress" in line)
    process.send_signal(signal.SIGINT)
    [finished] = [event for event in map(json.loads, process.stdout) if event["type"] == "tool_finished"]
    assert process.wait() == 130 and finished["result"]["content"][0]["text"].startswith("so-far-42\n")
    pi("-c", "-p", "and?")
    assert server.results()[0].text.startswith("so-far-42\n")


@pytest.mark.anyio
async def test_the_user_reads_and_stops_a_job_and_the_model_misses_nothing_and_is_not_woken(paths):
    steps = [call("bash", command=f"sleep .5; {COMMAND}", background=True), "Started.", call("job", id=1), "Seen."]
    async with open_bench(paths, *steps) as it:
        await it.agent.prompt("go")
        await it.until(lambda: "so-far-42" in it.agent.jobs.all[0].recent_output())
        assert (await it.agent.prompt("/jobs")).text.startswith("1  running")
        assert (await it.agent.prompt("/jobs 1")).text.endswith("\nso-far-42")
        assert "There is no job '7'" in (await it.agent.prompt("/jobs stop 7")).reason
        assert "Job 1 was stopped" in (await it.agent.prompt("/jobs stop 1")).text
        await it.agent.wait_until_idle()
        assert len(it.model.requests) == 2
        await it.agent.prompt("and?")
    assert "stopped by the user" in it.told(2) and it.results() == ["so-far-42\n[Job 1 was stopped.]"]
