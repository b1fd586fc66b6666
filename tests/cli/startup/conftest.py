import json
import subprocess
import sys

import pytest


@pytest.fixture
def python(env, project):
    """Runs code in an interpreter of its own, and returns the JSON that it prints."""

    def python(code, *arguments, **variables):
        command = [sys.executable, "-c", code, *arguments]
        done = subprocess.run(command, cwd=project, env=env | variables, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return python
