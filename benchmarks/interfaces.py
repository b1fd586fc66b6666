"""The same pieces of work through each interface that offers them. Labels give the sizes at scale 1.

Each piece has a new session. After the first row, every interface but the command is already running.
"""

import itertools
import json
import math
from contextlib import ExitStack, closing

from PIL import Image

from benchmarks.channels import add_skill
from benchmarks.drivers import DRIVERS
from benchmarks.server import call, say
from benchmarks.sessions import grow, paths_of
from benchmarks.side_by_side import text
from benchmarks.tables import Table, table
from benchmarks.trial import ANSWER, check, results_in
from pi_agent.session.locate import project_folder
from pi_agent.session.session import Session

SECTION = """## Step {number}

The function `compute_{number}` is **slow**, because it reads the [whole file](https://example.com/{number}) each time
that it is called. A cache would mend that, at the price of some memory.

- Read the file *once*
- Keep the result in `cache`

```python
def compute_{number}(values):
    return sum(value * {number} for value in values)  # a comment
```

| Case | Before | After |
|---|--:|--:|
| Small | {number} ms | 1 ms |

"""


class Bench:
    """Times work through one interface, and checks that the model was asked as often as its script expects."""

    def __init__(self, driver, figures):
        self.driver = driver
        self.trial = driver.trial
        self.scale = driver.trial.scale
        self.project = driver.trial.project
        self._figures = figures

    def timing(self, label):
        return self._figures.timing(label, self.driver.name)

    def run(self, label, calls=(), answer=ANSWER, send=None):
        """One prompt, in which the model makes these calls and then answers. Returns what the user was shown."""
        server = self.trial.server
        server.play([*calls, say(answer)])
        with self.timing(label):
            shown = send() if send else self.driver.send("go")
            check(len(server.arrivals) == len(calls) + 1, f"{len(server.arrivals)} requests, not {len(calls) + 1}")
            check(answer[-len(ANSWER) :] in shown, f"the answer was not shown, but {shown[-300:]!r}")
        return shown

    def results(self):
        return results_in(self.trial.server.last)

    def was_sent(self, text):
        return text.encode() in self.trial.server.last


def code(lines, word="compute"):
    return "".join(f"value_{number} = {word}(values[{number}], 'a text')  # why\n" for number in range(lines))


def subagent_calls(rounds):
    """In each round, eight sub-agents make 24 calls between them, and then report."""
    calls = []
    for _ in range(rounds):
        calls.append(call("subagent", tasks=[f"Look into part {number}." for number in range(8)]))
        calls += [call("read", path="small.txt") for _ in range(24)]
        calls += [say("The part is sound.")] * 8
    return calls


def store_session(trial, entries):
    """Returns the id of a new stored session."""
    with closing(Session.create(project_folder(paths_of(trial)), trial.project)) as session:
        grow(session, entries)
        return session.id


def one_reply(bench):
    bench.run("One short reply")


def long_reply(bench):
    count = 250 * bench.scale
    sections = [SECTION.format(number=number) for number in range(count)]
    shown = bench.run("A streamed reply: 100 kB of Markdown", answer="".join(sections) + ANSWER)
    check(shown.count("A cache would mend") >= count, "part of the reply was not shown")


def steps_and_compaction(bench):
    count = 100 * bench.scale
    bench.run("100 `read` steps of 4 kB", [call("read", path="notes.txt") for _ in range(count)])
    check(sum("lazy dog" in result for result in bench.results()) == count, "a result is missing")
    bench.trial.server.play(itertools.repeat(say("Notes on the reading.")))
    with bench.timing("`/compact` of those"):
        bench.driver.send("/compact")
    bench.run("A reply after that")
    check(bench.was_sent("Notes on the reading.") and len(bench.results()) < count / 2, "nothing was compacted")


def shell_steps(bench):
    count = 20 * bench.scale
    bench.run("20 `bash` steps", [call("bash", command="echo $((111 * 111))") for _ in range(count)])
    check(sum("12321" in result for result in bench.results()) == count, "a command did not run")


def much_output(bench):
    last = 2_000_000 * bench.scale
    bench.run("A command that prints 2 million lines", [call("bash", command=f"seq {last}")])
    check(str(last - 1) in bench.results()[0], "the end of the output is missing")


