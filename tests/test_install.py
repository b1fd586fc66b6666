"""The agent as users install it: from a built wheel, and from a git URL."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import call
from tests.support.skills import WORD_COUNT, write

pytestmark = pytest.mark.slow  # each downloads and installs every dependency


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_writes_a_skill_and_keeps_it(kind, pi, server, env, scratch, pytestconfig):
    def run(*command, cwd=scratch):
        variables = {**env, "UV_TOOL_BIN_DIR": str(scratch / "bin"), "UV_PYTHON": sys.executable}
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    source, uv = scratch / "source", find_uv_bin()
    shutil.copytree(pytestconfig.rootpath, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    if kind == "wheel":
        run(uv, "build", "--wheel", cwd=source)
        run(uv, "tool", "install", *source.glob("dist/*.whl"))
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=source)
        run(uv, "tool", "install", f"git+file://{source}")
    shutil.rmtree(source)
    pi.executable = scratch / "bin/pi-agent"

    server.script(
        write("skills/words.py", WORD_COUNT), call("word_count", text="a b c"), lambda _: server.results()[0].text
    )
    assert pi("-p", "count").stdout == "3\n"
    guide = server.system().split("first read ")[1].split("\n")[0]
    server.script([call("word_count", text="a b"), call("read", path=guide)], "Done.")
    assert pi("-p", "again").returncode == 0
    assert [result.text[:17] for result in server.results()] == ["2", "# Writing a skill"]
    assert pi("skills", "add", "calculator").returncode == 0
    assert pi("skills", "run", "calculator", '{"expression": "6 * 7"}').stdout == "42\n"
