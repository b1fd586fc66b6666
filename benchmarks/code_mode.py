"""What code mode saves: the bytes that are sent to count a word in 200 files. The model is scripted."""

from benchmarks.server import call, say
from benchmarks.trial import ANSWER, Figure, benchmark, check

TEXT = "Some hay, a needle and more hay, in a line of notes.\n" * 20  # about 1 kB
SCRIPT = 'print(sum(tools.read(path=f"notes/{{n}}.txt").split().count("needle") for n in range({count})))'


@benchmark(
    Figure("Count a word in 200 files: sent with python", "kB", at_most=20),
    Figure("The same, with one grep in bash", "kB"),
    Figure("The same, with a read in each step: last request", "kB"),
    Figure("The same: all requests", "kB"),
    peers=False,
)
def code_mode(trial):
    """A shell can do this job too. It cannot call a skill's or a server's tool, for which `read` stands in here."""
    count = 200 * trial.scale
    (trial.project / "notes").mkdir()
    for number in range(count):
        (trial.project / f"notes/{number}.txt").write_text(TEXT)

    def sent(*steps):
        """The size of each request in kB, and the results."""
        sizes = []

        def model():
            for step in (*steps, say(ANSWER)):
                sizes.append(len(trial.server.last) / 1000)
                yield step

        results = trial.prompt(model()).results()
        return sizes, "".join(results)

    reads, read = sent(*(call("read", path=f"notes/{number}.txt") for number in range(count)))
    check(read.count("needle") == 20 * count, "not every file was read")
    shell, found = sent(call("bash", command="grep -ow needle notes/* | wc -l"))
    check(str(20 * count) in found, "grep gave the wrong count")
    trial.command("skills", "add", "code")
    script, printed = sent(call("python", code=SCRIPT.format(count=count)))
    check(str(20 * count) in printed and "hay" not in printed, "the script did not print just the count")
    return [sum(script), sum(shell), reads[-1], sum(reads)]
