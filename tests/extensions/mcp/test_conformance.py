"""The client scenarios of MCP's official conformance suite. `make conformance` installs it, and runs these."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mcp_setup import BROWSER

PROGRAMS = Path(__file__).parents[3] / ".venv/npm/node_modules/.bin"
CLIENT = f"{sys.executable} -P {Path(__file__).with_name('conformance_client.py')}"

PASSING = """
    initialize tools_call elicitation-sep1034-client-defaults sse-retry
    auth/metadata-default auth/metadata-var1 auth/metadata-var2 auth/metadata-var3 auth/basic-cimd auth/pre-registration
    auth/scope-from-www-authenticate auth/scope-from-scopes-supported auth/scope-omitted-when-undefined
    auth/scope-step-up auth/scope-retry-limit
    auth/token-endpoint-auth-basic auth/token-endpoint-auth-post auth/token-endpoint-auth-none
    auth/2025-03-26-oauth-endpoint-fallback
    auth/resource-mismatch auth/offline-access-scope auth/offline-access-not-supported auth/client-credentials-basic
"""
FAILING = {
    "auth/2025-03-26-oauth-metadata-backcompat": "Its metadata names another issuer, which the SDK refuses.",
    "auth/client-credentials-jwt": "An extension: a client cannot sign in with a private key.",
    "auth/cross-app-access-complete-flow": "An extension: tokens are not exchanged with a company's identity provider.",
}
SCENARIOS = [
    *PASSING.split(),
    *(pytest.param(name, marks=pytest.mark.xfail(reason=reason, strict=True)) for name, reason in FAILING.items()),
]


def node_version():
    """The major version of Node, or 0 if there is none."""
    if not shutil.which("node"):
        return 0
    return int(subprocess.check_output(["node", "--print", "parseInt(process.versions.node)"]))


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("node_version() < 22", reason="Needs Node 22 or newer."),
    pytest.mark.skipif(not (PROGRAMS / "conformance").exists(), reason="Needs npm, and `make conformance`."),
]


def suite(project, *arguments):
    env = {**os.environ, "BROWSER": BROWSER}
    preload = Path(__file__).with_name("loopback_only.cjs")
    command = ["node", "--require", preload, PROGRAMS / "conformance", *arguments]
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, timeout=180)


def test_no_scenario_is_left_out(project):
    listed = re.findall(r"^  - (\S+)", suite(project, "list", "--client").stdout, re.MULTILINE)
    assert sorted(listed) == sorted([*PASSING.split(), *FAILING])


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, project):
    done = suite(project, "client", "--command", CLIENT, "--scenario", scenario, "--timeout", "120000")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OVERALL: PASSED" in done.stdout + done.stderr
