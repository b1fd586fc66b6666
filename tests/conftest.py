"""Every test gets a scratch home and a clean environment, so none can reach a real key, endpoint or session."""

import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest

from pi_agent.config.paths import Paths
from tests.support import KEY, MessagesServer
from tests.support.command import Command, warm_command
from tests.support.skips import NOT_FOR_HERE

# The sandbox lets commands write to the system's temporary folders, so "outside the project" must lie elsewhere.
SCRATCH_ROOT = Path(os.environ.get("PI_AGENT_TEST_DIR") or Path.home() / ".pi-agent-tests").resolve()
PASSED_THROUGH = {
    *("PATH", "LANG"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST"),
    *("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
}
MAX_WORKERS = 16  # beyond this, collecting the tests in each costs more than it gains
WORTH_WARMING = 8  # tests of the command. For fewer, the warm process costs more than it saves.
IS_FIRST_IN_FILE = pytest.StashKey()
# Their tests start a server, the first release or the whole SDK, or kill a run many times.
SLOW_PLACES = (
    *("tests/extensions/mcp/", "tests/frontends/acp/", "tests/frontends/serve/", "tests/cli/test_serve.py"),
    *("tests/promises/", "tests/cli/startup/test_lean_sdk.py", "tests/session/test_session_faults.py"),
)
NOWHERE = "http://127.0.0.1:0"  # nothing can listen on port 0


def pytest_addoption(parser):
    parser.addoption("--fresh-commands", action="store_true", help="Start a new process for each run of pi-agent.")
    parser.addoption("--no-skips", action="store_true", help="Fail a skipped test, unless it is for another system.")


def pytest_configure():
    """Keep how this run was started from reaching the programs that the tests start."""
    os.environ.pop("PYTEST_ADDOPTS", None)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:  # as after a shell's `&`, or under nohup
            signal.signal(number, lambda *_: None)  # a child inherits an ignored signal, but not a handler


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than there are cores, since tests often wait for a timer, a terminal or the disk."""
    return min(os.cpu_count() * 5 // 2, MAX_WORKERS)


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW_PLACES):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Choose which runs of the command are new processes: the first in each file, or all if there are few."""
    users = [item for item in items if "pi" in item.fixturenames]
    files = set()
    for item in users:
        if len(users) < WORTH_WARMING:
            item.add_marker("fresh_commands")
        item.stash[IS_FIRST_IN_FILE] = item.path not in files
        files.add(item.path)


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so no search for garbage need visit it


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if item.config.option.no_skips and report.skipped and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        if NOT_FOR_HERE not in reason:
            report.outcome = "failed"
            report.longrepr = f"This run allows no skips. {reason}"
    return report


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


@pytest.fixture(scope="session")
def warm():
    with warm_command() as warm:
        yield warm


@pytest.fixture
def pi(request, project, env):
    """Runs the command in the project."""
    if request.config.option.fresh_commands or request.node.get_closest_marker("fresh_commands"):
        command = Command(project, env)
    else:
        command = Command(project, env, request.getfixturevalue("warm"))
        command.is_next_fresh = request.node.stash.get(IS_FIRST_IN_FILE, False)
    yield command
    command.close()
