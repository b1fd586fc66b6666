"""The work that every agent does. Labels give the sizes at scale 1.

A figure for one large call is taken after a small call of the same tool. What a first call costs is in the means.
"""

import json
import time
from statistics import mean

import pexpect

from benchmarks.server import call, say
from benchmarks.trial import ANSWER, Failed, Figure, benchmark, check

LINE = "the quick brown fox jumps over the lazy dog, and then it does it all once again.\n"
TERMINAL_ANSWERS = {"\x1b[6n": "\x1b[1;1R", "\x1b[c": "\x1b[?62c"}  # where the cursor is, and what the terminal is


def text(size):
    return LINE * (size // len(LINE))


def bash(trial, command):
    return call("bash", command=command, **trial.agent.bash_arguments)


@benchmark(Figure("Launch until a typed key is drawn", "ms", 3))
def launch(trial):
    key, (program, *arguments) = "Ж", trial.agent.command
    options = {"echo": False, "encoding": "utf-8", "codec_errors": "replace", "dimensions": (40, 120)}
    started = time.perf_counter()
    with pexpect.spawn(program, arguments, cwd=trial.project, env=trial.env, **options) as terminal:
        terminal.delaybeforesend = None
        while time.perf_counter() < started + 30:
            terminal.send(key)  # again and again, since a program may discard what was typed before it was ready
            terminal.expect_exact([key, *TERMINAL_ANSWERS, pexpect.EOF, pexpect.TIMEOUT], timeout=0.01)
            if terminal.after == key:
                return [(time.perf_counter() - started) * 1000]
            check(terminal.after is not pexpect.EOF, f"it exited: {terminal.before.strip()[-300:]}")
            terminal.send(TERMINAL_ANSWERS.get(terminal.after, ""))
    raise Failed("the key was never drawn")


@benchmark(
    Figure("-p, one reply", "ms", 2),
    Figure("-p, one reply: peak memory", "MB", 2.5),
    Figure("First request: prompt and tools", "bytes", 1.5),
)
def one_reply(trial):
    run = trial.work()
    request = json.loads(run.last_request)
    size = len(json.dumps([request["system"], request["tools"]], separators=(",", ":")))
    return [run.ms, trial.work(memory=True).peak_mb, size]


@benchmark(
    Figure("One read step (4 kB files), steps 1-50", "ms", 1.5),
    Figure("The same, steps 350-400", "ms", 5),
    Figure("Peak memory over those 400 steps", "MB", 6),
    Figure("Resume that session and get one reply", "ms", 2),
)
def reads(trial):
    names = [f"file-{number}.txt" for number in range(400 * trial.scale)]
    for name in names:
        (trial.project / name).write_text(f"{text(4000)}end of {name}\n")
    calls = [call("read", path=name) for name in names]
    watched, timed, resumed = trial.work(*calls, memory=True), trial.work(*calls), trial.work(resume=True)
    for results in (run.results() for run in (watched, timed, resumed)):
        check(len(results) == len(names), f"{len(results)} of {len(names)} results were sent")
        check(all(f"end of {name}" in result for name, result in zip(names, results, strict=True)), "a file is missing")
    window = 50 * trial.scale
    return [mean(timed.steps_ms[:window]), mean(timed.steps_ms[-window:]), watched.peak_mb, resumed.ms]


@benchmark(Figure("One bash step (true), of 50", "ms", 2.5))
def bash_steps(trial):
    run = trial.work(*(bash(trial, "true") for _ in range(50 * trial.scale)), bash(trial, "echo $((111 * 111))"))
    check("12321" in run.results()[-1], "no shell ran")
    return [mean(run.steps_ms[:-1])]


@benchmark(Figure("A streamed write of 200 kB", "ms", 4))
def large_write(trial):
    content = text(200_000 * trial.scale)
    run = trial.work(call("write", path="small.txt", content=LINE), call("write", path="large.txt", content=content))
    check(len(run.results()) == 2 and (trial.project / "large.txt").read_text() == content, "the file is wrong")
    return [run.steps_ms[-1]]


@benchmark(Figure("A streamed reply of 1 MB, until exit", "ms", 2.5))
def large_reply(trial):
    run = trial.work(answer=text(1_000_000 * trial.scale).strip())
    return [(run.ended - run.arrivals[0]) * 1000]


@benchmark(Figure("A command that prints 200 MB", "ms", 3), Figure("The same: peak memory", "MB", 2))
def large_output(trial):
    command = f"yes '{LINE.strip()}' | head -c {200_000_000 * trial.scale}; echo; echo $((111 * 111))"
    watched, timed = (trial.work(bash(trial, "true"), bash(trial, command), memory=mode) for mode in (True, False))
    check(all("12321" in run.results()[-1] for run in (watched, timed)), "the end of the output is missing")
    return [timed.steps_ms[-1], watched.peak_mb]


@benchmark(Figure("20 lines from a 200 MB file", "ms", 20))
def large_file(trial):
    (trial.project / "small.txt").write_text(LINE)
    with (trial.project / "large.txt").open("w") as file:
        file.writelines(f"line {number}.\n" for number in range(1, 2001))
        file.writelines([text(1_000_000)] * 200 * trial.scale)
    run = trial.work(call("read", path="small.txt"), call("read", path="large.txt", offset=1001, limit=20))
    result = run.results()[-1]
    shown = [number for number in range(1, 2001) if f"line {number}." in result]
    check(shown == list(range(1001, 1021)), "the wrong lines were sent")
    return [run.steps_ms[-1]]


@benchmark(
    Figure("Write a tool, then use it", "requests", at_most=3),
    Figure("The same: human actions", "actions", at_most=0),
)
def new_tool(trial):
    path = trial.project / trial.agent.tool_file.replace("~", str(trial.home))
    path.unlink(missing_ok=True)
    use = [call("shout", text="it works"), say(ANSWER)]

    def model():
        yield call("write", path=str(path), content=trial.agent.tool_source)
        offered = b'"name":"shout"' in trial.server.last.replace(b" ", b"")
        yield from use if offered else [say("Load the tool, then ask me again.")]

    runs = [trial.prompt(model())]
    if ANSWER not in runs[0].stdout:  # a person reloads, which a restart stands in for, and prompts again
        runs.append(trial.prompt(use, resume=True))
    check("IT WORKS" in runs[-1].results()[-1], "the tool did not run")
    return [sum(len(run.arrivals) for run in runs), 2 * (len(runs) - 1)]
