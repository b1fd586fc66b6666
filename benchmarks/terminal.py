"""The interactive terminal. Labels give the sizes at scale 1."""

import io
import os
import time
from contextlib import contextmanager

import pexpect

from benchmarks.server import DELTA, call, say
from benchmarks.side_by_side import LINE
from benchmarks.trial import ANSWER, Figure, benchmark, check

SHAPES = {
    "Markdown": ("", f"## A heading\n\n- An item with **bold** text and `code`\n\n{LINE}\n"),
    "one paragraph": ("", LINE.replace("\n", " ")),
    "one code block": ("```python\n", "total = sum(value * 2 for value in values)  # a comment\n"),
}


@contextmanager
def terminal_of(trial):
    program, *arguments = trial.agent.command
    options = {"encoding": "utf-8", "dimensions": (40, 120), "maxread": 65536, "timeout": trial.timeout}
    with pexpect.spawn(program, arguments, cwd=trial.project, env=trial.env, **options) as terminal:
        terminal.delaybeforesend = terminal.delayafterread = None
        wait_for(terminal, "context")
        trial.server.play([say(ANSWER)])
        terminal.send("go\r/name\x1b\r")  # the follow-up runs once the SDK is loaded and the reply is over
        wait_for(terminal, "Give a name")
        yield terminal


def wait_for(terminal, text):
    check(terminal.expect_exact([text, pexpect.EOF, pexpect.TIMEOUT]) == 0, f"{text!r} was never drawn")


def delta_costs(opening, unit, size):
    """Processor seconds for a delta and its frame, over the 5 kB after the first kB and after `size` characters."""
    from pi_agent.core.events import TextDelta
    from pi_agent.frontends.terminal.transcript import Transcript, new_console

    source, costs, position = opening + unit * ((size + 6000) // len(unit)), [], 0
    transcript = Transcript(new_console(output := io.StringIO(), force_terminal=True))
    for start in (1000, size):
        for at in range(position, start, DELTA):
            transcript.show(TextDelta(source[at : min(at + DELTA, start)]))
        places, began = range(start, start + 5000, DELTA), time.thread_time()
        for at in places:
            transcript.show(TextDelta(source[at : at + DELTA]))
            transcript.unfinished()
        costs.append((time.thread_time() - began) / len(places))
        position = places[-1] + DELTA
    check(output.tell() > size / 2, "the reply was not drawn")
    return costs


@benchmark(
    Figure("Draw a delta of Markdown at 1 MB", "µs", at_most=1000),
    *(Figure(f"A delta at 1 MB against 1 kB: {shape}", "times", at_most=1.5) for shape in SHAPES),
    peers=False,
)
def drawing(trial):
    """In this process, since from outside the cost of one delta cannot be told from that of its reply."""
    costs = [delta_costs(*shape, 1_000_000 * trial.scale) for shape in SHAPES.values()]
    return [costs[0][1] * 1e6, *(late / early for early, late in costs)]


@benchmark(Figure("@ completion among 50,000 files, slowest query", "ms", at_most=50), peers=False)
def completion(trial):
    for number in range(min(50_000 * trial.scale, 180_000)):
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
