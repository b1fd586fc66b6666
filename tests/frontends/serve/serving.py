"""Opens a server in this process, against the scripted loopback model, and lets a test set the time of its jobs."""

import asyncio
import time
from contextlib import asynccontextmanager

from pi_agent.builtin.schedules.job import ScheduledJob, Task
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.frontends.serve.scheduler import Scheduler
from pi_agent.frontends.serve.server import open_server


class ScriptedOwner:
    """A route that gives these answers in turn, and then none."""

    def __init__(self, *answers):
        self.told = []
        self.asked = []
        self._answers = iter(answers)

    def tell(self, text, session):
        self.told.append(text)
        return True

    async def ask(self, question):
        self.asked.append(question)
        return next(self._answers, None)


class Serving:
    def __init__(self, server, owner):
        server.owner.route = owner
        self.server = server
        self.owner = owner
        self.scheduler = Scheduler(server)
        self.jobs = self.scheduler.jobs
        self.now = time.time()

    def add(self, prompt="", every="1m", at=None, **task):
        job = ScheduledJob(Timing.parse(self.now, every=None if at else every, at=at, zone="UTC"), Task(prompt, **task))
        self.jobs.add(job, self.now)
        return job.id

    async def after(self, seconds=60):
        """Let this much time pass, and run what is then due. Returns those runs' outcomes."""
        self.now += seconds
        tasks = self.scheduler.start_due(self.now)
        await asyncio.gather(*tasks)
        return [run.outcome for run in self.jobs.runs(limit=len(tasks))]


@asynccontextmanager
async def serving(paths, *answers, **options):
    async with open_server({"cwd": paths.project, **options}, []) as server:
        yield Serving(server, ScriptedOwner(*answers))
