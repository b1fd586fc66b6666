"""Every test gets a scratch home and a clean environment, so none can reach a real key, endpoint or session."""

import os
import tempfile
from pathlib import Path

import pytest

from pi_agent.config.paths import Paths
from tests.support import KEY, MessagesServer
from tests.support.command import Command

# The sandbox lets commands write to the system's temporary folders, so "outside the project" must lie elsewhere.
SCRATCH_ROOT = Path(os.environ.get("PI_AGENT_TEST_DIR") or Path.home() / ".pi-agent-tests").resolve()
PASSED_THROUGH = {
    *("PATH", "LANG"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST"),
    *("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
}
NOWHERE = "http://127.0.0.1:0"  # nothing can listen on port 0


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def scratch():
    """Holds `home` and `project`. Anything else that a test puts here is outside both."""
    # One for each worker: Landlock without namespaces starts afresh when a neighbour of the home appears.
    (own := SCRATCH_ROOT / os.environ.get("PYTEST_XDIST_WORKER", "main")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=own, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def home(scratch):
    (scratch / "home").mkdir()
    return scratch / "home"


@pytest.fixture
def project(scratch):
    (scratch / "project").mkdir()
    return scratch / "project"


@pytest.fixture
def paths(home, project):
    return Paths.find(project, home / ".pi-agent")


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch, home):
    """Cleans this process's environment, and returns what is left. A live test keeps the user's own."""
    kept = {name: value for name, value in os.environ.items() if name in PASSED_THROUGH}
    clean = {**kept, "HOME": str(home), "ANTHROPIC_BASE_URL": NOWHERE, "OPENAI_BASE_URL": NOWHERE}
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if not name.startswith(("PYTEST_", "COV"))]:
            monkeypatch.delenv(name)
        for name, value in clean.items():
            monkeypatch.setenv(name, value)
    return clean


@pytest.fixture
def server(clean_environment, monkeypatch):
    """This process is pointed at it too. A test that expects a refusal checks `server.rejected`, then clears it."""
    with MessagesServer() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield server
    assert not server.rejected, "The server refused:\n" + "\n".join(server.rejected)


@pytest.fixture
def env(clean_environment, server):
    """The whole environment of a child process."""
    return {**clean_environment, "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": KEY}


@pytest.fixture
def pi(project, env):
    command = Command(project, env)
    yield command
    command.close()
