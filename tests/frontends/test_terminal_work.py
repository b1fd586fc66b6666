"""Sub-agents, jobs and interrupted commands stay in sight."""

import json
import re

from tests.support import HttpError, call
from tests.support.skills import put
from tests.support.terminal import DOWN, ENTER, ESC, ctrl
from tests.support.terminal import terminal as terminal

WAIT = "until [ -e go ]; do sleep .05; done"


def subagents_reply(body):
    """One sub-agent waits for a file and then reports, and the other fails."""
    if "Count the sheep" not in json.dumps(body["messages"][0]):
        return HttpError(400, "invalid_request_error", "No goats today.")
    return call("bash", command=f"echo woolly-$((6 * 7)); {WAIT}") if len(body["messages"]) == 1 else "Seven sheep."


def test_subagents_have_rows_and_transcripts_that_the_stored_session_leads_to(terminal, server, project, pi):
    server.script(call("subagent", tasks=["Count the sheep", "Feed the goats"]), *[subagents_reply] * 3, "All in.")
    screen = terminal(rows=24, columns=80)
    screen.enter("/goal", "Add that with", "/skills add goal")
    screen.enter("/skills add subagent", "Added skills/subagent.")
    screen.enter("Farm", "✗ Feed the goats")
    screen.until(lambda: re.search(r"○ Count the sheep +bash echo woolly.* \d+s · \$0\.\d+", screen.text))
    screen.enter("/agents", "Sub-agents")
    screen.until(lambda: re.search(r"○ Count the sheep +\d+s · \$0\.\d+", screen.text))
    (project / "go").touch()
    screen.until(lambda: "● Count the sheep" in screen.text.rpartition("Sub-agents")[2])
    screen.send(ESC)
    screen.expect("✗ subagent  2 agents, 1 failed", "● Count the sheep", "No goats today.", "All in.")
    assert "## Task" not in screen.text
    screen.idle()
    screen.enter("/agents", "Sub-agents")
    screen.enter("sheep", "woolly-42", "Seven sheep.", "● finished")

    terminal("-c", "--fork").expect("✗ subagent  2 agents, 1 failed", "✗ Feed the goats")
    [found] = json.loads(pi("sessions", "search", "woolly-42", "--json").stdout)
    assert found["subagent"] and found["prompt"] == "Count the sheep"
    tree = pi("sessions", "tree", found["origin"]).stdout
    assert f"↳ {found['id']} Count the sheep" in tree and "Feed the goats  (failed" in tree
    pi("sessions", "export", found["origin"], "-o", "all.html")
    page = (project / "all.html").read_text()
    assert f'href="#a-{found["id"]}"' in page and "woolly-42" in page.partition(f'id="a-{found["id"]}"')[2]


def test_interrupted_subagents_stay_under_their_call(terminal, server, pi):
    pi("skills", "add", "subagent")
    server.script(call("subagent", tasks=["One", "Two"]), *[call("bash", command="sleep 600")] * 2)
    screen = terminal("Go")
    screen.until(lambda: screen.text.count("bash sleep 600") == 2)
    screen.send(ESC)
    screen.expect("✗ subagent  2 agents", "■ One  interrupted", "■ Two  interrupted", "■ Interrupted.")


def test_jobs_are_listed_shown_and_stopped(terminal, server, project):
    server.script(call("bash", command=f"{WAIT}; echo served-$((6 * 7)); sleep 600", background=True), "Started.")
    screen = terminal("Go")
    screen.expect("job 1 is running", "Started.")
    screen.idle()
    screen.enter("/jobs", "running, ")
    (project / "go").touch()
    screen.expect("│ served-42")
    screen.enter("", "Show its output")
    screen.enter("", "q closes", "Job 1 is running")
    screen.send("q")
    screen.pause(0.3)
    screen.enter("/jobs", "Type to search")
    screen.enter("", "Stop it")
    screen.send(DOWN, ENTER)
    screen.expect("Job 1 was stopped")
    assert len(server.requests) == 2


def test_a_run_can_be_labelled_and_esc_keeps_the_output_so_far(terminal, server):
    server.script([call("bash", command="seq 101 150; sleep 600"), call("bash", command="echo later")], "Seen.")
    screen = terminal("Go")
    screen.expect("  150")
    screen.enter("/label midway", "Labelled this point")
    screen.send(ESC)
    screen.expect("sleep 600  interrupted", "✗ bash echo later", "It did not run.", "■ Interrupted.")
    assert "  150" in screen.lines and "The user" not in screen.text
    screen.enter("And?", "Seen.")
    assert server.results()[0].text.startswith("101\n") and "150\n[The user interrupted" in server.results()[0].text
    screen.enter("/tree", "[midway]")


def test_the_tree_words_an_interrupted_call_for_the_user(terminal, server):
    server.script(call("bash", command="touch begun; sleep 600"))
    screen = terminal("Go", columns=200)
    screen.expect("sleep 600")
    screen.send(ESC)
    screen.expect("■ Interrupted.")
    screen.idle()
    screen.enter("/tree", "(after bash)")
    screen.until(lambda: "│ Interrupted." in screen.text or "│ It did not run." in screen.text)
    assert "The user" not in screen.text


def test_words_for_the_model_stay_off_the_screen(terminal, server, paths):
    put(paths.home, {"prompts/review.md": "Be a stern critic of $ARGUMENTS"})
    slow = call("bash", command="sleep 600", timeout=0.2)
    server.script(call("write", path="a.txt", content="x"), slow, "Over.", "Reviewed.")
    screen = terminal("--permissions", "read-only", columns=250)
    screen.enter("Go", "refused in read-only mode", "/permissions.", "timed out after 0.2 s", "Over.")
    assert "background=true" not in screen.text and "--permissions" not in screen.text
    screen.idle()
    screen.enter("/review a.txt", "Reviewed.")
    assert "stern critic of a.txt" in server.user_text() and "stern" not in screen.text
    screen.idle()
    screen.enter("/hooks", "There is no command /hooks. /help lists them.")
    screen.enter("/cost", "Cache reads")  # which the unknown name is not in the way of
    terminal("-c", "--fork").expect("› /review a.txt", "Reviewed.")


def test_a_prompt_straight_after_an_interrupt_is_sent(terminal, server):
    server.script(call("bash", command="echo begun-$((6 * 7)); sleep 600"), "The other way, then.")
    screen = terminal("Go")
    screen.expect("begun-42")
    screen.send(ctrl("c") + "No, the other way" + ENTER)
    screen.expect("■ Interrupted.", "The other way, then.")
    assert server.user_text().endswith("No, the other way")
