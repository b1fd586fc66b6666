"""The examples that cannot run in a test. Each docstring says why, and the test checks what it can."""

import runpy
import shlex
import sys

import pytest

from tests.docs.pages import ROOT, runs


@runs(command=r"sh: make ")
def test_make_knows_the_target(command, shell):
    """These install from a package index, and `make test` would run itself. test_demo.py runs the demo."""
    shell.cwd = ROOT
    program = {"demo": "pi-agent demo", "check": "mypy"}.get(command.text.split()[1], "pytest")
    assert f".venv/bin/{program}" in shell(f"{command.text} --dry-run")


@runs(command=r"sh: uv (tool install|run) ")
def test_uv_accepts_the_command_line(command, shell):
    """These download packages. test_install.py installs the agent, and test_refresh.py tests the script."""
    *words, path = shlex.split(command.text)
    assert (ROOT / path).exists()
    assert "Usage: uv" in shell(shlex.join([*words, "--help"]))


@runs(command=r"sh: \S+python -m benchmarks")
def test_the_benchmarks_accept_the_command_line(command, monkeypatch, capsys):
    """They take minutes, and need a quiet machine. A wrong name would be refused before `--help` is reached."""
    _python, _, module, *arguments = shlex.split(command.text)
    monkeypatch.setattr(sys, "argv", [module, *arguments, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(module, run_name="__main__")
    usage = capsys.readouterr().out
    assert all(word in usage for word in arguments if word.startswith("--"))


@pytest.mark.slow
@runs(command=r"sh: PI_AGENT_MODEL=\S+ \S+pytest -m live")
def test_the_live_tests_are_found(command, shell):
    """They need a real model."""
    shell.cwd = ROOT
    shell.placeholders = {".venv/bin/pytest": "pytest"}
    assert "test_live.py::" in shell(f"{command.text} --collect-only -q tests/test_live.py")


@runs(line=r"sh: .*_PI_AGENT_COMPLETE=(zsh|fish)_source")
def test_the_completion_script_is_for_that_shell(line, shell):
    """The tests do not install zsh or fish."""
    command = line.text.removeprefix('eval "$(').removesuffix(')"').removesuffix("| source")
    assert ("#compdef pi-agent" if "zsh" in command else "complete --no-files --command pi-agent") in shell(command)
