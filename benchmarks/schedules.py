"""What schedules cost, with many jobs. The jobs call a tool, so no model takes part."""

import subprocess
import time

from benchmarks.trial import Figure, benchmark, check
from pi_agent.builtin.schedules.job import ScheduledJob, Task
from pi_agent.builtin.schedules.timing import Timing
from pi_agent.config.paths import Paths
from pi_agent.frontends.serve.job_access import open_jobs


@benchmark(
    Figure("schedule list, with 500 jobs", "ms"),
    Figure("Each of 500 tool jobs that are due at once", "ms"),
    Figure("From a job's time to its start", "ms", at_most=50),
    peers=False,
)
def schedules(trial):
    count = min(500 * trial.scale, 999)
    (trial.project / "note").write_text("Hello.")
    task = Task(tool="read", arguments={"path": "note"})
    with open_jobs(Paths.find(trial.project, trial.home / ".pi-agent")) as jobs:
        yesterday = time.time() - 86_400
        for number in range(count):
            jobs.add(ScheduledJob(Timing.parse(yesterday, every="23h", zone="UTC"), task, f"job{number}"), yesterday)
        listing = trial.command("schedule", "list")
        command = [*trial.agent.command, "serve"]
        with subprocess.Popen(command, cwd=trial.project, env=trial.env, stderr=subprocess.PIPE, text=True) as server:
            try:
                _wait_for_ends(server, count)
                jobs.add(ScheduledJob(Timing.parse(time.time(), at="in 2s", zone="UTC"), task), time.time())
                _wait_for_ends(server, 1)
            finally:
                server.terminate()
        last, *burst = jobs.runs()
    check([run.outcome for run in burst] == ["finished"] * count, "not every job ran exactly once")
    seconds = max(run.ended for run in burst) - min(run.started for run in burst)
    return [listing.ms, seconds / count * 1000, (last.started - last.slot) * 1000]


def _wait_for_ends(server, count):
    while count:
        line = server.stderr.readline()
        check(line, "the server ended")
        if "has ended" in line:
            count -= 1
