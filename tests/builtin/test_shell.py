import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pi_agent.core.errors import AgentError
from pi_agent.core.text import MAX_BYTES
from pi_agent.sandbox import capture
from pi_agent.sandbox.backends import find_backend
from tests.support.skips import linux_only
from tests.support.toolbox import Lifeline, eventually, toolbox_fixture  # noqa: F401

KEY = "sk-test-0123456789abcdef"
MODE = "workspace" if find_backend() else "full"
ESCAPEE = f'{sys.executable} -c \'import os, time; os.setsid(); open("ready", "w"); time.sleep(600)\''
finds_escapees = linux_only("only Linux can find a process that left its group")


@pytest.fixture
def box(toolbox):
    return toolbox(permissions=MODE)


def spill_of(result):
    return Path(re.search(r" in (/.*)\]", result.text)[1])


@pytest.mark.parametrize(
    ("command", "text", "failed"),
    [
        ("echo out; echo err >&2; echo out", "out\nerr\nout", False),
        ("true", "[No output.]", False),
        ("echo no; exit 3", "no\n[The command exited with code 3.]", True),
        ("sleep 600 & echo ok", "ok", False),
        ("cat; read -r x || echo no input", "no input", False),
        ("(: </dev/tty) 2>/dev/null || echo no terminal", "no terminal", False),
        ("yes | head -1", "y", False),
        (r"printf '\033[31mred\033[0m \033]0;title\007caf\351\0\r\n1\r2'", "red caf\ufffd\n1\n2", False),
        (r"printf '\303'; sleep .1; printf '\251\033['; sleep .1; printf '1mx'", "éx", False),
    ],
)
def test_results(box, command, text, failed):
    result = box.bash(command)
    assert (result.text, result.failed) == (text, failed)


def test_a_signal_is_named(box):
    assert "ended by signal 9" in box.bash("kill -9 $$").text


def test_git_opens_no_editor(toolbox, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "sleep 600;")
    commit = "git init -q; git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    assert "empty commit message" in toolbox(permissions=MODE).bash(commit).text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [({"command": "a\0"}, "NUL"), ({"command": "x" * 200_000}, "128 kB"), ({"command": ":", "timeout": 0}, "timeout")],
)
def test_bad_arguments(box, arguments, complaint):
    result = box("bash", **arguments)
    assert result.failed and complaint in result.text


def test_a_missing_program_is_named(box):
    with pytest.raises(AgentError, match=r"no-such-program.*No such file"):
        box.run(box.launcher.run(["no-such-program"], timeout=5))


def test_a_timeout_ends_children_that_ignore_term(box, project):
    line = Lifeline(project)
    result = box.bash(f"{line.hold} trap '' TERM; sleep 600 & echo begun; wait", timeout=1)
    assert result.failed and result.text.startswith("begun\n[Timed out after 1 s")
    assert eventually(lambda: not line.held())


@finds_escapees
def test_a_cancel_ends_even_a_child_that_left_the_session(box, project):
    line = Lifeline(project)

    async def cancel():
        task = asyncio.create_task(box.call("bash", command=f"{line.hold} trap '' TERM; {ESCAPEE} & wait"))
        while not (project / "ready").exists():
            await asyncio.sleep(0.01)
        assert line.held()
        task.cancel()
        await asyncio.wait([task])

    box.run(cancel())
    assert eventually(lambda: not line.held())
    assert box.bash("echo next").text == "next"


AGENT = """
import asyncio, sys
from pi_agent.config.paths import Paths
from tests.support.toolbox import Toolbox
with asyncio.Runner() as runner:
    box = Toolbox(Paths.find(sys.argv[1]), runner, permissions=sys.argv[2])
    box.bash(sys.argv[3], background=True)
    box.bash(sys.argv[3])
"""


@finds_escapees
@pytest.mark.parametrize("mode", sorted({MODE, "full"}))
def test_nothing_outlives_an_agent_that_is_killed(project, mode):
    line = Lifeline(project)
    command = f"{line.hold} ({ESCAPEE} &); echo >> runs; sleep 600; touch late"
    with subprocess.Popen(
        [sys.executable, "-c", AGENT, project, mode, command], cwd=Path(__file__).parents[2]
    ) as agent:
        runs = project / "runs"
        started = eventually(lambda: (project / "ready").exists() and runs.read_text() == "\n\n") and line.held()
        agent.kill()
    assert started and eventually(lambda: not line.held())
    assert not (project / "late").exists()


