"""A shell for the manual's commands, from which nothing but the loopback can be reached."""

import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from tests.conftest import NOWHERE
from tests.engine.attempts.helpers import git
from tests.support.command import EXECUTABLE
from tests.support.mcp_setup import STDIO
from tests.support.skills import put

STAND_INS = {
    "npx": f"exec {shlex.join([STDIO['command'], *STDIO['args']])}",  # whatever the package, it is our MCP server
    "systemctl": 'echo "$@" >> "$HOME/service-manager.log"',
    "launchctl": 'echo "$@" >> "$HOME/service-manager.log"',
}
OFFLINE = {"HTTP_PROXY": NOWHERE, "HTTPS_PROXY": NOWHERE, "NO_PROXY": "127.0.0.1", "UV_OFFLINE": "1"}


class Shell:
    """Runs an example, or any other command, as if it were pasted into bash. It must succeed.

    `placeholders` maps the words that a reader would replace to what the test has set up in their place.
    """

    def __init__(self, cwd, env, descriptors):
        self.cwd = cwd
        self.env = env
        self.placeholders = {}
        self._descriptors = descriptors

    def __call__(self, example, *, typed=None):
        """Return its stdout. With `typed`, stdin is a terminal at which the user types that."""
        command = self.fill_in(example)
        if typed is None:
            return self._run(command, subprocess.DEVNULL)
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, typed.encode())
            return self._run(command, terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)

    def python(self, example):
        return self(shlex.join([sys.executable, "-c", example.text]))

    def fill_in(self, example):
        text = getattr(example, "text", example)
        for placeholder, value in self.placeholders.items():
            text = re.sub(rf"(?<!\w){re.escape(placeholder)}(?!\w)", str(value), text)
        return text

    def _run(self, command, stdin):
        bash = ["bash", "-e", "-o", "pipefail", "-c", command]
        options = {"cwd": self.cwd, "env": self.env, "pass_fds": self._descriptors, "timeout": 120}
        done = subprocess.run(bash, stdin=stdin, capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture
def shell(pi, scratch, project, env):
    """Its `pi-agent` starts as that of the fixture `pi` does, so it is usually a fork of the warm process."""
    pi.is_next_fresh = False  # this would hold for all of the test's commands
    start, options = pi.quickest_start()
    programs = {**STAND_INS, "pi-agent": f'exec {shlex.join(map(str, start))} "$@"'}
    for name, script in programs.items():
        put(scratch, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
        (scratch / "bin" / name).chmod(0o755)
    env.update(OFFLINE, PATH=f"{scratch}/bin:{EXECUTABLE.parent}:{env['PATH']}")
    return Shell(project, env, options.get("pass_fds", ()))


def commit_all(folder, tag):
    for arguments in (["init", "-qb", "main"], ["add", "--all"], ["commit", "-qm", tag], ["tag", tag]):
        git(folder, *arguments)
