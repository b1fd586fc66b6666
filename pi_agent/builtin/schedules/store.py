"""Keeps a project's jobs and their runs. Every change is a transaction, so any number of processes may share it."""

from contextlib import AbstractContextManager
from sqlite3 import Row
from typing import Any, Protocol

import msgspec

from pi_agent.builtin.schedules.job import HEARTBEAT, Outcome, RunRecord, ScheduledJob
from pi_agent.core.errors import AgentError

MAX_JOBS = 1_000
MAX_PROPOSED = 20
KEPT_RUNS = 100  # of each outcome of each job, so that quiet runs do not push the results out
_DONE_JOBS_KEPT_SECONDS = 30 * 86_400

_TABLES = """
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY,
    due REAL,  -- when it next wants to run, if it does
    job TEXT NOT NULL  -- as JSON
);
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    slot REAL NOT NULL,
    started REAL NOT NULL,
    session TEXT NOT NULL,
    outcome TEXT NOT NULL DEFAULT 'running',
    text TEXT NOT NULL DEFAULT '',
    cost REAL DEFAULT 0,
    ended REAL
);
CREATE INDEX IF NOT EXISTS jobs_by_due ON jobs (due);
CREATE INDEX IF NOT EXISTS runs_by_job ON runs (job, outcome);
CREATE UNIQUE INDEX IF NOT EXISTS one_run_at_a_time ON runs (job) WHERE outcome = 'running';
"""
_IS_FREE = "jobs.id NOT IN (SELECT job FROM runs WHERE outcome = 'running')"


class Tables(Protocol):
    """What the store needs of the project's SQLite file."""

    def add_tables(self, schema: str) -> None: ...

    def run(self, statement: str, *values: Any) -> list[Row]: ...

    def transaction(self) -> AbstractContextManager[None]: ...


