"""Runs the installed `pi-agent` command as a user would."""

import os
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

EXECUTABLE = Path(sysconfig.get_path("scripts")) / "pi-agent"
_SUPPORT = Path(__file__).parent
_USERS_LANG = os.environ.get("LANG")
_READ_AT_START = ("PYTHON", "LC_", "TZ", "ANTHROPIC_LOG", "OPENAI_LOG")  # how such variables' names begin


class Warm(NamedTuple):
    """A process of `warm_command.py`: the descriptor through which a relay reaches it, and what it stands for."""

    channel: int
    executable: Path


@contextmanager
def warm_command(python=sys.executable, script=EXECUTABLE, executable=EXECUTABLE):
    """Yields a `Warm` whose forks run this script. Only its imports could look at its home, which is empty."""
    ours, theirs = socket.socketpair()
    with TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.environ["PATH"], "LANG": _USERS_LANG or ""}
        command = [python, "-P", _SUPPORT / "warm_command.py", script]
        with theirs:
            process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=env)
        with process, ours:
            yield Warm(ours.fileno(), executable)


class Command:
    """`env` adds to the clean environment, and a value of None takes a variable out of it.

    With `warm`, from `warm_command`, a plain call runs as a fork of that process, unless `is_next_fresh` is set.
    `start` always runs a new process.
    """

    executable = EXECUTABLE

    def __init__(self, cwd, env, warm=None):
        self.cwd = cwd
        self.env = env
        self.is_next_fresh = False
        self._warm = warm
        self._started = []

    def __call__(self, *arguments, input=None, timeout=120, cwd=None, env=None, **options):
        """Run it to its end. `options` go to Popen."""
        program = [self.executable]
        if not options:
            program, options = self.quickest_start(env)
        if input is not None:
            options.setdefault("stdin", subprocess.PIPE)
        process = self._start(program, arguments, cwd, env, options)
        stdout, stderr = process.communicate(input, timeout)
        # A skill's traceback may be quoted, with a margin. The command's own would start a line.
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start(self, *arguments, cwd=None, env=None, **options):
        """A Popen, which is killed at the end of the test if it is still running."""
        return self._start([self.executable], arguments, cwd, env, options)

    def quickest_start(self, env=None):
        """The start of a command line, and options for Popen, for a caller that needs neither its pid nor signals."""
        if self.is_next_fresh or not self._can_fork(env):
            self.is_next_fresh = False
            return [self.executable], {}
        channel = self._warm.channel
        return [sys.executable, "-I", "-S", _SUPPORT / "relay.py", str(channel)], {"pass_fds": [channel]}

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _can_fork(self, env):
        """A fork cannot follow a variable that Python or an import has read already."""
        if not self._warm or self.executable != self._warm.executable:
            return False
        variables = self._variables(env)
        if variables.get("LANG") != _USERS_LANG:
            return False
        return not any(name.startswith(_READ_AT_START) for name in variables)

    def _variables(self, env):
        return {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}

    def _start(self, program, arguments, cwd, env, options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**streams, "encoding": "utf-8", **options}
        command = [*program, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=cwd or self.cwd, env=self._variables(env), **options)
        self._started.append(process)
        return process
