import sys

import pytest

from pi_agent.sandbox.backends import find_backend
from tests.support.mcp_setup import SCRIPT, STDIO, listening


@pytest.fixture(autouse=True)
def runnable_without_a_sandbox(clean_environment, monkeypatch):
    if not find_backend():
        clean_environment["PI_AGENT_PERMISSIONS"] = "full"
        monkeypatch.setenv("PI_AGENT_PERMISSIONS", "full")


@pytest.fixture(params=["stdio", "http"])
def entry(request, project):
    if request.param == "stdio":
        yield STDIO
        return
    with listening([sys.executable, "-P", SCRIPT], project) as url:
        yield {"type": "http", "url": url, "headers": {"X-Token": "${TOKEN:-open}"}, "startup_timeout_sec": 120}
