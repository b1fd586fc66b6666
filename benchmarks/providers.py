"""For each provider, the share of requests that extend an earlier one exactly, and so can be served from its cache.

    python -m benchmarks.providers [--pi-agent PATH]

The real command talks to the tests' strict loopback servers, with a scripted model.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import call
from tests.support.command import EXECUTABLE, Command
from tests.support.prefixes import continues
from tests.support.providers import OFFERS, Providers, model_of
from tests.support.skills import skill, write

CALLS_OF_EACH_TOOL = 19


def work(pi, server, model):
    """100 steps, with five new tools, a resume and a branch."""

    def run(*arguments):
        done = pi(*arguments)
        if done.returncode:
            sys.exit(f"{model}: {done.stderr}")
        return done.stdout

    def prompt(names, *options):
        for name in names:
            server.script(write(f"skills/{name}.py", skill("return 'ran'", name=name)))
            server.script(*[call(name)] * CALLS_OF_EACH_TOOL)
        server.script("Done.")
        run("-p", "Go on.", "--model", model, *options)
        if server.steps or server.rejected or server.results()[0].text != "ran":
            sys.exit(f"{model} did not do the work. {server.rejected}")

    prompt(["one", "two"])
    prompt(["three", "four"], "-c")
    session = json.loads(run("sessions", "list", "--json"))[0]["id"]
    rows = json.loads(run("sessions", "tree", session, "--json"))
    run("sessions", "branch", session, [row["id"] for row in rows if row["role"] == "user"][-1])
    prompt(["five"], "-c")


def measure(name, executable):
    """How many requests extend the one that they follow, and how many there are after the first."""
    with TemporaryDirectory(prefix="benchmark-") as folder:
        home = Path(folder, "home")
        project = Path(folder, "project")
        (home / ".pi-agent").mkdir(parents=True)
        project.mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": home}
        with Providers(home / ".pi-agent/config.toml", env.__setitem__) as providers:
            server = providers.serve(name)
            pi = Command(project, env)
            pi.executable = executable
            work(pi, server, model_of(name))
    requests = server.requests
    branch = len(requests) - (CALLS_OF_EACH_TOOL + 2)
    first_answer = 2 * (CALLS_OF_EACH_TOOL + 1)
    followed = [requests[first_answer if index == branch else index - 1] for index in range(1, len(requests))]
    return sum(map(continues, followed, requests[1:])), len(followed)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.providers", description=__doc__.split("\n")[0])
    parser.add_argument("--pi-agent", type=os.path.abspath, default=EXECUTABLE, metavar="PATH")
    options = parser.parse_args()
    print("| Model (scripted) | Requests that extend an earlier one |\n|---|--:|")
    for name in OFFERS:
        hits, total = measure(name, options.pi_agent)
        print(f"| {model_of(name)} | {hits} of {total}, {hits / total:.0%} |", flush=True)


if __name__ == "__main__":
    main()