class Schedule:
    """One project's jobs, and the record of their runs."""

    def __init__(self, database: Tables) -> None:
        database.add_tables(_TABLES)
        self._database = database

    # Jobs

    def all(self) -> list[ScheduledJob]:
        """Those that may still run, oldest first."""
        return [job for job in self._select("ORDER BY rowid") if job.state != "done"]

    def find(self, job_id: str) -> ScheduledJob | None:
        return next(iter(self._select("WHERE id = ?", job_id)), None)

    def get(self, job_id: str) -> ScheduledJob:
        job = self.find(job_id) if job_id.isascii() else None
        if not job:
            raise AgentError(f"There is no job {job_id!r} in this project. `pi-agent schedule list` lists them.")
        return job

    def add(self, job: ScheduledJob, now: float) -> None:
        """Store a new job. Raises AgentError if its task is invalid, or the project has too many."""
        job.task.check()
        # The one moment of an `at` job may have passed while its owner was being asked.
        job.next_time = job.timing.next_after(now) or now
        with self._database.transaction():
            others = self.all()
            if len(others) >= MAX_JOBS:
                raise AgentError(f"This project has {MAX_JOBS:,} jobs, which is the limit. Remove some.")
            if job.state == "proposed" and sum(other.state == "proposed" for other in others) >= MAX_PROPOSED:
                raise AgentError(f"{MAX_PROPOSED} jobs already await the owner's approval, which is the limit.")
            self._database.run("INSERT INTO jobs (id, job) VALUES (?, '')", job.id)
            self.save(job)

    def save(self, job: ScheduledJob) -> None:
        """Store a changed job. Read it in the same transaction."""
        due: float | None = None
        if job.requested:
            due = 0
        elif job.state == "active":
            due = job.next_time
        self._database.run(
            "UPDATE jobs SET due = ?, job = ? WHERE id = ?", due, msgspec.json.encode(job).decode(), job.id
        )

    def pause(self, job_id: str, reason: str = "") -> None:
        with self._database.transaction():
            job = self.get(job_id)
            if job.state == "active":
                job.state = "paused"
                job.reason = reason
                self.save(job)

    def resume(self, job_id: str, now: float) -> ScheduledJob:
        """Make a paused or proposed job active. It skips the times that it has missed, unless it has only the one."""
        with self._database.transaction():
            job = self.get(job_id)
            if job.state == "done":
                raise AgentError(f"Job {job.id} has had its one run. `pi-agent schedule run {job.id}` repeats it.")
            if job.state != "active":
                job.state = "active"
                job.next_time = job.timing.next_after(now) or now
                job.reason = ""
                job.failures = 0
                self.save(job)
        return job

    def remove(self, job_id: str) -> None:
        if self.get(job_id).id == HEARTBEAT:
            raise AgentError("The heartbeat comes from `heartbeat` under [serve] in config.toml. Delete it there.")
        self.forget(job_id)

    def forget(self, job_id: str) -> None:
        """Delete a job and its past runs. Their sessions stay."""
        with self._database.transaction():
            self._database.run("DELETE FROM jobs WHERE id = ?", job_id)
            self._database.run("DELETE FROM runs WHERE job = ? AND outcome != 'running'", job_id)

    def forget_old(self, now: float) -> None:
        for job in self._select("WHERE due IS NULL"):
            if job.state == "done" and job.timing.start < now - _DONE_JOBS_KEPT_SECONDS:
                self.forget(job.id)

    def request(self, job_id: str, *, wanted: bool = True) -> None:
        """Ask for one run now, beside those of the schedule, or withdraw that."""
        with self._database.transaction():
            job = self.get(job_id)
            if job.state == "proposed":
                raise AgentError(f"Job {job.id} awaits your approval. `pi-agent schedule approve {job.id}` shows it.")
            job.requested = wanted
            self.save(job)

    # Runs

    def due(self, now: float, *, with_prompts: bool = True, limit: int = -1) -> list[ScheduledJob]:
        """The jobs that want to run and are not running, longest overdue first.

        Without `with_prompts`, a job that needs the model counts only if its run was requested.
        """
        is_wanted = "(? OR due = 0 OR json_extract(job, '$.task.prompt') IS NULL)"
        clauses = f"WHERE due <= ? AND {_IS_FREE} AND {is_wanted} ORDER BY due LIMIT ?"
        return self._select(clauses, now, with_prompts, limit)

    def next_due(self, now: float) -> float | None:
        moment: float | None = self._database.run("SELECT min(due) FROM jobs WHERE due > ?", now)[0][0]
        return moment

    def claim(self, job_id: str, now: float, session: str) -> tuple[ScheduledJob, RunRecord] | None:
        """Begin a run, unless the job is no longer due or is running. All the slots up to `now` become this one."""
        with self._database.transaction():
            found = self._select(f"WHERE id = ? AND due <= ? AND {_IS_FREE}", job_id, now)
            if not found:
                return None
            job = found[0]
            slot = now
            if job.state == "active" and job.next_time is not None and job.next_time <= now:
                slot = job.next_time
                job.next_time = job.timing.next_after(now)
                job.state = "active" if job.next_time else "done"
            job.requested = False
            self.save(job)
            insert = "INSERT INTO runs (job, slot, started, session) VALUES (?, ?, ?, ?) RETURNING *"
            return job, RunRecord(**self._database.run(insert, job.id, slot, now, session)[0])

    def finish(self, run: RunRecord) -> None:
        """Store how a run ended, and drop the job's oldest runs of that outcome."""
        with self._database.transaction():
            self._database.run(
                "UPDATE runs SET session = ?, outcome = ?, text = ?, cost = ?, ended = ? WHERE id = ?",
                *(run.session, run.outcome, run.text, run.cost, run.ended, run.id),
            )
            alike = "FROM runs WHERE job = ?1 AND outcome = ?2"
            self._database.run(
                f"DELETE {alike} AND id <= (SELECT id {alike} ORDER BY id DESC LIMIT 1 OFFSET {KEPT_RUNS})",
                *(run.job, run.outcome),
            )

    def runs(self, job_id: str | None = None, *, outcome: Outcome | None = None, limit: int = -1) -> list[RunRecord]:
        """Newest first."""
        rows = self._database.run(
            """SELECT * FROM runs WHERE job = coalesce(?, job) AND outcome = coalesce(?, outcome)
            ORDER BY id DESC LIMIT ?""",
            *(job_id, outcome, limit),
        )
        return [RunRecord(**row) for row in rows]

    def _select(self, clauses: str, *values: Any) -> list[ScheduledJob]:
        rows = self._database.run(f"SELECT job FROM jobs {clauses}", *values)
        return [msgspec.json.decode(row["job"], type=ScheduledJob) for row in rows]
