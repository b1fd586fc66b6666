"""Benchmarks of sessions and checkpoints. Those that time one step call the library, in this process."""

import json
import subprocess
import time
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks.trial import Figure, benchmark, check
from pi_agent.config.paths import Paths
from pi_agent.core.messages import Assistant, Text, ToolCall, ToolResult, Usage, User
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.diffs import diff_between
from pi_agent.session.entries import Instructions, Name
from pi_agent.session.locate import project_folder
from pi_agent.session.session import Session


def paths_of(trial):
    return Paths.find(trial.project, trial.home / ".pi-agent")


def timed(work):
    started = time.perf_counter()
    return work(), (time.perf_counter() - started) * 1000


def grow(session, entries):
    for number in range(entries // 4):
        reading = ToolCall(f"call_{number}", "read", {"path": f"src/module_{number}.py"})
        session.append(User([Text(f"Look at module {number}, and say what it does.")]))
        session.append(Assistant([reading], "tool_use", "anthropic", "scripted", Usage(900, 40, cost=0.01)))
        session.append(ToolResult(reading.id, "read", [Text("value = compute(value) + 1\n" * 40)]))
        session.append(Assistant([Text("It computes a value. " * 10)], usage=Usage(1_200, 60, cost=0.01)))


@benchmark(
    Figure("Open a session of 100,000 entries", "ms", at_most=1_000),
    Figure("Append to it / to a new one", "ratio", at_most=1.5),
    peers=False,
)
def long_session(trial):
    size = 100_000 * trial.scale
    with closing(Session.create(trial.project, trial.project)) as session:
        first = median(timed(lambda: grow(session, 100))[1] for _ in range(20))
        grow(session, size - 4_000)
        last = median(timed(lambda: grow(session, 100))[1] for _ in range(20))
    opened, ms = timed(lambda: Session.open(session.path))
    opened.close()
    check(len(opened.path_to(opened.head)) == size, "entries are missing")
    return [ms, last / first]


@benchmark(
    Figure("List 2,000 sessions, with start-up", "ms", at_most=200),
    Figure("The same, when every one has changed", "ms", at_most=200),
    peers=False,
)
def session_list(trial):
    for number in range(count := 2_000 * trial.scale):
        with closing(Session.create(project_folder(paths_of(trial)), trial.project)) as session:
            session.append(Instructions({"built-in": "Be brief. " * 600}))
            grow(session, 40)
            session.append(Name(f"Session {number}"))
    first, again = trial.command("sessions", "list"), trial.command("sessions", "list")
    check(first.stdout == again.stdout and again.stdout.count("Session ") == count, "sessions are missing")
    return [again.ms, first.ms]


@benchmark(
    Figure("First request, 50,000 files: delay by checkpoint", "ms", at_most=50),
    Figure("First checkpoint of 50,000 files", "ms", at_most=5_000),
    Figure("A later one / git status", "ratio", at_most=1.5),
    peers=False,
)
def checkpoints(trial):
    def git(*arguments):
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=", "-c", "gc.auto=0"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=trial.project, env=trial.env)

    def until_first_request(enabled):
        (paths.home / "config.toml").write_text(f"checkpoints = {json.dumps(enabled)}\n")
        run = trial.work()
        return (run.arrivals[0] - run.started) * 1000

    paths = paths_of(trial)
    for number in range(count := min(50_000 * trial.scale, 180_000)):  # checkpoints stop at 200,000 paths
        file = trial.project / f"package_{number // 1000}" / f"part_{number // 25}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value_{number} = compute({number})\n" * 20)
    (trial.project / ".gitignore").write_text("*.log\n")
    (trial.project / "build.log").touch()
    git("add", "--all")
    git("commit", "--quiet", "--message", "Files")
    store = Store(paths)
    tree, first = timed(lambda: store.save("benchmark"))
    check(len(store.listing(tree)) > count, "files are missing")
    without, taking = zip(*((until_first_request(False), until_first_request(True)) for _ in range(5)), strict=True)
    ratios = []
    for number in range(5):
        file.write_text(f"changed = {number}\n")
        before, (tree, ms) = tree, timed(lambda: store.save("benchmark"))
        check(tree != before, "a change was missed")
        ratios.append(ms / timed(lambda: git("status", "--porcelain"))[1])
    return [min(taking) - min(without), first, median(ratios)]


@benchmark(
    Figure("A run's closing line, 20,000 files: its checkpoint", "ms", at_most=500),
    Figure("Counting the lines of its 6 files", "ms", at_most=50),
    peers=False,
)
def run_summary(trial):
    files = [trial.project / f"part_{number // 25}" / f"module_{number}.py" for number in range(20_000 * trial.scale)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"name = {file.stem!r}\n")
    time.sleep(2)  # a checkpoint reads again any file that is newer than this
    store = Store(paths_of(trial))
    new = store.save("benchmark")
    saving = []
    counting = []
    for number in range(5):
        for file in files[:6]:
            file.write_text(f"changed = {number}\n")
        old = new
        new, ms = timed(lambda: store.save("benchmark"))
        saving.append(ms)
        diff, ms = timed(partial(diff_between, store, old, new, "benchmark", counts_only=True))
        counting.append(ms)
        check(len(diff.files) == 6, "a change was missed")
    return [median(saving), median(counting)]
