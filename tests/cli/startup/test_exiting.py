"""The quick exit loses nothing that an ordinary one would keep."""

import subprocess
import sys

import pytest

from tests.support.skills import put

START = """
import atexit, threading
from pi_agent.core.exiting import QuickExit

class Noisy:
    def __del__(self):
        print("taken apart")

noisy = Noisy()
"""


def run(env, code):
    return subprocess.run([sys.executable, "-c", START + code], env=env, capture_output=True, text=True, timeout=60)


def test_threads_handlers_and_output_come_first(env):
    code = """
QuickExit().code = 3
atexit.register(print, "handler")
threading.Timer(0.05, print, ["thread"]).start()
"""
    done = run(env, code)
    assert (done.returncode, done.stdout) == (3, "thread\nhandler\n")


@pytest.mark.parametrize("code", ["QuickExit()", "atexit.register(int); QuickExit().code = 0"])
def test_with_no_code_or_an_earlier_handler_python_exits_in_its_own_way(env, code):
    assert run(env, code).stdout == "taken apart\n"


def test_a_file_that_an_installed_plugin_left_open_is_written(pi, server, scratch, project):
    plugin = "log = open('plugin.log', 'w')\nlog.write('never flushed')"
    put(scratch / "site", {"acme.py": plugin, "acme-1.dist-info/entry_points.txt": "[pi_agent]\nacme = acme"})
    server.script("Hello.")
    assert pi("-p", "Hello", env={"PYTHONPATH": scratch / "site"}).returncode == 0
    assert (project / "plugin.log").read_text() == "never flushed"
