"""The part of `serve` that starts jobs when they are due, records how they end, and tells the owner."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pi_agent.builtin.schedules.job import RunRecord, ScheduledJob
from pi_agent.builtin.schedules.store import Schedule
from pi_agent.core.text import one_line
from pi_agent.frontends.serve import heartbeat
from pi_agent.frontends.serve.job_access import schedule_tool
from pi_agent.frontends.serve.job_run import JobRun, Result
from pi_agent.frontends.serve.server import Server
from pi_agent.session.session import new_session_id

MAX_AT_ONCE = 8
MAX_FAILURES = 3
_LOOK_SECONDS = 1.0  # between looks at the database, which other processes change, and at the clock, which can jump
_CUT_OFF = "pi-agent serve ended in the middle of this run. It may have done part of its work, and is not repeated."

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_schedules(server: Server) -> AsyncIterator[None]:
    server.spawn(Scheduler(server).keep_time())
    yield


class Scheduler:
    """Runs a project's jobs. Only the process that holds the server's lock may have one."""

    def __init__(self, server: Server) -> None:
        self.jobs = Schedule(server.database)
        self._server = server
        self._running: set[asyncio.Task[None]] = set()
        self._run_has_ended = asyncio.Event()
        server.sessions.plugin_makers.append(lambda: schedule_tool(server.paths))
        self._report_cut_off_runs()
        self.jobs.forget_old(time.time())
        heartbeat.follow_setting(self.jobs, server.host.settings.serve.heartbeat, server.paths, time.time())

    async def keep_time(self) -> None:
        """Start what is due, then sleep until the next job is due or a run ends, and so on."""
        while True:
            now = time.time()
            self.start_due(now)
            wait = _LOOK_SECONDS
            due = self.jobs.next_due(now)
            if due:
                wait = min(wait, due - time.time())
            self._run_has_ended.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._run_has_ended.wait()

    def start_due(self, now: float) -> list[asyncio.Task[None]]:
        """Start what is due. A job that must wait, for a free place or for the daily cap, stays due."""
        places = MAX_AT_ONCE - len(self._running)
        due = self.jobs.due(now, limit=places)
        if any(job.task.prompt for job in due) and self._is_capped():
            due = self.jobs.due(now, with_prompts=False, limit=places)
        started = [self.start(job.id, now) for job in due]
        return [task for task in started if task]

    def start(self, job_id: str, now: float) -> asyncio.Task[None] | None:
        """Start a run of this job. Returns None if it may not run now."""
        claimed = self.jobs.claim(job_id, now, new_session_id())
        if not claimed:
            return None
        task = self._server.spawn(self._run(*claimed))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: self._run_has_ended.set())
        return task

    async def _run(self, job: ScheduledJob, run: RunRecord) -> None:
        """Carry out a run, and record it however it ends."""
        log.info("Job %s has started.", job.id)
        result = Result("interrupted", _CUT_OFF)
        try:
            result = await JobRun(self._server, job, run).carry_out()
        except Exception as error:  # a bug in one job must not end the others
            log.exception("Job %s has crashed.", job.id)
            result = Result("failed", repr(error))
        finally:
            self._finish(job, run, result)

    def _finish(self, job: ScheduledJob, run: RunRecord, result: Result) -> None:
        """Save a run's result and the owner's message together, so that a crash can neither lose nor double that."""
        run.outcome = result.outcome
        run.text = self._server.host.clean(result.text)
        run.ended = time.time()
        with self._server.database.transaction():
            self.jobs.finish(run)
            message = self._judge(job, run, is_hopeless=result.is_hopeless)
            if message:
                self._server.owner.tell(message, run.session)
        if run.outcome in ("finished", "quiet"):
            log.info("Job %s has ended: %s.", job.id, run.outcome)
        else:
            log.info("Job %s has ended: %s. %s", job.id, run.outcome, one_line(run.text, 500))

    def _judge(self, claimed: ScheduledJob, run: RunRecord, *, is_hopeless: bool) -> str:
        """Count the run for or against its job. Returns what the owner should hear, if anything."""
        name = f"Job {claimed.id} ({one_line(str(claimed.task), 60)})"
        if run.outcome == "interrupted":
            return f"{name}: {run.text}"
        if run.outcome == "limit" and self._is_capped():  # which is no fault of the job's
            will_run_again = claimed.state != "done"
            return "" if will_run_again else f"{name} was stopped by the daily cap."
        job = self.jobs.find(claimed.id)  # the owner may have changed or removed it meanwhile
        if run.outcome in ("failed", "limit"):
            return self._count_failure(job, name, run.text, is_hopeless=is_hopeless)
        if job:
            job.failures = 0
            self.jobs.save(job)
        return run.text if run.outcome == "finished" else ""

    def _count_failure(self, job: ScheduledJob | None, name: str, cause: str, *, is_hopeless: bool) -> str:
        """Pause a job that keeps failing. The owner hears of a failure only if the job will not try again."""
        if job:
            job.failures += 1
            self.jobs.save(job)
        if not job or job.state == "done":
            return f"{name} has failed: {cause}"
        if job.state != "active" or not (is_hopeless or job.failures >= MAX_FAILURES):
            return ""
        self.jobs.pause(job.id, one_line(cause, 300))
        advice = f"Once that is mended, run `pi-agent schedule resume {job.id}`."
        if is_hopeless:
            return f"{name} is paused. {cause}\n{advice}"
        return f"{name} is paused after {job.failures} failures in a row. {cause}\n{advice}"

    def _is_capped(self) -> bool:
        """Whether the daily cap is reached. The owner hears of that once a day."""
        cap = self._server.cap
        refusal = cap.refusal()
        if refusal and not cap.was_announced():
            with self._server.database.transaction():
                cap.mark_announced()
                self._server.owner.tell(refusal)
            log.warning("%s", refusal)
        return bool(refusal)

    def _report_cut_off_runs(self) -> None:
        """End the runs that an earlier process left unfinished, and tell the owner."""
        for run in self.jobs.runs(outcome="running"):
            if not self._server.sessions.is_stored(run.session):
                run.session = ""
            run.cost = None
            job = self.jobs.find(run.job)
            if job:
                self._finish(job, run, Result("interrupted", _CUT_OFF))
            else:
                run.outcome = "interrupted"
                self.jobs.finish(run)
