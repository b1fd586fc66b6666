"""`-p` and `--mode json` as Unix programs, and the settings that they read."""

import json
import os
import subprocess

import pytest
from PIL import Image

from tests.support import KEY, Reply, call
from tests.support.skills import put
from tests.support.skips import linux_only


def test_piped_input_joins_the_prompt_as_data(pi, server, project):
    put(project, {"secret.txt": "hidden"})
    server.script("One.", "Two.")
    pi("-p", "sum up", input="\ufeff/help @secret.txt")
    assert server.user_text() == "sum up\n/help @secret.txt"
    assert pi("-p", input="only this").stdout == "Two.\n"
    assert server.user_text() == "only this"


def test_a_silent_pipe_costs_a_bounded_wait_unless_a_dash_asks_for_more(pi, server):
    server.script("One.", "Two.")
    waiting = pi.start("-p", "go", "-", stdin=subprocess.PIPE)
    reader, writer = os.pipe()
    assert "Nothing came on stdin" in pi("-p", "go", stdin=reader).stderr
    os.close(reader), os.close(writer)
    assert waiting.communicate("late") == ("Two.\n", "")
    assert "late" in server.user_text()


def test_mentions_attach_files_and_images(pi, server, project):
    put(project, {"my notes.txt": "the notes", "b.txt": "more"})
    Image.new("RGB", (8, 8)).save(project / "dot.png")
    server.script("Seen.")
    pi("-p", "@my notes.txt", "compare with @b.txt, @dot.png and @nobody")
    assert all(text in server.user_text() for text in ("the notes", "more", "@nobody"))
    assert server.requests[0]["messages"][0]["content"][-1]["type"] == "image"


@pytest.mark.parametrize(
    "arguments",
    [["-p"], ["-p", " "], ["-p", "x", "--max-turns", "0"], ["-p", "@gone.txt"], ["-p", "x", "-r"], ["--nope"]],
)
def test_usage_errors_exit_2(pi, server, arguments):
    assert pi(*arguments).returncode == 2
    assert not server.requests


@pytest.mark.parametrize(
    ("line", "meant"),
    [("session list", "sessions list"), ("help", "--help"), ("--model x sessions list", "sessions list")],
)
def test_a_mistyped_subcommand_is_not_a_prompt(pi, server, line, meant):
    done = pi(*line.split())
    assert done.returncode == 2 and f"`pi-agent {meant}`" in done.stderr and not server.requests


@pytest.mark.parametrize("words", [["help me"], ["-p", "help"], ["--", "session", "list"], ["test", "it"], ["hello"]])
def test_other_words_are_a_prompt(pi, server, words):
    server.script("Fine.")
    assert pi(*words).stdout == "Fine.\n"


def test_commands_that_need_no_screen_and_a_model_that_is_not_listed(pi, server):
    server.script("One.", "Two.")
    done = pi("--model", "claude-opsu-5-5", "-p", "hi")
    assert done.stdout == "One.\n" and "nearest is 'claude-opus-5-5'" in done.stderr
    pi("-c", "-p", "again")
    assert pi("-c", "-p", "/compact").stdout == "There is nothing to compact yet.\n" and len(server.requests) == 2
    assert "known" not in pi("-p", "/model claude-haiku-4-5-20251001").stdout


def test_a_closed_stdin_is_an_empty_one(pi, server):
    server.script("One.")
    assert pi("-p", "hi", preexec_fn=lambda: os.close(0)).stdout == "One.\n"


@linux_only("needs /dev/full")
@pytest.mark.parametrize("words", [["-p", "hi"], ["--mode", "json", "hi"], ["sessions", "list", "--json"]])
def test_output_that_cannot_be_written_is_one_line_and_a_failure(pi, server, words):
    server.default = "One."
    with open("/dev/full", "w") as full:
        done = pi(*words, stdout=full)
    assert done.returncode == 1 and "No space left" in done.stderr and done.stderr.count("\n") == 1


@linux_only("needs /dev/full")
def test_a_stderr_that_cannot_be_written_changes_no_exit_code(pi, server):
    server.script(call("write", path="a.txt", content="a"), "Written.")
    with open("/dev/full", "w") as full:
        done = pi("-p", "hi", stderr=full)
        assert (done.returncode, done.stdout) == (0, "Written.\n")
        assert pi("--no-such-option", stderr=full).returncode == 2


