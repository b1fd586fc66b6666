"""Runs the installed `pi-agent` command as a user would."""

import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

EXECUTABLE = Path(sysconfig.get_path("scripts")) / "pi-agent"
_SUPPORT = Path(__file__).parent
_READ_AT_START = ("PYTHON", "LC_", "TZ", "ANTHROPIC_LOG", "OPENAI_LOG")  # how such variables' names begin


@contextmanager
def warm_command(env):
    """Starts `warm_command.py`, and yields the descriptor through which a relay reaches it."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", _SUPPORT / "warm_command.py", EXECUTABLE]
    with theirs:
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=env)
    with process, ours:
        yield ours.fileno()


class Command:
    """`env` adds to the clean environment, and a value of None takes a variable out of it.

    With `warm`, from `warm_command`, a plain call runs as a fork of that process. `start` always runs a new one.
    """

    executable = EXECUTABLE

    def __init__(self, cwd, env, warm=None):
        self.cwd = cwd
        self.env = env
        self._warm = warm
        self._started = []

    def __call__(self, *arguments, input=None, timeout=120, cwd=None, env=None, **options):
        """Run it to its end. `options` go to Popen."""
        program = [self.executable]
        if not options and self._can_fork(env):
            program = [sys.executable, "-I", "-S", _SUPPORT / "relay.py", str(self._warm)]
            options["pass_fds"] = [self._warm]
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

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _can_fork(self, env):
        """A fork cannot follow a variable that Python or an import has read already."""
        if not self._warm or self.executable != EXECUTABLE or "LANG" in (env or {}):
            return False
        return not any(name.startswith(_READ_AT_START) for name in self._variables(env))

    def _variables(self, env):
        return {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}

    def _start(self, program, arguments, cwd, env, options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**streams, "encoding": "utf-8", **options}
        command = [*program, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=cwd or self.cwd, env=self._variables(env), **options)
        self._started.append(process)
        return process
