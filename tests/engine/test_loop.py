"""The loop, its stop reasons and its limits, through the real command."""

import json
import signal
import time

import pytest

from tests.support import Call, Cut, EndEarly, Hangup, HttpError, Reply, Stall, StreamError, call, extends
from tests.support.skills import WORD_COUNT, put, skill, write


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def events_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_first_request(pi, server):
    server.script("Hello.")
    assert pi("-p", "--effort", "high", "--", "--- x").stdout == "Hello.\n"
    request = server.requests[0]
    assert (request["model"], request["output_config"]) == ("claude-opus-5-5", {"effort": "high"})
    assert (request["thinking"]["type"], request["fallbacks"]) == ("adaptive", "default")
    assert {"read", "write", "edit", "bash"} <= set(server.tool_names())
    assert server.user_text() == "--- x"


def test_bad_calls_become_error_results_in_one_message(pi, server):
    calls = [call("reed"), call("read"), call("read", path="missing"), Call("read", '{"path": '), Call("read", "[1]")]
    server.script(calls, "Done.")
    assert pi("-p", "go").returncode == 0
    expected = ["Did you mean 'read'", "path: Field required", "missing", "not valid JSON", "one JSON object"]
    for result, text in zip(server.results(), expected, strict=True):
        assert result.is_error
        assert text in result.text


def test_read_only_calls_run_side_by_side_and_others_in_order(pi, server, paths, project):
    source = "import threading\nBOTH = threading.Barrier(2)\n" + skill("return BOTH.wait(20)", options="read_only=True")
    put(paths.home, {"skills/p.py": source})
    steps = [call("bash", command="sleep 0.2; echo a >> log"), call("bash", command="echo b >> log")]
    server.script([call("probe"), call("probe"), *steps, call("read", path="log")], "Done.")
    pi("-p", "go")
    assert {result.text for result in server.results()[:2]} == {"0", "1"}
    assert server.results()[-1].text.split() == ["a", "b"]


@pytest.mark.parametrize("arguments", ['{"path": "a", "content": "cut', '{"path": "a", "content": "plausible"}'])
def test_a_call_cut_off_by_the_output_limit_never_runs(pi, server, project, arguments):
    server.script(Reply(Call("write", arguments), stop="max_tokens"), "Done.")
    assert pi("-p", "go").returncode == 0
    assert "cut off" in server.results()[0].text
    assert not (project / "a").exists()


def test_an_answer_that_is_cut_off_fails(pi, server):
    server.script(Reply("Half of", stop="max_tokens"))
    done = pi("-p", "go")
    assert (done.returncode, done.stdout) == (1, "Half of\n")
    assert "cut off" in done.stderr


def test_a_refusal_discards_the_reply_and_the_session_goes_on(pi, server, project):
    server.script(Reply(["Partial", write("a", "b")], stop="refusal", stop_details={"explanation": "Policy."}), "Fine.")
    done = pi("-p", "go")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Policy." in done.stderr
    assert pi("-c", "-p", "other").returncode == 0
    assert "Partial" not in json.dumps(server.requests[-1])
    assert not (project / "a").exists()


def test_a_pause_is_resent_with_no_user_message(pi, server):
    server.script(Reply("Searching. ", stop="pause_turn"), "Found.")
    assert pi("-p", "go").stdout == "Searching. Found.\n"
    assert server.requests[1]["messages"][-1]["role"] == "assistant"


def test_a_fallback_voids_the_calls_before_it_and_is_billed_by_model(pi, server, project):
    seam = {"type": "fallback", "from": {"model": "claude-opus-5-5"}, "to": {"model": "claude-opus-4-8"}}
    attempts = [
        {"type": "message", "model": "claude-opus-5-5", "input_tokens": 1_000_000, "output_tokens": 0},
        {"type": "fallback_message", "model": "claude-opus-4-8", "input_tokens": 0, "output_tokens": 1_000_000},
    ]
    blocks = ["Before", write("void", "x"), seam, write("real", "x")]
    server.script(Reply(blocks, usage={"iterations": attempts}), "Done.")
    done = pi("--mode", "json", "go")
    assert [(project / name).exists() for name in ("void", "real")] == [False, True]
    assert [block["type"] for block in server.requests[1]["messages"][1]["content"]] == ["text", "fallback", "tool_use"]
    assert next(event for event in events_of(done) if event["type"] == "reply")["message"]["usage"]["cost"] == 4 + 25
    assert "claude-opus-4-8 is answering" in done.stderr


@pytest.mark.parametrize(
    "fault",
    [
        Cut([write("partial", "x")]),
        EndEarly([write("partial", "x")], after=-1),
        StreamError(),
        Stall(),
        Hangup(),
        HttpError(529, "overloaded_error"),
        HttpError(429, "rate_limit_error", headers={"retry-after": "1"}),
        HttpError(429, "rate_limit_error", headers={"retry-after": "soon"}),
        Reply([write("partial", "x")], stop="schema_enforcement_failed"),
        Reply([write("partial", "x")], stop="server_timeout"),
        b"event: message_start\ndata: {not json\n\n",
    ],
    ids=lambda fault: type(fault).__name__,
)
def test_a_passing_fault_is_retried_visibly(pi, server, paths, project, fault):
    put(paths.home, {"config.toml": "stall_timeout = 3"})
    server.script(fault, "Whole.")
    done = pi("-p", "go")
    assert (done.returncode, done.stdout) == (0, "Whole.\n")
    assert "Retry 1" in done.stderr
    assert server.requests[0] == server.requests[1]
    assert not (project / "partial").exists()


