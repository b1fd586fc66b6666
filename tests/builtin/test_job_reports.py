"""A background job's end reaches the model."""

import json

import pytest

from pi_agent import call, events
from tests import support
from tests.support.agents import open_bench
from tests.support.skills import put, skill

GATED = "until [ -e go ]; do sleep .02; done; echo BUILT; exit 3"


@pytest.mark.anyio
async def test_a_jobs_end_wakes_an_idle_session_and_its_output_is_still_there(paths, project):
    async with open_bench(
        paths, call("bash", command=GATED, background=True), "Started.", call("job", id=1), "Seen."
    ) as it:
        await it.agent.prompt("go")
        (project / "go").touch()
        await it.until(lambda: len(it.of(events.Done)) == 2)
    assert "Job 1 exited with code 3" in it.told(2) and "\nBUILT" in it.told(2)
    assert it.results()[0].startswith("BUILT")


@pytest.mark.anyio
@pytest.mark.parametrize("ending", [{"wait": 30}, {"stop": True}])
async def test_an_end_that_the_model_has_seen_is_not_reported_again(paths, ending):
    async with open_bench(
        paths, [call("bash", command="sleep .6", background=True), call("job", id=1, **ending)], "Done."
    ) as it:
        await it.agent.prompt("go")
        await it.agent.wait_until_idle()
    assert (len(it.model.requests), it.told()) == (2, "")


def test_a_one_off_run_tells_the_model_and_names_what_was_cut_off(pi, server, paths):
    timer = skill("import threading\nthreading.Timer(seconds, print).start()", parameters="seconds: float")
    put(paths.home, {"skills/late.py": timer, "skills/early.py": timer.replace("probe", "quick")})
    calls = [support.call("quick", seconds=0.1), support.call("probe", seconds=600)]
    server.script([*calls, support.call("bash", command="sleep 600", background=True)], "Done.")
    done = pi("--mode", "json", "go")
    assert "so do background jobs and timers" in server.system()
    assert "Job 1 was cut off, as the run has ended: sleep 600" in done.stderr
    assert ("skill late was cut off" in done.stderr, "early" in done.stderr) == (True, False)
    assert json.loads(done.stdout.splitlines()[-1])["type"] == "done"
