"""Runs the benchmarks and prints a Markdown table. Exits with 1 if an agent did not do the work."""

import argparse
import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import benchmarks.attempts
import benchmarks.channels
import benchmarks.code_mode
import benchmarks.features
import benchmarks.floor
import benchmarks.interfaces
import benchmarks.large_repository
import benchmarks.packs
import benchmarks.product
import benchmarks.schedules
import benchmarks.sessions
import benchmarks.side_by_side
import benchmarks.skills
import benchmarks.skills_beside_pi
import benchmarks.terminal
from benchmarks.agents import BASELINE, BY_COMMAND, OURS
from benchmarks.server import Server
from benchmarks.tables import TABLES, rows_of
from benchmarks.trial import BENCHMARKS, Failed, Trial


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    names = [*BENCHMARKS, *TABLES]
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--runs", type=positive, default=5, help="runs behind each median (default: 5)")
    parser.add_argument("--scale", type=positive, default=1, help="multiply the size of each job that has one")
    parser.add_argument("--timeout", type=positive, default=600, help="seconds for one command (default: 600)")
    for command in BY_COMMAND:
        parser.add_argument(f"--{command}", dest=command, metavar="PATH", help="default: found on PATH; '' skips it")
    options, executables = parser.parse_args(), {}
    for command in BY_COMMAND:
        given = getattr(options, command)
        places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        if found := shutil.which(command if given is None else given, path=places):
            executables[command] = os.path.abspath(found)
        elif given:
            parser.error(f"--{command}: {given} is not an executable.")
    if not executables or sys.platform != "linux":
        parser.error("Linux is needed, to measure memory." if executables else "No agent was found.")
    return options, executables


def measure(function, agents, server, options):
    """For each agent, what each run gave, or why there is nothing. The agents take turns, to share any noise."""
    samples, failures = {agent.name: [] for agent in agents}, {}
    with TemporaryDirectory(prefix="benchmark-") as homes:
        for number in range(options.runs + 1):
            for agent in (agent for agent in agents if agent.name not in failures):
                (home := Path(homes, agent.name)).mkdir(exist_ok=True)
                with TemporaryDirectory(dir=homes) as folder:
                    trial = Trial(agent, server, home, Path(folder), options.scale, options.timeout)
                    try:
                        if number == 0:
                            trial.work()  # fills the caches of a new home
                        else:
                            samples[agent.name].append(function(trial))
                    except Failed as failure:
                        failures[agent.name] = failure
    return {name: runs for name, runs in samples.items() if name not in failures}, failures


def verdict(figure, values):
    """The ratio to Pi, the target, and whether it is met."""
    ours, baseline = values.get(OURS), values.get(BASELINE)
    ratio = baseline / ours if ours and baseline else None
    if not figure.times_better and figure.at_most is None:  # it is there only for comparison
        return ["", "", ""]
    if figure.times_better:
        target, met = f"{figure.times_better:g}x", ratio and ratio >= figure.times_better
    else:
        target, met = f"at most {figure.at_most:,g}", None if ours is None else ours <= figure.at_most
    return [f"{ratio:.2f}x" if ratio else "", target, {True: "met", False: "MISSED", None: ""}[met]]


def show(label, cells, width=11):
    print(f"| {label:<48} | {' | '.join(f'{cell:>{width}}' for cell in cells)} |", flush=True)


def show_heading(label, columns, width=11):
    print()
    show(label, columns, width)
    show("-" * 48, ["-" * (width - 1) + ":"] * len(columns), width)


def compare_agents(names, agents, server, options):
    """Run these benchmarks and print their figures, with a column for each agent. Returns what went wrong."""
    problems = []
    show_heading("Work", [*(agent.name for agent in agents), "Pi / ours", "Target", "Result"])
    for name in names:
        function, figures, peers = BENCHMARKS[name]
        taking_part = [agent for agent in agents if peers is True or agent.name in (OURS, *(peers or ()))]
        samples, failures = measure(function, taking_part, server, options)
        problems += [f"{name}, {agent}: {failure}" for agent, failure in failures.items()]
        for index, figure in enumerate(figures):
            values = {agent: median(run[index] for run in runs) for agent, runs in samples.items()}
            cells = {agent: f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for agent, value in values.items()}
            cells |= dict.fromkeys(failures, "failed")
            row = [cells.get(agent.name, "") for agent in agents]
            show(f"{figure.label} ({figure.unit})", [*row, *verdict(figure, values)])
    return problems


def compare_interfaces(name, agents, server, options):
    """Run a benchmark that has a table of its own, and print that. Returns what went wrong."""
    ours = [agent for agent in agents if agent.name == OURS]
    samples, failures = measure(TABLES[name], ours, server, options)
    if samples:
        interfaces, rows = rows_of(samples[OURS])
        show_heading(f"{name.capitalize()}: ms on the clock (of the processor)", interfaces, width=15)
        for work, cells in rows.items():
            show(work, cells, width=15)
    return [f"{name}: {failure}" for failure in failures.values()]


def main():
    options, executables = parse_arguments()
    server = Server()
    agents = [BY_COMMAND[command](path, server.url) for command, path in executables.items()]
    print(*(f"- {command}: {executables.get(command, 'not run')}" for command in BY_COMMAND), sep="\n")
    machine = f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    print(f"\nScripted model; medians of {options.runs} runs at scale {options.scale}; {machine}.")
    side_by_side_first = sorted(BENCHMARKS, key=lambda name: not BENCHMARKS[name][2])
    chosen = options.only or [*side_by_side_first, *TABLES]
    problems = []
    names = [name for name in chosen if name in BENCHMARKS]
    if names:
        problems += compare_agents(names, agents, server, options)
    for name in chosen:
        if name in TABLES:
            problems += compare_interfaces(name, agents, server, options)
    sys.exit("\n".join(["", *problems]) if problems else 0)


if __name__ == "__main__":
    main()
