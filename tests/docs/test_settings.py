"""The examples that configure the agent: settings, approvals, MCP servers and the shell's completion."""

import json
import os
import shlex
import sys
import tomllib

import pytest

from pi_agent.config.settings import load_settings
from pi_agent.sandbox.kept_approvals import KeptApproval, KeptApprovals
from tests.docs.pages import runs
from tests.support import call
from tests.support.mcp_setup import BROWSER, SCRIPT, listening
from tests.support.skills import put


def value_of(settings, key):
    for part in key.split("."):
        settings = settings[part] if isinstance(settings, dict) else getattr(settings, part)
    return settings


def assert_holds(loaded, written):
    """Check that the loaded settings have every value that was written in TOML."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(value_of(loaded, key), value)
    elif isinstance(written, list):
        assert list(loaded) == written
    else:
        assert loaded == written


@runs(settings=r"toml: (?!.*\[\[packs\]\]|\[project)")
def test_settings_load(settings, paths):
    put(paths.home, {"config.toml": settings.text})
    assert_holds(load_settings(paths), tomllib.loads(settings.text))


@runs(command=r"sh: pi-agent config set ")
def test_a_setting_is_set(command, shell, paths):
    shell(command)
    key, *values = shlex.split(command.text)[3:]
    try:
        wanted = tomllib.loads(f"value = {' '.join(values)}")["value"]
    except tomllib.TOMLDecodeError:  # plain words
        wanted = values if len(values) > 1 else values[0]
    assert_holds(value_of(load_settings(paths), key), wanted)


@runs(get=r"sh: pi-agent config get model", unset=r"sh: pi-agent config unset model")
def test_a_setting_is_read_and_unset(get, unset, shell, paths):
    default = load_settings(paths).model
    put(paths.home, {"config.toml": 'model = "mine"\n'})
    assert shell(get) == "mine\n"
    shell(unset)
    assert shell(get) == f"{default}\n"


@runs(listing=r"sh: pi-agent approvals$", removal=r"sh: pi-agent approvals remove git push")
def test_approvals(listing, removal, shell, paths):
    approvals = KeptApprovals(paths)
    approvals.add(KeptApproval("git push", True))
    approvals.add(KeptApproval("pytest", False))
    assert "git push" in shell(listing)
    shell(removal)
    assert [approval.prefix for approval in approvals.all()] == ["pytest"]


@runs(line=r"sh: .*_PI_AGENT_COMPLETE=bash_source")
def test_completion_in_bash(line, shell):
    press_tab = "COMP_WORDS=(pi-agent sessions ex); COMP_CWORD=2; _pi_agent_completion pi-agent"
    assert shell(f"{line.text}\n{press_tab}\necho $COMPREPLY") == "export\n"


@pytest.mark.slow
@runs(
    local=r"sh: pi-agent mcp add memory -- npx",
    remote=r"sh: pi-agent mcp add tracker https://example\.com/mcp",
    login=r"sh: pi-agent mcp login tracker",
    listing=r"sh: pi-agent mcp list",
)
def test_mcp_servers_are_added_and_signed_in_to(local, remote, login, listing, shell, project):
    with listening([sys.executable, "-P", SCRIPT], project, OAUTH="1") as url:
        shell.placeholders = {"https://example.com/mcp": url}
        shell.env["BROWSER"] = BROWSER
        shell(local)
        shell(remote)
        assert "Signed in." in shell(login)
        assert shell(listing).count("connected") == 2


@pytest.mark.slow
@runs(file=r'json: \{\s*"mcpServers"')
def test_a_file_of_mcp_servers(file, shell, server, paths):
    with listening([sys.executable, "-P", SCRIPT], paths.project) as url:
        shell.placeholders = {"https://example.com/mcp": url}
        shell.env["TRACKER_TOKEN"] = "open"
        put(paths.home, {"mcp.json": shell.fill_in(file)})
        server.script([call("mcp__everything__echo", text="hello"), call("mcp__tracker__inspect")], "Done.")
        shell("pi-agent -p Go")
    echo, facts = server.results()
    assert echo.text == "hello"
    assert "authorization" in json.loads(facts.text)["headers"]  # its value is blanked


@runs(command=r"sh: pi-agent clean$")
def test_cleaning(command, shell, paths):
    put(paths.home, {"cache/output/old.txt": "x" * 5000})
    os.utime(paths.home / "cache/output/old.txt", (0, 0))
    assert shell(command).startswith("Freed ")
    assert not (paths.home / "cache/output/old.txt").exists()
