import subprocess
from pathlib import Path

import pytest
from skill import find, grep, ls

from pi_agent import AgentError

FILES = {
    ".gitignore": "build/\n*.log\n!keep.log\n",
    "keep.log": "needle\n",
    "noise.log": "needle\n",
    "build/out.py": "needle\n",
    "src/app.py": "hay\r\nNeedle\r\n",
    "src/debug.log": "needle\n",
    "src/deep/blob.py": "\0needle",
}


@pytest.fixture(autouse=True, params=["repository", "plain folder"])
def project(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    if request.param == "repository":
        subprocess.run(["git", "init", "--quiet"], check=True)


def test_grep_skips_ignored_and_binary_files():
    assert grep("needle$", ignore_case=True) == "keep.log:1:needle\nsrc/app.py:2:Needle"
    assert grep("needle", glob="*.py") == "Nothing found."


def test_what_is_asked_for_by_name_is_searched():
    assert grep("needle", "build") == "build/out.py:1:needle"
    assert grep("needle", "noise.log") == "noise.log:1:needle"


@pytest.mark.parametrize(
    ("path", "glob"), [(".", "app.{py,ts}"), (".", "./src/*.py"), ("src", "src/**/a*.py"), (".", "[a]p?.*")]
)
def test_globs_as_people_write_them(path, glob):
    assert find(glob, path) == "src/app.py"


def test_find_by_name_and_by_path():
    assert find("*.py") == find("src/**/*.py") == "src/app.py\nsrc/deep/blob.py"


def test_ls():
    Path(":empty").mkdir()
    assert ls() == ".gitignore\n:empty/\nkeep.log\nsrc/"


def test_results_are_bounded_and_show_the_match():
    Path("long.txt").write_text(f"{'x' * 1000}pin{'x' * 1000}\n" * 300)
    *lines, note = grep("pin").split("\n")
    assert (len(lines), note) == (200, "[Stopped at 200. Narrow the search.]")
    assert "pin" in lines[0] and len(lines[0]) < 250


def test_bad_input():
    with pytest.raises(AgentError, match="regular expression"):
        grep("(")
    with pytest.raises(AgentError, match="does not exist"):
        ls("missing")
