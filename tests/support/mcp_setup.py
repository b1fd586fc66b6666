"""Configures and starts MCP servers for tests."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from pi_agent.sandbox.backends import find_backend

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": ["-P", SCRIPT], "startup_timeout_sec": 120}
SILENT = {"command": "sleep", "args": [600]}
NODE_PACKAGES = Path(__file__).parents[2] / ".venv" / "npm"
needs_sandbox = pytest.mark.skipif(not find_backend(), reason="This system has no sandbox.")
# A "browser" that follows the redirects, as a user who agrees at once would.
BROWSER = f"{sys.executable} -I {Path(__file__).with_name('agreeing_browser.py')} %s"


def configure(file, **servers):
    file.write_text(json.dumps({"mcpServers": servers}))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def listening(command, project, **variables):
    """Runs an HTTP server on a socket that is already bound. Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {**os.environ, "LISTEN_FD": str(listener.fileno()), **variables}
        with subprocess.Popen(command, cwd=project, env=env, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                process.kill()
