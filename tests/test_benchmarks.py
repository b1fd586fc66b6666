"""The benchmarks must not flatter: work that was skipped gives no figure, and a helper's memory counts."""

import subprocess
import sys
import time
from pathlib import Path

from tests.support import call
from tests.support.skips import linux_only

pytestmark = linux_only("The benchmarks read /proc.")


def test_an_agent_that_does_nothing_gets_no_figure():
    command = [sys.executable, "-m", "benchmarks", "--only", "one-reply", "--pi-agent", "true", "--pi=", "--tau="]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 1
    assert "failed" in done.stdout and "0 requests, not 1" in done.stderr


def test_a_task_passes_only_if_it_is_done_and_the_model_stops(server, scratch):
    """The model is scripted. It does the task, then only claims to have, then does it and never stops."""
    server.authenticate = lambda headers: None  # as a local server wants no key
    edit = call("edit", path="greet.py", edits=[{"old_text": "Hello", "new_text": "Welcome"}])
    server.script(edit, "Done.", "Done.", edit)
    server.default = lambda _: call("read", path="greet.py")
    options = ["--tasks", "one-word", "--apis", "messages", "--max-replies", "2", "--pi=", "--folder", scratch / "run"]
    command = [sys.executable, "-m", "benchmarks.real_model", server.url, *options]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert "| one-word | 1 of 3, and 1 done but not ended |" in done.stdout, done.stderr
    assert not (scratch / "run").exists()


def test_the_memory_of_a_helper_process_counts():
    from benchmarks.memory import Watch

    helper = f"{sys.executable} -c 'held = b\"x\" * 100_000_000; input()'; true"
    with subprocess.Popen(helper, shell=True, stdin=subprocess.PIPE, process_group=0) as shell:
        watch = Watch(shell.pid, interval=0.01, timeout=60)
        while watch.peak_mb < 100 and shell.poll() is None:
            time.sleep(0.01)
        watch.done.set()
        shell.communicate(b"\n")
    assert watch.peak_mb >= 100
