"""What Python and Anthropic's SDK cost with no agent on top. No figure of ours can be better than these."""

from dataclasses import replace
from pathlib import Path
from statistics import mean

from benchmarks.agents import BASELINE, OURS
from benchmarks.server import call
from benchmarks.trial import Figure, benchmark


@benchmark(
    Figure("The SDK alone, beside Pi: one reply", "ms"),
    Figure("The same: peak memory", "MB"),
    Figure("The same: one bash step, of 50", "ms"),
    peers=[BASELINE],
)
def floor(trial):
    if trial.agent.name == OURS:
        trial.agent = replace(trial.agent, command=[trial.agent.python, "-P", Path(__file__).with_name("bare_sdk.py")])
    steps = trial.work(*(call("bash", command="true") for _ in range(50 * trial.scale)))
    return [trial.work().ms, trial.work(memory=True).peak_mb, mean(steps.steps_ms)]
