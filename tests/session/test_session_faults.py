"""Kills, full disks, second writers and damaged files, through the real command."""

import json
import random
import resource
import time

import pytest

from pi_agent.session.locate import latest_session
from pi_agent.session.session import Session
from tests.support import Reply, Stall, call


@pytest.fixture
def file(pi, server, paths):
    server.default = "Noted."
    assert pi("-p", "first\u2028prompt\x85here").returncode == 0
    return latest_session(paths)


def test_a_torn_last_line_loses_nothing_else(pi, server, file):
    torn = file.read_bytes() + b'{"type":"user","id":"torn","content":[{"type":"text","text":"caf\xc3'
    file.write_bytes(torn)
    assert pi("-c", "-p", "second").returncode == pi("-c", "-p", "third").returncode == 0
    assert all(text in server.user_text() for text in ("first\u2028prompt\x85here", "second", "third"))
    assert file.read_bytes().startswith(torn + b"\n")


def test_a_second_process_is_told_and_can_fork_and_the_lock_dies_with_its_holder(pi, server, file):
    server.script(Stall())
    holder = pi.start("-c", "-p", "wait")
    server.wait_for_requests(2)
    for command in (["-c", "-p", "hello"], ["sessions", "delete", file.stem]):
        refused = pi(*command)
        assert refused.returncode == 1 and "open in another process" in refused.stderr
    assert pi("-c", "--fork", "-p", "in a copy").returncode == 0
    holder.kill()
    holder.wait()
    assert pi("--session", file.stem, "-p", "again").returncode == 0
    assert "wait" in server.user_text() and "in a copy" not in server.user_text()


@pytest.mark.parametrize("seed", range(6))
def test_after_a_kill_at_any_moment_every_completed_step_is_there(pi, server, paths, project, seed):
    chance = random.Random(seed)
    for number in range(200):
        (project / f"old-{number}").write_text(str(number))
    steps = [call("write", path=f"new-{number}", content="x" * 20_000) for number in range(40)]
    server.script(*(Reply(step, chunk=2_000) for step in steps), Stall())
    victim = pi.start("-p", "work")
    server.wait_for_requests(1 if seed < 2 else chance.randint(2, 30))  # the first two fall into the checkpoint
    time.sleep(chance.uniform(0, 0.03))
    victim.kill()
    victim.wait()
    time.sleep(0.1)  # for a request that was on its way
    completed = server.requests[-1]["messages"]
    server.steps.clear()
    server.script(call("write", path="after", content="1"), "Carried on.")

    assert pi("-c", "-p", "carry on").stdout.strip() == "Carried on."
    replies = [
        [m for m in messages if m["role"] == "assistant"] for messages in (completed, server.requests[-1]["messages"])
    ]
    assert replies[1][: len(replies[0])] == replies[0]
    session = Session.read(latest_session(paths))
    results = [entry for entry in session.entries.values() if getattr(entry, "name", "") == "write"]
    assert len(results) > len(replies[0]) and not any(result.is_error for result in results)
    assert pi("sessions", "branch", session.id, [*session.checkpoints][-2], "--restore-files", "-y").returncode == 0
    assert not (project / "after").exists() and (project / "old-7").read_text() == "7"


def disk_of(size):
    """Past this size, a write is cut short and then fails, as on a full disk."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_a_full_disk_stops_the_run_at_once_and_the_session_survives(pi, server, project, file):
    server.script(["word " * 2_000, call("write", path="unrecorded", content="1")])
    full = pi("-c", "-p", "second", **disk_of(file.stat().st_size + 2_000))
    assert full.returncode == 1 and f"cannot be saved to {file}" in full.stderr
    assert len(server.requests) == 2 and not (project / "unrecorded").exists()
    assert pi("-c", "-p", "third").returncode == 0 and "second" in server.user_text()


def test_a_full_disk_leaves_no_half_made_session(pi, server, paths, file):
    full = pi("-p", "another", **disk_of(50))
    assert full.returncode == 1 and "cannot be saved" in full.stderr
    assert list(file.parent.iterdir()) == [file] and len(server.requests) == 1


def test_sessions_and_checkpoints_are_private_whatever_the_umask(pi, server, paths, project):
    server.default = "Noted."
    (project / "a").write_text("1")
    for command in (["-p", "hello"], ["sessions", "list"]):
        assert pi(*command, umask=0).returncode == 0
    made = [
        path for name in ("sessions", "checkpoints") for path in (paths.home / name, *(paths.home / name).rglob("*"))
    ]
    assert len(made) > 10 and [path for path in made if path.stat().st_mode & 0o077] == []


FLAWS = {
    "newer version": (lambda data: data.replace(b'"version":1', b'"version":2', 1), "format 2, from a newer"),
    "newer type": (lambda data: data + b'{"type":"hologram","id":"1"}\n', "'hologram' is from a newer"),
    "newer block": (lambda data: data.replace(b'"type":"text"', b'"type":"video"'), "'video' is from a newer"),
    "wrong shape": (lambda data: data + b'{"type":"name","name":7}\n', "is damaged at line"),
    "lost parent": (lambda data: data.replace(b'{"type":"user"', b"\0\0\0"), "is damaged at line"),
    "foreign": (lambda data: b"\x89PNG\r\n", "is not a pi-agent session"),
    "empty": (lambda data: b"", "is not a pi-agent session"),
    "Pi's": (lambda data: b'{"type":"session","version":3}\n', "sessions import"),
}


def test_a_file_that_cannot_be_read_is_named_and_left_alone(pi, file):
    whole = file.read_bytes()
    for flaw, (spoil, cause) in FLAWS.items():
        file.write_bytes(spoil(whole))
        refused = pi("-c", "-p", "hello")
        assert refused.returncode == 1 and str(file) in refused.stderr and cause in refused.stderr, flaw
        assert file.read_bytes() == spoil(whole)
    listed = pi("sessions", "list", "--json")
    assert (listed.returncode, json.loads(listed.stdout)) == (0, []) and str(file) in listed.stderr
    assert pi("sessions", "delete", file.stem).returncode == 1 and file.exists()


def test_a_fork_salvages_a_damaged_session(pi, server, file):
    pi("-c", "-p", "second")
    file.write_bytes(file.read_bytes().replace(b'{"type":"assistant"', b"garbage", 1))
    copy = pi("sessions", "fork", file.stem).stdout.strip()
    assert pi("--session", copy, "-p", "third").returncode == 0
    assert "first" in server.user_text() and "second" in server.user_text()


def test_a_renamed_project_keeps_its_sessions(pi, server, project, file):
    pi.cwd = project.rename(project.with_name("renamed"))
    assert [item["id"] for item in json.loads(pi("sessions", "search", "FIRST", "--json").stdout)] == [file.stem]
    assert pi("--session", file.stem[:5], "-p", "again").returncode == 0 and "first" in server.user_text()
