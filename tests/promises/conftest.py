"""The first release, taken from the repository's history."""

import compileall
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.conftest import SCRATCH_ROOT
from tests.support.command import Command, warm_command

RELEASE = "59395ac"
REPOSITORY = Path(__file__).resolve().parents[2]
GIT = ["git", "-c", f"safe.directory={REPOSITORY}", "-C", REPOSITORY]


@pytest.fixture(scope="session")
def release():
    """The folder of that commit's files."""
    if subprocess.run([*GIT, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"this copy lacks commit {RELEASE}; `git fetch --unshallow` brings it")
    SCRATCH_ROOT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH_ROOT) as folder:
        (source := Path(folder, "source")).mkdir()
        archive = subprocess.run([*GIT, "archive", RELEASE], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-xf", "-"], cwd=source, input=archive, check=True)
        compileall.compile_dir(source / "pi_agent", quiet=1)  # a sandbox could not keep the bytecode
        yield source


@pytest.fixture(scope="session")
def old_executable(release):
    """It has this environment's packages, but a Python of its own, so that its workers run the old code too."""
    folder = release.parent / "environment"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "release.pth").write_text(f"{release}\n{sysconfig.get_path('purelib')}\n")
    (folder / "bin/uv").symlink_to(find_uv_bin())
    where = [folder / "bin/python", "-P", "-c", "import pi_agent; print(pi_agent.__file__)"]
    assert subprocess.check_output(where, text=True, env={}).startswith(str(release))
    executable = folder / "bin/pi-agent"
    executable.write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -P -m pi_agent "$@"\n')
    executable.chmod(0o755)
    return executable


@pytest.fixture(scope="session")
def old_warm(release, old_executable, pytestconfig):
    if pytestconfig.option.fresh_commands:
        yield None
        return
    with warm_command(old_executable.with_name("python"), release / "pi_agent/__main__.py", old_executable) as warm:
        yield warm


@pytest.fixture
def old(old_executable, old_warm, project, env):
    """Like `pi`, with the same home and project, but it runs the first release."""
    command = Command(project, env, old_warm)
    command.executable = old_executable
    yield command
    command.close()


def ok(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def commit_and_tag(folder, tag):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--message=First"], ["tag", tag]):
        subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, check=True)
