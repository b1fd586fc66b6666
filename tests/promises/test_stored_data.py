"""What the first release stored opens whole. That release itself makes the data, with a scripted model."""

import json
import shutil

from tests.promises.conftest import commit_and_tag, ok
from tests.support import KEY, call, extends
from tests.support import terminal as terminals
from tests.support.skills import WORD_COUNT, put, skill, write
from tests.support.terminal import terminal  # noqa: F401
from tests.support.wheels import index_of

COUNTER = skill(
    'context.state["count"] = context.state.get("count", 0) + 1\n'
    'return context.run_agent(task) if task else context.state["count"]',
    name="count",
    parameters="context: Context, task: str = ''",
)
NEEDS_TINY = '# /// script\n# dependencies = ["tiny"]\n# ///\nimport tiny\n' + skill("return tiny.VERSION")
UP = "\x1b[A"


def lines_of(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def test_a_session_with_its_branches_and_checkpoints(old, pi, server, project, paths):
    put(project, {"notes.txt": "original\n", "run.sh": "true\n"})
    (project / "run.sh").chmod(0o755)
    server.script(write("skills/count.py", COUNTER), call("count", task="Help."), "Helped.", "long " * 25_000)
    ok(old("--name", "work", "-p", "First prompt"))
    ok(old("-c", "-p", "/label counted"))
    server.script(call("bash", command="echo abandoned > notes.txt; rm run.sh"), "The abandoned answer.")
    ok(old("-c", "-p", "Second prompt"))
    ok(old("sessions", "branch", "work", "counted"))
    server.script("Short.", "THE SUMMARY", write("new.txt", "new\n"), "The last answer.")
    ok(old("-c", "-p", "Third prompt"))
    ok(old("-c", "-p", "/compact"))
    ok(old("-c", "-p", "Fourth prompt"))
    last_request = server.requests[-1]
    [file] = paths.home.glob("sessions/*/*.jsonl")
    [sub_agent] = paths.home.glob("sessions/*/subagents/*.jsonl")
    stored = file.read_bytes()
    kinds = {line["type"] for line in lines_of(file)}
    assert {"label", "move", "compaction", "state", "checkpoint", "spend", "name"} <= kinds
    assert '"signature"' in json.dumps(last_request) and "THE SUMMARY" in json.dumps(last_request)

    tree = ok(pi("sessions", "tree", "work", "--all"))
    assert all(line["id"] in tree for line in lines_of(file)[1:] if "id" in line)
    assert "[counted]" in tree and "The abandoned answer." in tree
    assert "Helped." in ok(pi("sessions", "show", sub_agent))

    server.script(call("count"), "Resumed.")
    ok(pi("-c", "-p", "Fifth prompt"))
    assert extends(last_request, server.requests[-2])
    assert server.results()[0].text == "2"
    assert file.read_bytes().startswith(stored)

    ok(pi("clean"))
    first = next(line["id"] for line in lines_of(file) if line["type"] == "user")
    ok(pi("sessions", "branch", "work", first, "--restore-files", "--yes"))
    assert (project / "notes.txt").read_text() == "original\n"
    assert (project / "run.sh").stat().st_mode & 0o777 == 0o755
    assert not (project / "new.txt").exists() and not (project / "skills/count.py").exists()


def test_approvals_locks_and_the_pack_store(old, pi, server, project, paths, scratch):
    index = index_of(scratch, {("tiny", "1"): "VERSION = 'one'"})
    put(scratch / "kit", {"skills/probe.py": NEEDS_TINY, "prompts/greet.md": "Greet $1."})
    commit_and_tag(scratch / "kit", "v1")
    put(project, {"skills/words.py": WORD_COUNT, "pi-agent.toml": 'effort = "low"\n'})
    ok(old("pack", "add", "../kit@v1", "--yes", env=index))
    ok(old("trust", "--yes"))
    lock = (project / "pi-agent.lock").read_bytes()
    for source in ("kit", "wheels"):  # so only what is stored can serve
        shutil.rmtree(scratch / source)

    ok(pi("clean"))
    server.script([call("probe"), call("word_count", text="a b")], "Done.")
    run = pi("-p", "/greet Ada", env=index)
    assert (ok(run), run.stderr) == ("Done.\n", "")
    assert [result.text for result in server.results()] == ["one", "2"]
    assert server.user_text(0) == "Greet Ada."
    assert server.requests[0]["output_config"]["effort"] == "low"
    ok(pi("pack", "sync", env=index))
    assert (project / "pi-agent.lock").read_bytes() == lock
    put(project, {"skills/words.py": WORD_COUNT + "changed = 1\n"})
    review = ok(pi("trust", "--yes"))
    assert "+changed = 1" in review and "+def word_count" not in review


def test_the_key_the_settings_and_the_prompt_history(old_executable, terminal, server, paths, monkeypatch):  # noqa: F811
    no_key = {"ANTHROPIC_API_KEY": None}
    put(paths.home, {"config.toml": 'version = 1\nmodel = "claude-sonnet-5-5"\nmax_cost = 5.0\n'})
    server.script("The first answer.", "The second answer.")
    with monkeypatch.context() as patch:
        patch.setattr(terminals, "EXECUTABLE", old_executable)
        screen = terminal(env=no_key)
    screen.answer("Store a key", terminals.ENTER)
    screen.expect("It is not shown")
    screen.enter(KEY)
    screen.idle()
    screen.enter("A prompt, with an é", "The first answer.")
    screen.close()
    assert KEY in (paths.home / "keys.toml").read_text()

    screen = terminal(env=no_key)
    screen.idle()
    screen.send(UP)
    screen.enter("", "The second answer.")
    assert server.user_text() == "A prompt, with an é"
    assert server.requests[-1]["model"] == "claude-sonnet-5-5"
