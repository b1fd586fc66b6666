"""`pi-agent service`. No service manager runs here: `systemctl` is a stand-in that notes its arguments."""

import plistlib
import shlex
import shutil
import subprocess

import pytest

from pi_agent.frontends.serve.service import Launchd, Systemd
from tests.support import KEY
from tests.support.skills import put

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="The unit is checked with systemd's tool.")


@pytest.fixture
def project(scratch):
    folder = scratch / 'my "100%" prøject '
    folder.mkdir()
    return folder


@pytest.fixture
def systemctl(scratch, env, project):
    put(scratch, {"bin/systemctl": '#!/bin/sh\necho "$@" >> "$0.log"\n[ ! -e "$0.fails" ] || ! echo No bus >&2'})
    (scratch / "bin/systemctl").chmod(0o755)
    env["PATH"] = f"{scratch}/bin:{project}/.venv/bin:.:/usr/bin:/bin"
    return scratch / "bin/systemctl"


def test_the_unit_is_valid_holds_no_secret_and_its_command_serves(systemctl, pi, paths, home, scratch):
    installed = pi("service", "install", env={"TELEGRAM_BOT_TOKEN": "123:secret-token"})
    assert installed.returncode == 0 and "ANTHROPIC_API_KEY" in installed.stderr
    unit = Systemd(paths).file
    text = unit.read_text()
    assert KEY not in text and "secret-token" not in text and f'"PATH={scratch}/bin:/usr/bin:/bin"' in text
    checked = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert f"--user enable {unit.name}\n--user restart" in systemctl.with_suffix(".log").read_text()
    assert pi("service", "status").returncode == 3

    put(paths.project, {"pi_agent/__init__.py": "raise SystemExit('The project was imported.')"})
    command = shlex.split(text.partition("ExecStart=")[2].partition("\n")[0])
    with subprocess.Popen(command, cwd=paths.project, stderr=subprocess.PIPE, text=True) as serving:
        try:
            assert "Ready" in serving.stderr.readline()
            status = pi("service", "status")
        finally:
            serving.terminate()
    assert status.returncode == 0 and "is running" in status.stdout and "is installed" in status.stdout

    assert pi("service", "remove").returncode == 0 and not unit.exists()
    assert f"--user disable --now {unit.name}" in systemctl.with_suffix(".log").read_text()


def test_a_skills_variable_that_stays_behind_is_named(systemctl, pi, paths):
    header = '# /// script\n# [tool.pi-agent]\n# env = ["IRC_SERVER", "NOT_SET", "BROWSER_PATH"]\n# ///\n'
    put(paths.home, {"skills/irc.py": header + "import pi_agent\n", "skills/bad.py": "# /// script\n# =\n# ///\n"})
    installed = pi("service", "install", env={"IRC_SERVER": "localhost:0", "BROWSER_PATH": "/opt/browser"})
    assert "IRC_SERVER" in installed.stderr and "systemctl --user edit" in installed.stderr
    assert "NOT_SET" not in installed.stderr and "BROWSER_PATH" not in installed.stderr
    assert "BROWSER_PATH=/opt/browser" in Systemd(paths).file.read_text()


def test_a_manager_that_fails_is_reported(systemctl, pi):
    systemctl.with_suffix(".fails").touch()
    failed = pi("service", "install")
    assert failed.returncode == 1 and "not started" in failed.stderr and "No bus" in failed.stderr


def test_the_launchd_agent_holds_no_secret(paths, server):
    data = Launchd(paths).definition()
    agent = plistlib.loads(data)
    assert agent["WorkingDirectory"] == str(paths.project) and agent["ProgramArguments"][-1] == "serve"
    assert KEY.encode() not in data
