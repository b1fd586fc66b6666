"""Runs each task under each agent, and prints a Markdown table of how many samples were done."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from itertools import product
from pathlib import Path
from tempfile import gettempdir

from benchmarks import real_model
from benchmarks.real_model.agents import Pi, PiAgent, Transcript
from benchmarks.real_model.tasks import TASKS, Work

AGENTS = {"pi-agent": PiAgent, "pi": Pi}
APIS = ["chat", "messages"]
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_model", description=real_model.__doc__)
    parser.add_argument("url", help="the model's server, such as http://127.0.0.1:8080")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), help="default: all")
    parser.add_argument("--apis", nargs="+", choices=APIS, default=APIS, help="default: both")
    parser.add_argument("--samples", type=int, default=3, help="runs of each task (default: 3)")
    parser.add_argument("--max-replies", type=int, default=6, help="replies in one run (default: 6)")
    parser.add_argument("--max-tokens", type=int, default=300, help="tokens in one reply (default: 300)")
    # The agents name their folder in the prompt, so a new name for each run would miss the server's cache.
    folder = Path(gettempdir(), "real-model")
    parser.add_argument("--folder", type=Path, default=folder, help=f"made for each run, then removed ({folder})")
    for command in AGENTS:
        parser.add_argument(f"--{command}", dest=command, metavar="PATH", help="default: found on PATH; '' skips it")
    return parser.parse_args()


def find_agents(options):
    """Each agent that takes part, with its executable."""
    found = {}
    for command, agent in AGENTS.items():
        given = getattr(options, command)
        executable = shutil.which(command if given is None else given, path=PATH)
        if executable:
            found[agent] = os.path.abspath(executable)
        elif given:
            sys.exit(f"--{command}: {given} is not an executable.")
    return found or sys.exit("No agent was found.")


def run_agent(agent, executable, prompt, options):
    """Run until the agent ends, or begins a reply too many. Pi has no such limit, so both are stopped from here."""
    home = options.folder / "home"
    env = {"PATH": PATH, "HOME": str(home), "LANG": "C.UTF-8", "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    command = [executable, "--mode", "json", "-p", prompt]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    transcript = Transcript()
    with subprocess.Popen(command, cwd=options.folder / "project", env=env, **streams) as process:
        try:
            for line in process.stdout:
                event = json.loads(line)
                if transcript.replies == options.max_replies and event["type"] in agent.signs_of_a_reply:
                    transcript.lines.append("END: too many replies")
                    break
                agent.read_event(event, transcript)
        finally:
            process.terminate()
    return transcript


def sample(agent, executable, api, task, options):
    """One run in a new project and home. Returns its verdict and its transcript."""
    project = options.folder / "project"
    try:
        options.folder.mkdir()
    except FileExistsError:
        sys.exit(f"{options.folder} exists already. Remove it, or choose another with --folder.")
    try:
        project.mkdir()
        task.prepare(project)
        for name, text in agent.home_files(options.url, api, options.max_tokens).items():
            file = options.folder / "home" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        transcript = run_agent(agent, executable, task.prompt, options)
        is_done = task.is_done(Work(project, transcript.answer, transcript.outputs))
    finally:
        shutil.rmtree(options.folder)
    if not transcript.replies:
        sys.exit("\n".join([f"{agent.name} got no reply from {options.url}.", *transcript.lines]))
    if not is_done:
        return "failed", transcript
    return "passed" if transcript.is_finished else "unfinished", transcript


def describe(verdicts):
    """One cell of the table."""
    if not verdicts:
        return "not run"
    cell = f"{verdicts['passed']} of {verdicts.total()}"
    if verdicts["unfinished"]:
        cell += f", and {verdicts['unfinished']} done but not ended"
    return cell


def main():
    options = parse_arguments()
    executables = find_agents(options)
    columns = list(product(executables, options.apis))
    rows = {name: [] for name in options.tasks}
    for (agent, api), name in product(columns, rows):  # one agent at a time, so that its prompt stays in the cache
        verdicts = Counter()
        rows[name].append(verdicts)
        if TASKS[name].needs_skills and not agent.has_skills:
            continue
        for _ in range(options.samples):
            verdict, transcript = sample(agent, executables[agent], api, TASKS[name], options)
            verdicts[verdict] += 1
            print(f"\n## {name}, {agent.name}, {api}: {verdict}", *transcript.lines, sep="\n", file=sys.stderr)
    print("| Task |", " | ".join(f"{agent.name}, {api}" for agent, api in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(map(describe, cells)), "|")


if __name__ == "__main__":
    main()
