"""Compaction, against a server with a small window."""

import asyncio
import json

import pytest

from pi_agent import Agent, AgentError
from tests.support import Reply, call
from tests.support.skills import WORD_COUNT, put, write

GOAL = "Port the parser, and never touch vendor/."


def is_summary(request):
    return "tools" not in request


def play(server, *steps, summary="THE SUMMARY"):
    """The steps answer ordinary requests, however many summaries come between them."""
    remaining = iter(steps)
    server.default = lambda request: summary if is_summary(request) else next(remaining)


def ordinary(server):
    return [index for index, request in enumerate(server.requests) if not is_summary(request)]


def test_an_overflow_compacts_twice_and_keeps_what_must_stay(pi, server, project, paths):
    put(project, {"sub/AGENTS.md": "SUB RULE", "AGENTS.md": "TOP RULE"})
    put(project, {f"sub/{number}": f"file {number} " + "word " * 1_500 for number in range(12)})
    reads = [call("read", path=f"sub/{number}") for number in range(12)]
    play(server, write("skills/w.py", WORD_COUNT), *reads, call("word_count", text="a b"), "Done.")
    server.context_limit = 11_000
    done = pi("-p", GOAL)
    assert (done.stdout, done.stderr.count("Compacted") >= 2) == ("Done.\n", True)
    assert all(text in server.user_text() for text in (GOAL, "THE SUMMARY"))
    assert all(text in server.system() for text in ("TOP RULE", "SUB RULE"))
    assert server.results()[0].text == "2"
    assert "file 11" in json.dumps(server.requests[-1])
    assert "RULE" not in json.dumps([request for request in server.requests if is_summary(request)])
    assert "file 0 " in next(paths.home.rglob("*.jsonl")).read_text()


def test_a_request_that_would_not_fit_is_never_sent(pi, server):
    nearly_full = Reply(call("bash", command="echo last"), usage={"input_tokens": 990_000})
    play(server, "x " * 100_000, nearly_full, "Done.")
    pi("-p", "first")
    assert pi("-c", "-p", GOAL).stdout == "Done.\n"
    assert [is_summary(request) for request in server.requests] == [False, False, True, False]
    assert '"thinking"' not in json.dumps(server.requests[-1]["messages"])
    assert server.results()[0].text.strip() == "last"


def test_a_conversation_too_long_to_summarise_at_once(pi, server):
    play(server, "early " * 40_000, "Done.")
    pi("-p", "first")
    server.context_limit = 6_000
    assert pi("-c", "-p", GOAL).stdout == "Done.\n"
    assert sum(map(is_summary, server.requests)) > 10


def test_a_reply_that_fills_the_window_goes_on_after_a_compaction(pi, server):
    play(server, "early " * 500, Reply("Half. ", stop="model_context_window_exceeded"), "Rest.")
    pi("-p", "first")
    assert pi("-c", "-p", GOAL).stdout == "Half. Rest.\n"


def test_a_prompt_that_cannot_fit_fails_clearly_and_does_not_spoil_the_session(pi, server):
    play(server, "Done.")
    server.context_limit = 6_000
    assert "do not fit" in pi("-p", input="word " * 10_000).stderr
    assert pi("-c", "-p", "short").stdout == "Done.\n"


def test_only_a_whole_summary_is_stored_and_it_counts_against_the_budget(server, project):
    cut = Reply("HALF", stop="max_tokens")
    server.script("long " * 500, "Two.", cut, cut, cut, cut, "WHOLE", "Three.")

    async def scenario():
        async with Agent.open(cwd=project) as agent:
            assert not await agent.compact()
            await agent.prompt("one"), await agent.prompt("two")
            before = agent.session.usage.cost
            with pytest.raises(AgentError, match="no whole summary"):
                await agent.compact()
            assert await agent.compact("the parser")
            assert agent.session.usage.cost > before
            await agent.prompt("three")

    asyncio.run(scenario())
    assert "the parser" in server.user_text(-2)
    assert "WHOLE" in server.user_text()
    assert "HALF" not in server.user_text()


def test_input_that_cannot_fit_is_refused_before_any_request(pi, server, project):
    play(server, "long " * 500, "Two.")
    pi("-p", "first")
    piped = pi("-c", "-p", "look", input="a line of a log\n" * 560_000)
    assert (piped.returncode, "8,960,006 bytes" in piped.stderr) == (1, True)
    put(project, {"AGENTS.md": "rule\n" * 10_000_000})
    assert "AGENTS.md has 50,000,000 bytes" in pi("-c", "-p", "look").stderr
    (project / "AGENTS.md").unlink()
    assert len(server.requests) == 1
    assert pi("-c", "-p", "short").stdout == "Two.\n" and "a line" not in server.user_text()


def test_a_compaction_that_gains_nothing_is_not_tried(pi, server):
    play(server, "long " * 500, "Two.", "Three.")
    pi("-p", "first"), pi("-c", "-p", "second")
    server.context_limit = 6_000
    assert "do not fit" in pi("-c", "-p", input="word " * 10_000).stderr
    assert pi("-c", "-p", "short").stdout == "Three.\n"
    assert not any(map(is_summary, server.requests))
