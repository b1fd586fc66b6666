"""Claiming, gates, the heartbeat, the daily cap and pausing. The model is scripted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from pi_agent import AgentError
from pi_agent.builtin.schedules.store import KEPT_RUNS
from pi_agent.frontends.serve import job_run
from pi_agent.frontends.serve.job_access import open_jobs
from pi_agent.session.locate import project_folder, session_files
from tests.frontends.serve.serving import serving
from tests.support import HttpError, Reply, Stall, call
from tests.support.agents import IMPORTS
from tests.support.skills import put

pytestmark = pytest.mark.anyio

MAIL = '''
@tool
def new_mail(context: Context):
    """What has come."""
    inbox = context.project / "inbox"
    return inbox.read_text() if inbox.exists() else None

@tool
def think(context: Context):
    """Asks the model."""
    return context.ask_model("Well?").text
'''
COSTLY = Reply("Costly.", usage={"input_tokens": 100_000})


async def test_missed_runs_collapse_and_a_job_never_overlaps_itself(paths, server):
    server.script("First.", "Second.")
    async with serving(paths) as bench:
        job = bench.add("Report")
        assert await bench.after(59) == []
        bench.now += 600
        [running] = bench.scheduler.start_due(bench.now)
        assert bench.scheduler.start_due(bench.now + 600) == []
        await running
        assert await bench.after(0) == []
        assert await bench.after(1) == ["finished"]
        assert bench.owner.told == ["First.", "Second."]
        assert len({run.session for run in bench.jobs.runs(job)}) == 2
    assert len(server.requests[1]["messages"]) == 1  # a fresh context


async def test_of_many_connections_only_one_claims_a_slot(paths):
    async with serving(paths) as bench:
        jobs = [bench.add("Report") for _ in range(20)]

    def claim_all(_):
        with open_jobs(paths) as store:
            return [job for job in jobs if store.claim(job, bench.now + 60, "")]

    with ThreadPoolExecutor(6) as pool:
        claimed = [job for some in pool.map(claim_all, range(6)) for job in some]
    assert sorted(claimed) == sorted(jobs)


async def test_a_gate_and_a_tool_cost_nothing_until_there_is_something(paths, server):
    put(paths.home, {"skills/mail.py": IMPORTS + MAIL})
    server.script("You have mail.")
    async with serving(paths) as bench:
        bench.add("Sum it up", gate="new_mail")
        bench.add(tool="new_mail")
        assert await bench.after() == ["quiet", "quiet"]
        assert not (server.requests or bench.owner.told or session_files(project_folder(paths)))
        put(paths.project, {"inbox": "/new ``` from Ann"})
        assert await bench.after() == ["finished", "finished"]
    assert sorted(bench.owner.told) == ["/new ``` from Ann", "You have mail."]
    assert "Sum it up" in server.user_text() and "````\n/new ``` from Ann\n````" in server.user_text()


async def test_the_heartbeat_is_off_by_default_free_when_empty_and_silent_when_all_is_well(paths, server):
    async with serving(paths) as bench:
        assert bench.jobs.all() == [] and not list(paths.project.iterdir())
    put(paths.home, {"config.toml": '[serve]\nheartbeat = "1m"'})
    server.script(f"All is well.\n\n**{job_run.QUIET}**", "The disk is full.")
    async with serving(paths) as bench:
        assert await bench.after() == ["quiet"] and not server.requests
        put(paths.project, {"HEARTBEAT.md": "- Check the disk", "MEMORY.md": "The disk is /dev/sdb."})
        assert await bench.after() == ["quiet"]
        assert "Check the disk" in server.user_text() and "/dev/sdb" in server.user_text()
        assert not session_files(project_folder(paths)) and bench.jobs.runs()[0].text == "All is well."
        assert await bench.after() == ["finished"]
        assert bench.owner.told == ["The disk is full."]
        with pytest.raises(AgentError, match=r"\[serve\]"):
            bench.jobs.remove("heartbeat")
        bench.jobs.pause("heartbeat")
    async with serving(paths) as bench:
        assert bench.jobs.get("heartbeat").state == "paused"
    put(paths.home, {"config.toml": ""})
    async with serving(paths) as bench:
        assert bench.jobs.all() == []


async def test_the_daily_cap_holds_for_jobs_chats_and_skills_and_survives_a_restart(paths, server):
    put(paths.home, {"config.toml": "[serve]\nmax_daily_cost = 0.1", "skills/mail.py": IMPORTS + MAIL})
    server.script(COSTLY, "A new day.")
    async with serving(paths) as bench:
        job = bench.add("Report")
        assert await bench.after() == ["finished"]
        assert await bench.after() == await bench.after() == []
        assert len(bench.owner.told) == 2 and "the cap is $0.1" in bench.owner.told[1]
    async with serving(paths) as bench:
        free = bench.add(tool="bash", arguments={"command": "echo free"})
        assert await bench.after(600) == ["finished"]
        assert bench.owner.told == ["free"]
        async with bench.server.sessions.use("a" * 12) as chat:
            done = await chat.prompt("Hello")
            assert done.outcome == "limit" and "max_daily_cost" in done.reason
            assert (await chat.call_tool("think")).is_error
        assert len(server.requests) == 1
        bench.jobs.remove(free)
        bench.server.cap._today = lambda: date(2100, 1, 1)
        assert await bench.after(0) == ["finished"]
        assert bench.jobs.get(job).state == "active"


async def test_with_an_unknown_price_requests_are_capped_even_side_by_side(paths, server):
    put(paths.home, {"config.toml": 'model = "anthropic/unheard-of"\n[serve]\nmax_daily_requests = 2'})
    server.script("One.", "Two.")
    async with serving(paths) as bench:
        for _ in range(4):
            bench.add("Report")
        assert sorted(await bench.after()) == ["finished", "finished", "limit", "limit"]
        assert [job.failures for job in bench.jobs.all()] == [0] * 4
    assert len(server.requests) == 2


async def test_three_failures_in_a_row_pause_a_job_and_the_owner_hears_once(paths):
    async with serving(paths) as bench:
        job = bench.add(tool="bash", arguments={"command": "rm works"})
        outcomes = await bench.after() + await bench.after()
        put(paths.project, {"works": ""})
        for _ in range(6):
            outcomes += await bench.after()
        assert outcomes == ["failed", "failed", "quiet", "failed", "failed", "failed"]
        [message] = bench.owner.told
        assert "paused after 3 failures" in message and f"schedule resume {job}" in message
        bench.jobs.resume(job, bench.now)
        assert await bench.after() == ["failed"]
        assert bench.jobs.get(job).state == "active"


async def test_a_rejected_key_pauses_at_once(paths, server):
    server.script(HttpError(401, "authentication_error", "invalid x-api-key"))
    async with serving(paths) as bench:
        bench.add("Report")
        assert await bench.after() + await bench.after() == ["failed"]
        [message] = bench.owner.told
        assert "is paused" in message and "rejected the API key" in message


async def test_a_single_run_happens_once_and_its_failure_is_told(paths):
    async with serving(paths) as bench:
        bench.add(at="in 1m", tool="bash", arguments={"command": "false"})
        assert await bench.after(600) + await bench.after(600) == ["failed"]
        assert "has failed" in bench.owner.told[0] and bench.jobs.all() == []


async def test_a_run_that_hangs_is_ended(paths, server, monkeypatch):
    monkeypatch.setattr(job_run, "MAX_SECONDS", 0.3)
    server.script(Stall())
    async with serving(paths) as bench:
        bench.add("Report")
        assert await bench.after() == ["failed"]
        assert "which is the limit" in bench.jobs.runs()[0].text


async def test_a_job_that_is_removed_in_mid_run_ends_and_stays_removed(paths, server):
    server.script(call("bash", command="until [ -e go ]; do sleep 0.02; done"), "Done.")
    async with serving(paths) as bench:
        job = bench.add("Report")
        running = asyncio.create_task(bench.after())
        await asyncio.to_thread(server.wait_for_requests, 1)
        bench.jobs.remove(job)
        put(paths.project, {"go": ""})
        assert await running == ["finished"]
        assert bench.jobs.all() == []


async def test_quiet_runs_do_not_push_results_out_of_the_log(paths):
    async with serving(paths) as bench:
        job = bench.add("Report")
        for number in range(1, KEPT_RUNS + 20):
            _, run = bench.jobs.claim(job, bench.now + 60 * number, "")
            run.outcome = "finished" if number == 1 else "quiet"
            bench.jobs.finish(run)
        assert [run.outcome for run in bench.jobs.runs()] == ["quiet"] * KEPT_RUNS + ["finished"]
