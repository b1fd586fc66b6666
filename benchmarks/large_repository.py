"""What checkpoints add to a short run in a large repository. Pi takes none."""

import json
import resource
import shutil
import subprocess
import time

from benchmarks.agents import BASELINE, OURS
from benchmarks.server import call
from benchmarks.trial import Figure, benchmark, check
from pi_agent.config.paths import Paths
from pi_agent.session.checkpoints.store import Store


def fill(trial, count):
    """Its objects are packed, as they are in a clone."""
    for number in range(count):
        file = trial.project / f"package_{number // 1000}" / f"part_{number // 25}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value_{number} = compute({number})\n" * 20)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=", "-c", "core.bigFileThreshold=1"]
    for arguments in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "Files"]):
        subprocess.run([*git, "-c", "gc.auto=0", *arguments], cwd=trial.project, env=trial.env, check=True)
    subprocess.run(["git", "repack", "-dq"], cwd=trial.project, env=trial.env, check=True)
    time.sleep(0.2)  # a file that was written this instant is read again at each checkpoint


def timed_command(trial, command):
    """The time until the agent exits, and the CPU time of it and of the processes that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = trial.work(call("bash", command=f"{command}; echo ran"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    check("ran" in run.results()[0], "the command did not run")
    return [run.ms, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000]


@benchmark(
    Figure("-p with one command, 20,000 files: first time", "ms", 1),
    Figure("The same, CPU time", "ms"),
    Figure("-p with one command, 20,000 files: later", "ms", 1.2),
    Figure("The same, CPU time", "ms"),
    Figure("Later, with a command that adds a file", "ms", 1.2),
    Figure("The same, CPU time", "ms"),
    peers=[BASELINE],
)
def large_repository(trial):
    count = min(20_000 * trial.scale, 180_000)  # checkpoints stop at 200,000 paths
    trial.project = trial.home / "large"  # which serves every run, as making it takes far longer than they do
    if not trial.project.exists():
        fill(trial, count)
    (trial.project / "new.txt").unlink(missing_ok=True)
    shutil.rmtree(trial.home / ".pi-agent/checkpoints", ignore_errors=True)
    figures = [figure for command in ("true", "true", "echo new > new.txt") for figure in timed_command(trial, command)]
    if trial.agent.name == OURS:
        paths = Paths.find(trial.project, trial.home / ".pi-agent")
        latest = max(paths.home.glob(f"sessions/{paths.folder_key}/*.jsonl"), key=lambda file: file.stat().st_mtime)
        trees = [line["tree"] for line in map(json.loads, latest.read_text().splitlines()) if "tree" in line]
        listing = Store(paths).listing(trees[-1])
        check(len(listing) > count and b"new.txt" in listing, "the checkpoint lacks files")
    return figures
