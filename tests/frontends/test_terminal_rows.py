"""How results, diffs and messages are drawn, without a terminal around them."""

import io

import pytest

from pi_agent.core import events
from pi_agent.core.loop import CUT_OFF
from pi_agent.core.messages import Assistant, Text, ToolCall, ToolResult, Usage, User
from pi_agent.core.text import unified_diff
from pi_agent.frontends.terminal.activity import Activity
from pi_agent.frontends.terminal.folds import fold
from pi_agent.frontends.terminal.transcript import Transcript, new_console
from pi_agent.frontends.terminal.wording import for_the_user, report_of, with_slash_commands
from pi_agent.session.branching import way_back_to
from pi_agent.session.session import Session
from tests.support.toolbox import toolbox_fixture as toolbox_fixture

TRACEBACK = ["Traceback (most recent call last):", *(f'  File "a.py", line {n}' for n in range(9)), "KeyError: 'it'"]


@pytest.fixture
def transcript():
    console = new_console(io.StringIO())
    console.width = 60
    return Transcript(console)


def written(transcript):
    return transcript.console.file.getvalue().strip("\n").split("\n")


def drawn(transcript, name, text="", *, diff="", failed=False):
    transcript.show(events.ToolStarted(ToolCall("1", name, {"path": "x"})))
    transcript.show(events.ToolFinished(ToolResult("1", name, [Text(text)], failed, diff)))
    return written(transcript)


@pytest.mark.parametrize("from_end", [False, True])
def test_a_fold_accounts_for_every_line_keeps_the_error_and_never_hides_just_one(from_end):
    for count in range(1, 12):
        for place in range(count):
            lines = ["ValueError: no" if index == place else str(index) for index in range(count)]
            parts = fold(lines, 4, from_end=from_end, failed=True)
            assert sum(part.hidden or 1 for part in parts) == count
            assert all(part.hidden != 1 for part in parts)
            assert [part.text for part in parts if part.matters] == ["ValueError: no"]


@pytest.mark.parametrize(
    ("name", "lines", "failed"),
    [
        ("probe", TRACEBACK, True),
        ("bash", [*TRACEBACK, *"abcdefgh", "[The command exited with code 1.]"], True),
        ("bash", [*TRACEBACK, *"abcdefgh"], False),
    ],
)
def test_the_last_line_of_a_traceback_is_shown(transcript, name, lines, failed):
    rows = drawn(transcript, name, "\n".join(lines), failed=failed)
    assert "  KeyError: 'it'" in rows and len(rows) <= 8


def test_a_diff_has_numbers_and_wraps_and_so_does_one_that_awaits_approval(transcript):
    long = "".join(f"word{number}," for number in range(20))
    diff = unified_diff("a\nb\n", f"a\n{long}\n", "x.txt")
    rows = drawn(transcript, "edit", diff=diff)
    assert rows[:3] == ["● edit x  +1 -1", "  1   a", "  2 - b"]
    assert "".join(row[6:] for row in rows[3:]) == long and max(map(len, rows)) == 60
    transcript.detail(events.Question("Write?", detail=diff, syntax="diff", kind="permission"))
    assert [row[2:] for row in written(transcript)[len(rows) + 1 :]] == [row[2:] for row in rows[1:]]


def test_a_subagents_own_subagent_stands_below_it_and_counts_in_its_cost(transcript):
    def hear(session, parent_call, *heard):
        for event in heard:
            event.session = session
            event.parent_call = parent_call
            transcript.show(event)

    def begin(task):
        reply = events.Reply(Assistant([], usage=Usage(cost=0.25)))
        return events.Started("m"), events.UserMessage(User([Text(task)])), reply

    hear("top", None, events.ToolStarted(ToolCall("1", "subagent", {})))
    hear("outer", "1", *begin("Outer"), events.ToolStarted(ToolCall("2", "subagent", {"tasks": "Inner"})))
    hear("inner", "2", *begin("Inner"), events.ToolStarted(ToolCall("3", "read", {"path": "a.py"})))
    outer, inner = (row.plain for row in transcript.unfinished()[-2:])
    assert outer.startswith("  ○ Outer") and outer.endswith("$0.50")
    assert inner.startswith("  ○   Inner") and "read a.py" in inner and inner.endswith("$0.25")
    hear("inner", "2", events.Done("limit", reason="Too many replies."))
    hear("outer", "1", events.Done("finished"))
    hear("top", None, events.ToolFinished(ToolResult("1", "subagent", [Text("## Task 1\nFine.")])))
    assert written(transcript)[0] == "✗ subagent  2 agents, 1 failed · /agents"
    assert written(transcript)[-1] == "    Too many replies." and not transcript.unfinished()


def test_the_engines_real_messages_lose_their_words_for_the_model(toolbox, project):
    refusing = toolbox(answers=[None], permissions="ask")
    texts = [refusing.bash("true").text, toolbox(permissions="read-only")("write", path="a", content="").text, CUT_OFF]
    texts.append(toolbox().bash("sleep 5", timeout=0.01).text)
    for text in texts:
        shown = for_the_user(text)
        assert shown != text
        assert not any(words in shown for words in ("he user", "Do not", "again", "=true", "--permissions"))
    assert for_the_user(texts[0]).startswith("You refused")


def test_advice_names_the_slash_command_but_a_diff_is_left_alone(project):
    advice = way_back_to(Session.create(None, project), "abc")
    assert with_slash_commands(advice) == "To undo that: /tree abc."
    assert report_of("/take x", advice) == "To undo that: /tree abc."
    assert report_of("/skills diff x", advice) == advice


def test_a_commands_own_output_is_never_reworded(transcript):
    line = "The user can change that with --permissions."
    rows = drawn(transcript, "bash", f"{line}\n[The command exited with code 1.]", failed=True)
    assert rows == ["✗ bash x  exit code 1", f"  {line}"]


def test_the_lines_of_a_command_do_not_read_as_one(transcript):
    call = ToolCall("1", "bash", {"command": "\ngit status\n\nrm a\n"})
    assert transcript.call_rows.running(call)[0].plain == "○ bash git status ↵ rm a"


def test_the_spinner_counts_down_to_a_retry(monkeypatch):
    def line_at(seconds):
        monkeypatch.setattr("time.monotonic", lambda: seconds)
        return activity.line(80, interrupt_key="").plain[2:]

    monkeypatch.setattr("time.monotonic", lambda: 100)
    activity = Activity()
    assert line_at(130) == "Working 30s"
    activity.follow(events.Retry("Overloaded.", 1, 8))
    assert [line_at(130), line_at(136.5), line_at(139)] == ["Retrying in 8s", "Retrying in 2s", "Retrying 39s"]
