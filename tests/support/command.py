"""Runs the installed `pi-agent` command as a user would."""

import subprocess
import sysconfig
from pathlib import Path

EXECUTABLE = Path(sysconfig.get_path("scripts")) / "pi-agent"


class Command:
    """`env` adds to the clean environment, and a value of None takes a variable out of it."""

    executable = EXECUTABLE

    def __init__(self, cwd, env):
        self.cwd, self.env = cwd, env
        self._started = []

    def __call__(self, *arguments, input=None, timeout=120, **options):
        stdin = options.pop("stdin", subprocess.DEVNULL if input is None else subprocess.PIPE)
        process = self.start(*arguments, stdin=stdin, **options)
        stdout, stderr = process.communicate(input, timeout)
        # A skill's traceback may be quoted, with a margin. The command's own would start a line.
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start(self, *arguments, cwd=None, env=None, **options):
        """A Popen, which is killed at the end of the test if it is still running."""
        variables = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**streams, "encoding": "utf-8", **options}
        process = subprocess.Popen(
            [self.executable, *map(str, arguments)], cwd=cwd or self.cwd, env=variables, **options
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            with process:
                process.kill()
