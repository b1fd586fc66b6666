"""What a benchmark is, and what it is given: one agent, a scratch home and a new git project."""

import json
import os
import subprocess
import time
import uuid
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.memory import Watch
from benchmarks.server import say

BENCHMARKS = {}
ANSWER = "The scripted work is done."


@dataclass(frozen=True)
class Figure:
    """Less is better. The target is to be `times_better` than Pi, or else `at_most` so much."""

    label: str
    unit: str
    times_better: float | None = None
    at_most: float | None = None


def benchmark(*figures, peers=True):
    """Register a function that takes a Trial and returns a list, with one number for each figure.

    `peers` says whether the other agents run it too, or names those that do.
    """

    def register(function):
        BENCHMARKS[function.__name__.replace("_", "-")] = (function, figures, peers)
        return function

    return register


class Failed(Exception):
    """The agent did not do the work, so there is no figure."""


def check(condition, problem):
    if not condition:
        raise Failed(problem)


@dataclass
class Run:
    stdout: str
    peak_mb: float
    started: float
    ended: float
    arrivals: list  # of each request
    last_request: bytes

    @property
    def ms(self):
        return (self.ended - self.started) * 1000

    @property
    def steps_ms(self):
        """From one request to the next: reading the reply, running its call, storing both and sending."""
        return [(later - earlier) * 1000 for earlier, later in pairwise(self.arrivals)]

    def results(self):
        return results_in(self.last_request)


def results_in(request):
    """Every tool result in a request, as JSON text. None may be an error."""
    contents = [message["content"] for message in json.loads(request)["messages"]]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result in results:
        check(not result.get("is_error"), f"a tool failed: {str(result['content'])[:200]}")
    return [json.dumps(result.get("content")) for result in results]


class Trial:
    def __init__(self, agent, server, home, folder, scale, timeout):
        self.agent, self.server, self.home, self.scale, self.timeout = agent, server, home, scale, timeout
        self.project, self._session = folder / "project", None
        self.pid = None  # of the command that is running
        for path in (self.project, folder / "tmp"):
            path.mkdir()
        for name, text in agent.home_files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "NODE_COMPILE_CACHE": str(home / ".node-cache"),
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "scripted-key-for-loopback-only",
            **agent.env,
        }
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, env=self.env, check=True)

    def work(self, *calls, answer=ANSWER, **options):
        """One `-p` run, in which the model makes these calls and then answers."""
        run = self.prompt([*calls, say(answer)], **options)
        check(len(run.arrivals) == len(calls) + 1, f"{len(run.arrivals)} requests, not {len(calls) + 1}")
        check(answer in run.stdout, "the answer was not printed")
        return run

    def prompt(self, script, resume=False, memory=False):
        self._session = self._session if resume else uuid.uuid4().hex
        flags = self.agent.last_session if resume else self.agent.new_session
        self.server.play(script)
        return self.command(*(flag.format(session=self._session) for flag in flags), "-p", "go", memory=memory)

    def command(self, *arguments, memory=False):
        """Watching memory closely takes time, so a run gives either its times or, with `memory`, its peak."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command, started = [*self.agent.command, *arguments], time.perf_counter()
        with subprocess.Popen(command, cwd=self.project, env=self.env, process_group=0, text=True, **streams) as child:
            self.pid = child.pid
            watch = Watch(child.pid, 0.004 if memory else 0.25, self.timeout)
            try:
                stdout, stderr = child.communicate()
            finally:
                watch.done.set()
                child.kill()
        ended = time.perf_counter()
        check(child.returncode == 0, watch.problem or f"exit {child.returncode}: {stderr.strip()[-300:]}")
        return Run(stdout, watch.peak_mb, started, ended, self.server.arrivals, self.server.last)
