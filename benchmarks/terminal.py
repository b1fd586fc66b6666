"""The interactive terminal, in a real pty. Labels give the sizes at scale 1."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect

from benchmarks.server import DELTA, call, say
from benchmarks.side_by_side import LINE
from benchmarks.trial import Figure, benchmark, check

SHAPES = {
    "Markdown": ("", f"## A heading\n\n- An item with **bold** text and `code`\n\n{LINE}\n", ""),
    "one paragraph": ("", LINE.replace("\n", " "), ""),
    "one code block": ("```python\n", "total = sum(value * 2 for value in values)  # a comment\n", "```"),
}


@contextmanager
def terminal_of(trial):
    program, *arguments = trial.agent.command
    options = {"encoding": "utf-8", "dimensions": (40, 120), "maxread": 65536, "timeout": trial.timeout}
    with pexpect.spawn(program, arguments, cwd=trial.project, env=trial.env, **options) as terminal:
        terminal.delaybeforesend = terminal.delayafterread = None
        wait_for(terminal, "context")
        ask(trial, terminal, "The SDK is loaded.")
        yield terminal


def wait_for(terminal, text):
    check(terminal.expect_exact([text, pexpect.EOF, pexpect.TIMEOUT]) == 0, f"{text!r} was never drawn")


def ask(trial, terminal, reply):
    """Returns when the reply is drawn and the editor is idle, which a command that waits its turn shows."""
    trial.server.play([say(f"{reply}\n\nFinis")])
    terminal.send("go\r/name\x1b\r")
    wait_for(terminal, "Finis")
    wait_for(terminal, "Give a name")


def processor_seconds(terminal):
    return int(Path(f"/proc/{terminal.pid}/schedstat").read_text().split()[0]) / 1e9


@benchmark(
    *(
        figure
        for shape in SHAPES
        for figure in (
            Figure(f"Draw a delta, 1 MB of {shape}", "µs", at_most=1000),
            Figure("The same, against replies of 1 kB", "times", at_most=1.5),
        )
    ),
    peers=False,
)
def drawing(trial):
    """Processor time, from the socket to the pty. What a reply costs before its first delta is taken off."""
    figures = []

    def cost(reply, times):
        before = processor_seconds(terminal)
        for _ in range(times):
            ask(trial, terminal, reply)
        return (processor_seconds(terminal) - before) / times

    for opening, unit, closing in SHAPES.values():
        with terminal_of(trial) as terminal:
            short, long = (opening + unit * (size // len(unit)) + closing for size in (1000, 1_000_000 * trial.scale))
            cost(short, 1)  # loads the lexer
            pairs = [(cost(short, 1), cost("", 1)) for _ in range(30)]
            early = sum(full - empty for full, empty in pairs) / len(pairs) / (len(short) / DELTA)
            late = cost(long, 1) / (len(long) / DELTA)
        figures += [late * 1e6, late / early]
    return figures


@benchmark(Figure("@ completion among 50,000 files, slowest query", "ms", at_most=50), peers=False)
def completion(trial):
    for number in range(50_000 * trial.scale):
        folder = trial.project / f"packages/module_{number // 100}/source"
        os.makedirs(folder, exist_ok=True)
        (folder / f"component_{number}.py").touch()
    (folder / "zebra_crossing.txt").touch()
    slowest = 0
    with terminal_of(trial) as terminal:
        # The first query waits for the list of files. The others: in every name, in one, and scattered.
        queries = [("zebra", "crossing"), ("comp", "nent_"), ("ra_cross", "ing.txt"), ("pkgzbrcrs", "crossing")]
        for index, (query, answer) in enumerate(queries):
            started = time.perf_counter()
            terminal.send(f"@{query}")
            wait_for(terminal, answer)
            slowest = max(slowest, (time.perf_counter() - started) * bool(index))
            terminal.send("\x03")
            wait_for(terminal, "/help")
    return [slowest * 1000]


@benchmark(Figure("Esc until a running command is interrupted", "ms", at_most=100), peers=False)
def escape(trial):
    with terminal_of(trial) as terminal:
        trial.server.play([call("bash", command="echo $((111 * 111)); sleep 60")])
        terminal.send("go\r")
        wait_for(terminal, "12321")
        started = time.perf_counter()
        terminal.send("\x1b")
        wait_for(terminal, "Interrupted")
        return [(time.perf_counter() - started) * 1000]
