"""What installed skills cost, beside the same tools and guards as Pi's extensions.

The skills are the user's own, and an earlier run has seen them, so each agent has whatever it remembers of them.
"""

import shutil
from contextlib import contextmanager
from statistics import median

from benchmarks.agents import BASELINE, OURS
from benchmarks.memory import proportional_mb
from benchmarks.server import call, say
from benchmarks.trial import ANSWER, Figure, benchmark, check

_FILES = {OURS: ".pi-agent/skills/{}.py", BASELINE: ".pi/agent/extensions/{}.ts"}
_GUARDS = {
    OURS: """from pi_agent import hookimpl

@hookimpl
def before_tool_call(name, arguments):
    if arguments.get("path") == "NAME.txt":
        return "NAME forbids that."
""",
    BASELINE: """export default (pi) => pi.on("tool_call", (event) => {
  if (event.input.path === "NAME.txt") return { block: true, reason: "NAME forbids that." };
});
""",
}


@contextmanager
def installed(trial, sources):
    files = {trial.home / _FILES[trial.agent.name].format(name): source for name, source in sources.items()}
    for path, source in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    trial.work()
    yield
    shutil.rmtree(path.parent)


@benchmark(
    Figure("A remembered skill's first call, median of 30", "ms", 0.5),
    Figure("The same, as a run's first step", "ms", 0.5),
    Figure("Memory with 30 skills, each called once", "MB", 1),
    peers=[BASELINE],
)
def skill_calls(trial):
    names = [f"shout_{number}" for number in range(30 * trial.scale)]
    calls = [call(name, text=f"from {name}") for name in names]
    memory = []

    def model():
        yield from calls
        memory.append(proportional_mb(trial.pid))  # while the agent waits for its last reply
        yield say(ANSWER)

    with installed(trial, {name: trial.agent.tool_source.replace("shout", name) for name in names}):
        run = trial.prompt(model())
    check(len(run.results()) == len(names), "a result is missing")
    check(all(name.upper() in result for name, result in zip(names, run.results(), strict=True)), "a tool did not run")
    return [median(run.steps_ms), run.steps_ms[0], memory[0]]


@benchmark(Figure("-p with 10 guard skills and 20 read steps", "ms", 1.5), peers=[BASELINE])
def guards(trial):
    names = [f"guard_{number}" for number in range(10 * trial.scale)]
    (trial.project / "small.txt").write_text("small file\n")
    with installed(trial, {name: _GUARDS[trial.agent.name].replace("NAME", name) for name in names}):
        run = trial.work(*(call("read", path="small.txt") for _ in range(20)))
        refused = trial.work(*(call("read", path=f"{name}.txt") for name in names))
    check(len(run.results()) == 20 and "small file" in run.results()[0], "the file was not read")
    check(all(f"{name} forbids that".encode() in refused.last_request for name in names), "a guard did not run")
    return [run.ms]
