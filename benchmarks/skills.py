"""What skills cost, and how much of each request repeats an earlier one."""

import json
import shutil
from statistics import mean, median

from benchmarks.server import Paced, call, say
from benchmarks.trial import ANSWER, Figure, benchmark, check


def source(name):
    body = f'def {name}(text: str) -> str:\n    """Put a text in capitals."""\n    return text.upper()\n'
    return f"from pi_agent import tool\n\n@tool\n{body}"


def write_skill(trial, name):
    """The content differs each time, so that nothing of an earlier run is remembered."""
    return call("write", path=f"skills/{name}.py", content=f"{source(name)}# {trial.project}\n")


@benchmark(
    Figure("Load a small skill that took 0.5 s to stream", "ms", at_most=50),
    Figure("The same, when it arrives at once", "ms", at_most=50),
    Figure("The same, as the first skill that there is", "ms", at_most=50),
    Figure("A warm skill call, beyond a read step", "ms", at_most=2),
    peers=False,
)
def skill_reload(trial):
    (trial.project / "small.txt").write_text("small\n")
    count = 100 * trial.scale
    calls = [step for _ in range(count) for step in (call("shout", text="it works"), call("read", path="small.txt"))]
    run = trial.work(write_skill(trial, "shout"), *calls)
    check(sum("IT WORKS" in result for result in run.results()) == count, "the tool did not run")
    streamed = trial.work(Paced(write_skill(trial, "streamed")))
    at_once = trial.work(write_skill(trial, "at_once"))
    check(all("is live" in other.results()[0] for other in (streamed, at_once)), "a skill did not load")
    warm_call = median(run.steps_ms[1::2]) - median(run.steps_ms[2::2])
    return [streamed.steps_ms[0], at_once.steps_ms[0], run.steps_ms[0], warm_call]


@benchmark(
    Figure("200 unchanged skills: added to start-up", "ms", at_most=50),
    Figure("The same: added to a step that may change them", "ms", at_most=2),
    Figure("The same: skills list", "ms", at_most=150),
    peers=False,
)
def many_skills(trial):
    def timed():
        runs = [trial.work(*(call("write", path="a.txt", content=str(n)) for n in range(30))) for _ in range(3)]
        return min(run.arrivals[0] - run.started for run in runs) * 1000, min(median(run.steps_ms) for run in runs)

    start, step = timed()
    (folder := trial.project / "skills").mkdir()
    for number in range(count := 200 * trial.scale):
        (folder / f"shout_{number}.py").write_text(source(f"shout_{number}"))
    trial.command("trust", "--yes")
    trial.command("skills", "list")  # each is imported once, and remembered by its content
    listing = trial.command("skills", "list")
    check(listing.stdout.count(" live ") == count, "not every skill is live")
    start_with, step_with = timed()
    shutil.rmtree(folder)
    return [start_with - start, step_with - step, listing.ms]


@benchmark(Figure("2,000 new skills: added to the first request", "ms", at_most=1000), peers=False)
def new_skills(trial):
    """They load in the background, so the last one's tool must still answer."""
    before = trial.work()
    (folder := trial.project / "skills").mkdir()
    for number in range(count := 2000 * trial.scale):
        (folder / f"shout_{number}.py").write_text(f"{source(f'shout_{number}')}# {trial.project}\n")
    trial.command("trust", "--always")
    run = trial.work(call(f"shout_{count - 1}", text="it works"))
    check("IT WORKS" in run.results()[0], "the tool did not run")
    return [((run.arrivals[0] - run.started) - (before.arrivals[0] - before.started)) * 1000]


@benchmark(Figure("Requests that do not extend an earlier one", "%", at_most=0), peers=False)
def cache_misses(trial):
    """100 steps, with five new tools, a resume and a branch. The first request has nothing to extend."""
    requests = []

    def model(names):
        for name in names:
            steps = [write_skill(trial, name), *(call(name, text=f"step {n}") for n in range(19 * trial.scale))]
            for step in steps:
                requests.append(json.loads(trial.server.last))
                yield step
        requests.append(json.loads(trial.server.last))
        yield say(ANSWER)

    trial.prompt(model(["one", "two"]))
    trial.prompt(model(["three", "four"]), resume=True)
    session = json.loads(trial.command("sessions", "list", "--json").stdout)[0]["id"]
    rows = json.loads(trial.command("sessions", "tree", session, "--json").stdout)
    trial.command("sessions", "branch", session, [row["id"] for row in rows if row["role"] == "user"][-1])
    check("STEP 0" in trial.prompt(model(["five"]), resume=True).results()[-19 * trial.scale], "the tool did not run")

    def continues(earlier, later):
        """The earlier request is there exactly, and after it only one reply and what answers that."""
        known = len(earlier["messages"])
        replies = sum(message["role"] == "assistant" for message in later["messages"][known:])
        return replies == 1 and {**later, "messages": later["messages"][:known]} == earlier

    hits = [any(continues(old, new) for old in requests[index::-1]) for index, new in enumerate(requests[1:])]
    return [100 - 100 * mean(hits)]