def write_and_edit(bench):
    lines = 2_000 * bench.scale
    file = bench.project / "large.py"
    bench.run("`write` 2,000 lines", [call("write", path=file.name, content=code(lines))])
    check(file.read_text() == code(lines), "the file was not written")
    edits = [{"old_text": f"value_{number} =", "new_text": f"edited_{number} ="} for number in range(0, lines, 100)]
    bench.run("`edit` them in 20 places", [call("edit", path=file.name, edits=edits)])
    check(file.read_text().count("edited_") == len(edits), "the file was not edited")
    bench.run("`write` them again, all changed", [call("write", path=file.name, content=code(lines, "derive"))])
    check(file.read_text() == code(lines, "derive"), "the file was not replaced")
    file.unlink()


def skill_calls(bench):
    count = 50 * bench.scale
    bench.run("50 calls of a skill", [call("shout", text="it works") for _ in range(count)])
    check(sum("IT WORKS" in result for result in bench.results()) == count, "the skill did not run")


def subagents(bench):
    bench.run("8 sub-agents, of 4 steps each", subagent_calls(bench.scale))
    check("".join(bench.results()).count("The part is sound.") == 8 * bench.scale, "a report is missing")


def attached_file(bench):
    file = bench.project / "attached.py"
    bench.run("An attached file of 40 kB", send=lambda: bench.driver.attach("go", file))
    check(bench.was_sent(file.name), "the file was not sent")


def attached_photo(bench):
    bench.run("An attached photo of 2 megapixels", send=lambda: bench.driver.attach("go", bench.project / "photo.jpg"))
    check(bench.was_sent("image/jpeg"), "the photo was not sent")


def long_prompt(bench):
    if hasattr(bench.driver, "paste"):
        pasted = text(50_000 * bench.scale) + "That was all."
        bench.run("A pasted or piped prompt of 50 kB", send=lambda: bench.driver.paste(pasted))
        check(bench.was_sent("That was all."), "the prompt was cut")


def long_session(bench):
    def resume_and_prompt():
        bench.driver.resume(session)
        return bench.driver.send("go")

    if hasattr(bench.driver, "resume"):
        entries = 2_000 * bench.scale
        session = store_session(bench.trial, entries)
        bench.run("Resume 2,000 entries, and get a reply", send=resume_and_prompt)
        check(len(bench.results()) == entries // 4, "part of the session was not sent")
        bench.run("Another reply there")


def structured_answer(bench):
    if hasattr(bench.driver, "ask_for_json"):
        item = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["file", "line"]}
        schema_file = bench.project / "schema.json"
        schema_file.write_text(json.dumps({"type": "array", "items": item}))
        items = [{"file": f"module_{number}.py", "line": number} for number in range(500 * bench.scale)]
        answer = json.dumps(items, separators=(",", ":"))
        label = "An answer of 500 items, against a schema"
        shown = bench.run(label, answer=answer, send=lambda: bench.driver.ask_for_json("go", schema_file))
        check(json.loads(shown) == items and bench.was_sent("JSON Schema"), "the answer is wrong")


WORK = [
    one_reply,
    long_reply,
    steps_and_compaction,
    shell_steps,
    much_output,
    write_and_edit,
    skill_calls,
    subagents,
    attached_file,
    attached_photo,
    long_prompt,
    long_session,
    structured_answer,
]


def furnish(trial):
    """Give the home its skills, and the project the files that the work reads."""
    home = paths_of(trial).home
    (home / "config.toml").write_text("max_turns = 1000000\n")
    (home / "skills").mkdir(exist_ok=True)
    (home / "skills/shout.py").write_text(trial.agent.tool_source)
    add_skill(trial, "subagent")
    (trial.project / "small.txt").write_text("small\n")
    (trial.project / "notes.txt").write_text(text(4_000))
    (trial.project / "attached.py").write_text(code(800 * trial.scale))


@table
def interfaces(trial):
    furnish(trial)
    add_skill(trial, "telegram")
    side = round(math.sqrt(2_000_000 * trial.scale))
    Image.effect_noise((side // 8, side // 8), 60).resize((side, side)).convert("RGB").save(trial.project / "photo.jpg")
    figures = Table()
    for kind in DRIVERS:
        with ExitStack() as running:
            with figures.timing("Start, and get a first reply", kind.name):
                driver = running.enter_context(kind(trial).open())
                Bench(driver, Table()).run("A first reply")
            for work in WORK:
                driver.new_session()
                work(Bench(driver, figures))
    return figures
