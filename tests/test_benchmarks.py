"""The benchmarks must not flatter: work that was skipped gives no figure, and a helper's memory counts."""

import subprocess
import sys
import time
from pathlib import Path

from tests.support.skips import linux_only

pytestmark = linux_only("The benchmarks read /proc.")


def test_an_agent_that_does_nothing_gets_no_figure():
    command = [sys.executable, "-m", "benchmarks", "--only", "one-reply", "--pi-agent", "true", "--pi=", "--tau="]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 1
    assert "failed" in done.stdout and "0 requests, not 1" in done.stderr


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