@finds_escapees
def test_a_command_that_kills_its_parent_costs_one_result(box, project):
    line = Lifeline(project)
    assert box.bash("kill $PPID; echo spared").text == "spared"
    assert box.bash(f"{line.hold} kill -9 $PPID; sleep 600").failed
    assert eventually(lambda: not line.held())
    assert box.bash("echo next").text == "next"


def test_a_process_left_behind_can_keep_printing_and_be_killed_later(box, project):
    line = Lifeline(project)
    box.bash(f"{line.hold} (sleep .1; seq 200000 && touch printed; exec sleep 600) & echo $! > pid")
    assert not box.bash("until [ -e printed ]; do sleep .05; done; kill $(cat pid)", timeout=20).failed
    assert eventually(lambda: not line.held())


def test_long_output_gives_head_tail_and_the_rest_in_a_file(box):
    result = box.bash("seq 300000")
    assert result.text.startswith("1\n2\n") and result.text.endswith("\n300000") and result.text.count("\n") <= 2_001
    assert spill_of(result).read_text() == "".join(f"{number}\n" for number in range(1, 300_001))


@pytest.mark.parametrize("byte", ["x", r"\351"])
def test_one_long_line_is_capped(box, byte):
    assert (
        MAX_BYTES - 10 < len(box.bash(f"head -c 99999 /dev/zero | LC_ALL=C tr '\\0' '{byte}'").text.encode()) < 50_400
    )


def test_a_flood_takes_bounded_disk_and_is_sampled_for_display(box):
    result = box.bash("echo first; yes | head -c 60000000; echo last")
    assert result.text.startswith("first\n") and result.text.endswith("\nlast") and "60,000,011 bytes" in result.text
    saved = spill_of(result).read_bytes()
    assert len(saved) < 17_000_000 and b"[output is missing here]" in saved and saved.endswith(b"last\n")
    assert 0 < sum(map(len, box.progress)) < 6_000_000 and box.progress[-1].endswith("last\n")


def test_output_without_end_times_out(box):
    assert "Timed out" in box.bash("yes", timeout=0.3).text


def test_old_spill_files_make_room(box, monkeypatch):
    monkeypatch.setattr(capture, "SPILL_FOLDER_LIMIT", 150_000)
    files = [spill_of(box.bash("seq 20000")) for _ in range(4)]
    assert [file.exists() for file in files] == [False, False, True, True]


def test_no_key_is_in_the_environment_or_a_spill_file(box, project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert "ANTHROPIC_API_KEY" not in box.bash("env").text
    given = box.launcher.run(["env"], timeout=20, env={**os.environ, "OPENAI_API_KEY": KEY})
    assert "API_KEY" not in box.run(given)[1]
    (project / "leak").write_text(f"{KEY}\n" * 100_000)
    assert spill_of(box.bash("cat leak")).read_text() == "[key removed]\n" * 100_000


def test_a_job_can_be_read_and_stopped(box, project):
    line = Lifeline(project)
    command = f"{line.hold} echo one; until [ -e go ]; do sleep .02; done; echo two; touch said; sleep 600"
    first = box.bash(command, background=True).text
    assert first.endswith("[Job 1 is running.]")
    box.bash("touch go; until [ -e said ]; do sleep .02; done")
    assert (first + box("job", id=1).text).replace("[Job 1 is running.]", "") == "one\ntwo\n"
    assert box("job", id=1, stop=True).text == "[Job 1 was stopped.]"
    assert eventually(lambda: not line.held())
    assert "There is no job 1" in box("job", id=1).text


def test_a_job_reports_its_end(box):
    box.bash("until [ -e go ]; do sleep .02; done; echo bad; exit 2", background=True)
    box.bash("touch go")
    result = box("job", id=1, wait=20)
    assert result.failed and result.text == "bad\n[Job 1 exited with code 2.]"


def test_closing_ends_jobs_and_leaks_no_descriptor(box, project):
    line, before = Lifeline(project), len(os.listdir("/dev/fd"))
    box.bash(f"{line.hold} sleep 600 &")
    box.bash(f"{line.hold} sleep 600", background=True)
    assert line.held()
    box.run(box.pool.close())
    assert eventually(lambda: not line.held())
    assert len(os.listdir("/dev/fd")) <= before + 3  # the event loop's own
