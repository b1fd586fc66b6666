"""`schedule run`: the server runs the job if there is one, and otherwise this process stands in for it."""

import asyncio
import time
from contextlib import suppress

from pi_agent.builtin.schedules.job import HEARTBEAT, RunRecord
from pi_agent.config.paths import Paths
from pi_agent.config.settings import load_settings
from pi_agent.core.errors import AgentError
from pi_agent.frontends.serve import heartbeat
from pi_agent.frontends.serve.job_access import open_jobs
from pi_agent.frontends.serve.lock import AlreadyServing, is_serving
from pi_agent.frontends.serve.scheduler import Scheduler
from pi_agent.frontends.serve.server import open_server

_LOOK_SECONDS = 0.1


async def run_now(paths: Paths, job_id: str) -> RunRecord:
    """Ask for a run of the job, and wait for it to end. If one is under way, the new one follows it."""
    with open_jobs(paths) as jobs:
        if job_id == HEARTBEAT and not is_serving(paths):
            heartbeat.follow_setting(jobs, load_settings(paths).serve.heartbeat, paths, time.time())
        job = jobs.get(job_id)
        last_run_id = max((run.id for run in jobs.runs(job.id, limit=1)), default=0)
        jobs.request(job_id)
        try:
            while True:
                for run in jobs.runs(job_id, limit=5):
                    if run.id > last_run_id and run.outcome != "running":
                        return run
                jobs.get(job_id)  # raises if it has been removed
                try:
                    await _run_here(paths, job_id)
                except AlreadyServing:
                    await asyncio.sleep(_LOOK_SECONDS)
        finally:
            with suppress(AgentError):
                jobs.request(job_id, wanted=False)


async def _run_here(paths: Paths, job_id: str) -> None:
    """Be the server for this one run. Raises AlreadyServing if there is another."""
    async with open_server({"cwd": paths.cwd, "home": paths.home}, []) as server:
        task = Scheduler(server).start(job_id, time.time())
        if task:
            await asyncio.wait([task])
            task.result()
