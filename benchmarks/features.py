"""Features that belong to one or two interfaces, and tools that are the same in all. Labels give the sizes at scale 1.

The session has 2,000 entries and 8 sub-agents. Its last run changed every tenth line of 50 files of 200 lines.
"""

import json
import time

from benchmarks.drivers import Command, PythonApi, Terminal
from benchmarks.interfaces import Bench, code, furnish, store_session, subagent_calls
from benchmarks.server import call
from benchmarks.sessions import paths_of
from benchmarks.tables import Table, table
from benchmarks.trial import check
from pi_agent.frontends.terminal.dialogs import GUARD_SECONDS
from tests.support.mcp_setup import STDIO, configure
from tests.support.pdfs import pdf

FILES = 50
CHANGE = "sed -i '0~10s/compute/derive/' source/*.py"
PAGER_HINT = "q closes"
ESCAPE = "\x1b"


def changed_files(trial):
    return sum("derive" in file.read_text() for file in (trial.project / "source").iterdir())


def make_history(bench, session):
    """Give the session what the commands are about: sub-agents, a job and changed files."""
    terminal = bench.driver
    terminal.resume(session)
    bench.run("Sub-agents", subagent_calls(bench.scale))
    job = f"seq {200_000 * bench.scale}; echo $((111 * 111)); touch $TMPDIR/printed; sleep 1000"
    waiting = "until test -e $TMPDIR/printed; do sleep 0.05; done"
    bench.run("A job", [call("bash", command=job, background=True), call("bash", command=waiting)])
    bench.run("A change", [call("bash", command=CHANGE)])
    check(changed_files(bench.trial) == FILES * bench.scale, "the files were not changed")
    terminal.send("/label changed")


def terminal_commands(bench):
    terminal = bench.driver

    def show(label, keys, until, expected):
        with bench.timing(label):
            check(expected in terminal.press(keys, until), f"{expected!r} was not drawn")

    def close(key):
        terminal.press(key, until="context")  # the status line is back
        terminal.finish()

    show("`/tree` of 2,000 entries", "/tree\r", "Enter go", "changed")
    show("The same: filter it", "module 17,", "Look at module 17,", "module 17,")
    close(ESCAPE)
    show("`/diff` of 50 files", "/diff\r", PAGER_HINT, f"{FILES * bench.scale} files")
    show("The same: search it to the end", "/nowhere\r", "No more of", "nowhere")
    close("q")
    show("`/agents`, with 8", "/agents\r", "Look into part 7", "Sub-agents")
    show("The same: open one", "\r", PAGER_HINT, "The part is sound.")
    terminal.press("q", until="Look into part")
    close(ESCAPE)
    show("`/jobs 1`, which printed 200,000 lines", "/jobs 1\r", PAGER_HINT, "12321")
    close("q")
    show("`/undo` of 50 files, until its question", "/undo\r", "Esc dismisses", "Restore the files")
    time.sleep(GUARD_SECONDS + 0.1)
    show("The same: restore them", "\r", "continues from here", "Restore the files")
    terminal.finish("\x03")  # which takes the undone prompt out of the editor
    check(changed_files(bench.trial) == 0, "the files were not restored")


def reading_commands(bench, session):
    trial = bench.trial
    last_module = f"module {500 * trial.scale - 1},"
    page = trial.home / "export.html"
    command(bench, "`sessions tree` of 2,000 entries", ["sessions", "tree", session], last_module)
    command(bench, "`sessions show`", ["sessions", "show", session], last_module)
    command(bench, "`sessions export`, as HTML", ["sessions", "export", session, "--output", str(page)])
    check(last_module in page.read_text() and "derive" in page.read_text(), "the export is incomplete")
    patch = command(bench, "`sessions diff` of 50 files", ["sessions", "diff", session, "last"])
    check(patch.count("diff --git") == FILES * trial.scale, "the diff is incomplete")
    command(bench, "`sessions search` in it and 200 of 40 entries", ["sessions", "search", last_module], session[:8])


def changing_commands(bench, session):
    command(bench, "`sessions take` of 50 files", ["sessions", "take", session, "changed", "source", "--yes"])
    check(changed_files(bench.trial) == FILES * bench.scale, "the files were not taken")
    command(bench, "`config set`", ["config", "set", "notify_after", "17"])
    command(bench, "`config get`", ["config", "get"], "17")


def command(bench, label, arguments, expected=""):
    with bench.timing(label):
        output = bench.trial.command(*arguments).stdout
        check(expected in output, f"{expected!r} was not printed")
    return output


def first_mcp_call(bench):
    bench.driver.new_session()
    bench.run("Start with an MCP server, and call it", [call("mcp__test__echo", text="it works")])
    check("it works" in bench.results()[0], "the server did not answer")


def more_mcp_calls(bench):
    count = 50 * bench.scale
    bench.run("50 more calls", [call("mcp__test__echo", text="it works") for _ in range(count)])
    check(sum("it works" in result for result in bench.results()) == count + 1, "the server did not answer")
    bench.run("One whose result has 1 MB", [call("mcp__test__echo", text="A line.\n", times=125_000 * bench.scale)])
    check("A line." in bench.results()[-1], "the result is missing")


def documents(bench):
    pages = 100 * bench.scale
    (bench.project / "book.pdf").write_bytes(pdf(*(f"Page {number}. {'Words. ' * 60}" for number in range(pages))))
    calls = [call("read", path="book.pdf", offset=first, limit=100) for first in range(1, pages, 100)]
    bench.run("`read` a PDF of 100 pages", calls)
    check(f"Page {pages - 1}." in bench.results()[-1], "the last page is missing")

    count = 200 * bench.scale
    output = {"output_type": "stream", "text": ["A line.\n"] * 10}
    cells = [{"cell_type": "code", "source": f"cell_{number}()", "outputs": [output]} for number in range(count)]
    (bench.project / "work.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}, indent=1))
    calls = [call("read", path="work.ipynb", offset=first, limit=200) for first in range(1, count, 200)]
    bench.run("`read` a notebook of 200 cells", calls)
    check(f"cell_{count - 1}()" in bench.results()[-1], "the last cell is missing")


@table
def features(trial):
    furnish(trial)
    (trial.project / "source").mkdir()
    for number in range(FILES * trial.scale):
        (trial.project / f"source/module_{number}.py").write_text(f"# {number}\n{code(199)}")
    for _ in range(200 * trial.scale):
        store_session(trial, 40)
    session = store_session(trial, 2_000 * trial.scale)

    figures = Table()
    commands = Bench(Command(trial), figures)
    with Terminal(trial).open() as terminal:
        make_history(Bench(terminal, Table()), session)
        reading_commands(commands, session)
        terminal_commands(Bench(terminal, figures))
    changing_commands(commands, session)

    servers = paths_of(trial).home / "mcp.json"
    configure(servers, test=STDIO)
    first_mcp_call(commands)
    with PythonApi(trial).open() as program:
        first_mcp_call(Bench(program, Table()))
        more_mcp_calls(Bench(program, figures))
        documents(Bench(program, figures))
    servers.unlink()
    return figures