def test_an_unknown_command_is_an_error_but_a_path_is_a_prompt(pi, server):
    assert "no command /nope" in pi("-p", "/nope").stderr
    server.script("One.", "Two.")
    assert [pi("-p", text).returncode for text in ("/tmp is full", "/no/such file")] == [0, 0]


def test_json_events_are_documented_lines_that_grow_in_step_with_the_reply(pi, server, pytestconfig):
    server.script(call("bash", command="echo hi"), "a\u2028b" + "x" * 10_000, "x" * 100_000)
    small, large = pi("--mode", "json", "go").stdout, pi("-p", "--mode", "json", "go").stdout
    events = [json.loads(line) for line in small.splitlines()]
    assert (events[0]["type"], events[-1]["type"], events[-1]["outcome"]) == ("started", "done", "finished")
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == events[-1]["text"]
    assert len(large) < 11 * len(small)
    manual = (pytestconfig.rootpath / "docs/scripting.md").read_text()
    assert [event["type"] for event in events if f"`{event['type']}`" not in manual] == []


@pytest.mark.parametrize("mode", ["text", "json"])
def test_a_closed_pipe_ends_the_run_quietly(pi, server, mode):
    server.script(Reply("x" * 500_000))
    process = pi.start("-p", "go", "--mode", mode)
    process.stdout.read(5)
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() in (0, 1)


def test_no_session_stores_nothing_and_nothing_appears_in_the_project(pi, server, paths, project):
    server.script("One.", "Two.")
    pi("-p", "go", "--no-session")
    assert not list(paths.home.rglob("*.jsonl"))
    pi("-p", "go")
    assert len(list(paths.home.rglob("*.jsonl"))) == 1
    assert not list(project.iterdir())


def test_the_key_reaches_neither_the_model_nor_the_session(pi, server, paths, project):
    put(project, {".env": f"KEY={KEY}", "AGENTS.md": f"Use {KEY}."})
    server.script([call("read", path=".env"), call("bash", command="env; cat .env")], "Done.")
    done = pi("--mode", "json", f"my key is {KEY}")
    assert KEY not in json.dumps(server.requests) + done.stdout + next(paths.home.rglob("*.jsonl")).read_text()


def test_settings_follow_their_precedence(pi, server, paths, project):
    put(paths.home, {"config.toml": '\ufeffmodel = "claude-opus-5"\r\neffort = "low"\r\n'})
    put(project, {"pi-agent.toml": 'model = "claude-sonnet-5"'})
    server.default = "Done."
    assert "pi-agent.toml" in pi("-p", "go").stderr
    pi("-p", "go", "--trust")
    pi("-p", "go", "--trust", env={"PI_AGENT_MODEL": "claude-fable-5"})
    pi("-p", "go", "--trust", "--model", "claude-opus-4-8", env={"PI_AGENT_MODEL": "claude-fable-5"})
    assert [request["model"][7:] for request in server.requests] == ["opus-5", "sonnet-5", "fable-5", "opus-4-8"]
    assert all(request["output_config"] == {"effort": "low"} for request in server.requests)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('modle = "x"', "unknown key 'modle'. Did you mean 'model'?"),
        ('[endpoints.a]\nbase_ur = "x"', "Did you mean 'base_url'?"),
        ('permissions = "all"', "permissions: Input should be"),
        ("max_turns = 0", "above zero"),
        ("model = opus", "not valid TOML"),
        ('model =\xa0"x"', "where it has '\\xa0'"),
        ("version = 99", "format version 99"),
        ('model = "x"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(pi, paths, content, expected):
    put(paths.home, {"config.toml": content})
    done = pi("-p", "go")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "config.toml" in done.stderr
    assert expected in done.stderr


@pytest.mark.parametrize(
    "line", ['permissions = "full"', 'writable = ["/"]', 'endpoints.anthropic.base_url = "x"', 'session_dir = ".."']
)
def test_a_project_cannot_widen_permissions_or_set_an_endpoint(pi, server, project, line):
    put(project, {"pi-agent.toml": line})
    assert "a project cannot set or widen" in pi("-p", "go", "--trust").stderr
    assert not server.requests


@pytest.mark.parametrize("arguments", [["--help"], ["sessions", "list"], ["skills", "list"]])
def test_light_commands_import_no_sdk_and_no_pydantic(pi, arguments):
    done = pi(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in imported
    assert not imported & {"anthropic", "openai", "httpx2", "pydantic", "rich", "mcp"}