def test_retries_end(pi, server):
    server.default = HttpError(500, headers={"retry-after": "0"})
    assert pi("-p", "go").returncode == 1
    assert len(server.requests) == 21


@pytest.mark.parametrize("key", [None, "", "a-wrong-key"])
def test_a_missing_or_rejected_key_gets_one_sentence(pi, key):
    done = pi("-p", "go", env={"ANTHROPIC_API_KEY": key})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "ANTHROPIC_API_KEY" in done.stderr


def test_a_signature_error_recovers_by_itself_and_for_good(pi, server):
    refused = HttpError(400, "invalid_request_error", "messages.1.content.0: Invalid `signature` in `thinking` block")
    server.script(call("bash", command="true"), refused, "Done.", "More.")
    assert pi("-p", "go").returncode == pi("-c", "-p", "more").returncode == 0
    assert [block["type"] for block in server.requests[2]["messages"][1]["content"]] == ["tool_use"]
    assert extends(server.requests[2], server.requests[3])


def test_thinking_replays_exactly_across_a_new_tool_a_resume_and_another_model(pi, server):
    thoughts = [{"type": "thinking", "thinking": ""}, {"type": "redacted_thinking"}]
    server.script([*thoughts, " ", write("skills/w.py", WORD_COUNT)], "caf\ud800", "Two.", "Three.")
    assert pi("-p", "one").stdout == "caf\ufffd\n"
    assert pi("-c", "-p", "two", "--model", "claude-sonnet-5-5").returncode == pi("-c", "-p", "three").returncode == 0
    kinds = [block["type"] for block in server.requests[-1]["messages"][1]["content"]]
    assert kinds == ["thinking", "redacted_thinking", "tool_use"]
    assert server.requests[-1]["model"] == "claude-sonnet-5-5"


def test_the_turn_ceiling_exits_3_and_the_session_continues(pi, server):
    server.script(call("bash", command="echo 1"), call("bash", command="echo 2"), "Done.")
    done = pi("-p", "go", "--max-turns", "2")
    assert (done.returncode, done.stdout, len(server.requests)) == (3, "", 2)
    assert "--max-turns" in done.stderr
    assert pi("-c", "-p", "go on").stdout == "Done.\n"
    assert server.results()[0].text.strip() == "2"


def test_the_cost_ceiling(pi, server):
    server.default = Reply(call("bash", command="true"), usage={"output_tokens": 10_000})  # $0.20
    assert pi("-p", "go", "--max-cost", "0.5").returncode == 3
    assert len(server.requests) == 3
    assert "cannot apply" in pi("-p", "go", "--max-cost", "0.5", "--max-turns", "1", "--model", "unheard-of").stderr


def test_broken_replies_count_against_the_cost_ceiling(pi, server):
    server.default = Cut(Reply("A partial reply", usage={"input_tokens": 100_000}))  # $0.40
    assert pi("-p", "go", "--max-cost", "0.5").returncode == 3
    assert len(server.requests) == 2


def test_the_same_failing_call_is_pointed_out_and_then_stops_the_run(pi, server):
    server.default = lambda _: [call("read", path="missing"), call("read", path=__file__)]
    done = pi("-p", "go")
    assert (done.returncode, len(server.requests)) == (1, 5)
    assert ["Change course" in server.results(index)[0].text for index in (2, 3)] == [False, True]


def test_a_call_may_keep_failing_while_other_work_goes_on(pi, server):
    server.script(*[step for _ in range(6) for step in (call("bash", command="false"), write("a", "b"))], "Done.")
    assert pi("-p", "go").returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "step",
    [
        Stall(),
        HttpError(429, headers={"retry-after": "50"}),
        [call("bash", command="touch began; sleep 600"), write("never", "x")],
        [write("skills/p.py", skill("open('began', 'w')\nwhile True: pass")), call("probe"), write("never", "x")],
        [write("skills/p.py", "import pi_agent\nopen('began', 'w')\nwhile True: pass"), write("never", "x")],
    ],
    ids=["stream", "backoff", "bash", "skill", "import"],
)
def test_an_interrupt_at_any_point_leaves_a_session_that_continues(pi, server, project, step, number):
    server.script(step, "Done.")
    process = pi.start("-p", "go")
    wait_for((project / "began").exists if isinstance(step, list) else lambda: server.requests)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert pi("-c", "-p", "go on", "--no-skills").stdout == "Done.\n"
    assert not (project / "never").exists()
    if isinstance(step, list):
        assert "before this call ran" in server.results()[-1].text
