"""`--no-skips`, which keeps a missing program from passing for a green run."""

import subprocess
import sys

TESTS = """
import pytest
from tests.support.skips import skip_on_this_kernel

@pytest.mark.skipif(True, reason="It needs tmux.")
def test_skipped_by_mark(): pass

def test_skipped_inside(): pytest.skip("It needs Node.")

def test_for_another_system(): skip_on_this_kernel("It needs another kernel.")

@pytest.mark.xfail
def test_known_to_fail(): assert False
"""


def test_only_a_test_for_another_system_may_be_skipped(project, pytestconfig):
    (project / "test_it.py").write_text(TESTS)
    env = {"PYTHONPATH": pytestconfig.rootpath, "PI_AGENT_TEST_DIR": project, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-q", "--no-skips"]
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 1 xfailed, 1 error" in done.stdout
    assert "It needs tmux." in done.stdout and "It needs Node." in done.stdout
