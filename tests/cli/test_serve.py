"""`serve`, `schedule` and the terminal, through the real command. The model is scripted."""

import json
import signal
import sqlite3

from pi_agent.frontends.serve.database import database_file
from tests.support import Stall, call
from tests.support.skills import put
from tests.support.terminal import terminal  # noqa: F401


def add(pi, *arguments):
    added = pi("schedule", "add", *arguments)
    assert added.returncode == 0 and "Another agent" not in added.stderr, added.stderr
    return added.stdout.split()[2].rstrip(".")


def read_until(process, text):
    for line in process.stderr:
        if text in line:
            return
    raise AssertionError(f"It ended without saying {text!r}.")


def start_serving(pi):
    process = pi.start("serve")
    read_until(process, "Ready")
    return process


def test_a_job_from_adding_to_removing_with_no_server(pi, server):
    added = pi("schedule", "add", "--cron", "0 8 * * *", "Sum", "up", env={"TZ": "Asia/Tokyo"})
    assert added.stdout.count("08:00 JST") == 3 and "only while `pi-agent serve`" in added.stderr
    [job] = json.loads(pi("schedule", "list", "--json").stdout)
    assert (job["prompt"], job["zone"], job["next"][0][10:]) == ("Sum up", "Asia/Tokyo", "T08:00:00+09:00")
    server.script("Mine.", "All \x1b[2Jis well.", "Mine again.", "More.")
    pi("-p", "My own work")
    assert "schedule" not in server.tool_names()
    assert "paused" in pi("schedule", "pause", job["id"]).stdout
    assert pi("schedule", "run", job["id"]).stdout == "All is well.\n"
    assert "08:00 JST" in pi("schedule", "resume", job["id"]).stdout
    [run] = json.loads(pi("schedule", "log", job["id"], "--json").stdout)
    assert run["outcome"] == "finished" and run["cost"] > 0
    pi("-c", "-p", "Go on")
    assert "My own work" in str(server.requests[-1]["messages"])
    pi("--session", run["session"], "-p", "Say more")
    assert "Sum up" in str(server.requests[-1]["messages"])
    pi("schedule", "remove", job["id"])
    assert "no job" in pi("schedule", "run", job["id"]).stderr


def test_bad_input_is_refused_and_a_newer_database_is_left_alone(pi, paths):
    for arguments, complaint in [
        (["--every", "1h"], "a prompt or a tool"),
        (["--every", "1h", "--tool", "bash", "[1]"], "JSON object"),
        (["--every", "1h", "--tool", "bash"], "does not give it: command"),
        (["--every", "1h", "--if", "absent", "Go"], "No tool named 'absent'"),
    ]:
        refused = pi("schedule", "add", *arguments)
        assert refused.returncode == 1 and complaint in refused.stderr
    put(paths.home, {"config.toml": '[serve]\nheartbeat = "often"'})
    assert "heartbeat under [serve]: 'often' is not an interval" in pi("serve").stderr
    database = sqlite3.connect(database_file(paths))
    database.execute("PRAGMA user_version = 99")
    database.close()
    assert "from a newer pi-agent" in pi("serve").stderr
    database_file(paths).write_text("damaged " * 100)
    assert "cannot be used" in pi("schedule", "list").stderr


def test_a_server_runs_what_is_added_refuses_a_second_and_stops_on_term(pi, server):
    serving = start_serving(pi)
    assert "already running" in pi("serve").stderr
    server.script("On time.", "Asked for.", Stall())
    add(pi, "--every", "1d", "--tool", "bash", '{"command": "true"}')
    job = add(pi, "--at", "in 1s", "Report")
    read_until(serving, f"Job {job} has ended: finished")
    assert pi("schedule", "run", job).stdout == "Asked for.\n"
    waiting = pi.start("schedule", "run", job)
    server.wait_for_requests(3)
    serving.send_signal(signal.SIGTERM)
    assert serving.wait(30) == 0 and "Stopped." in serving.stderr.read()
    assert waiting.wait(30) == 1 and "in the middle of this run" in waiting.stderr.read()


def test_after_a_kill_no_run_is_repeated_and_the_terminal_tells_once(pi, server, terminal):  # noqa: F811
    server.script(Stall())
    job = add(pi, "--at", "in 1s", "Pay the bill")
    killed = start_serving(pi)
    server.wait_for_requests(1)
    killed.kill()
    killed.wait()
    start_serving(pi)
    [run] = json.loads(pi("schedule", "log", "--json").stdout)
    assert (run["job"], run["outcome"], len(server.requests)) == (job, "interrupted", 1)
    screen = terminal()
    screen.expect("While you were away", "Pay the bill", f"/resume {run['session']}")
    server.script(call("schedule", action="add", cron="0 8 * * *", prompt="Wake me"), "Added.")
    screen.idle()
    screen.enter("Wake me at eight")
    screen.answer("Add this job?", "1")
    screen.expect("Added.")
    assert [job["state"] for job in json.loads(pi("schedule", "list", "--json").stdout)] == ["active"]
    again = terminal()
    again.idle()
    assert "While you were away" not in again.text


def test_the_host_approves_what_the_model_proposed(pi, server):
    server.script(call("schedule", action="add", every="1h", prompt="Mine now"), "Proposed.")
    pi("schedule", "run", add(pi, "--every", "1h", "Plan"))
    proposed = json.loads(pi("schedule", "list", "--json").stdout)[1]["id"]
    assert "awaits your approval" in pi("schedule", "run", proposed).stderr
    assert "nobody can be asked" in pi("schedule", "approve", proposed).stderr
    approved = pi("schedule", "approve", proposed, "--yes").stdout
    assert "Mine now" in approved and "is active" in approved


def test_a_terminal_that_uses_none_of_this_imports_and_offers_none(terminal, server, paths):  # noqa: F811
    server.script("Hello.")
    screen = terminal("Hello", env={"PYTHONPROFILEIMPORTTIME": "1"})
    screen.expect("Hello.")
    assert "pi_agent.engine.run" in screen.raw
    assert not [name for name in ("sqlite3", "cronsim", "frontends.serve", "builtin.schedules") if name in screen.raw]
    assert "schedule" not in json.dumps(server.requests[0]).lower() and not paths.serve.parent.exists()
