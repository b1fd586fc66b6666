"""`pi-agent demo`, with no key and no terminal."""

import json
import os
import subprocess
from datetime import date

import pytest

NO_KEY = {"ANTHROPIC_API_KEY": None}


def test_the_demo_does_the_main_job(pi, server, scratch):
    folder = scratch / "new/demo"
    result = pi("demo", folder, env=NO_KEY)
    assert result.returncode == 0, result.stderr
    days = (date.today() - date(1969, 7, 20)).days
    steps = ["scripted", "failed to load", "NameError", "is live: days_since", f"{days:,} days", "ANTHROPIC_API_KEY"]
    places = [result.stdout.index(step) for step in steps]
    assert places == sorted(places) and "\x1b" not in result.stdout and not server.requests
    assert [item["name"] for item in json.loads(pi("sessions", "list", "--json", cwd=folder).stdout)] == [
        "Demo (scripted)"
    ]
    assert pi("skills", "run", "days_since", '{"day": "1969-07-20"}', cwd=folder).stdout.strip() == str(days)


def test_it_runs_twice_and_overwrites_nothing(pi, project):
    assert pi("demo", ".").returncode == 0
    (project / "skills/days.py").write_text("mine")
    assert pi("demo", ".").returncode == 0
    assert (project / "skills/days.py").read_text() == "mine"
    assert len(list(project.rglob("days.py"))) == 2


@pytest.mark.parametrize("arguments", [["inner"], []])
def test_it_leaves_the_repository_around_it_alone(pi, project, arguments):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / "inner").mkdir()
    assert pi("demo", *arguments, env={"TMPDIR": project / "inner"}).returncode == 0
    assert sorted(os.listdir(project)) == [".git", "inner"]
    assert list(project.glob("inner/**/skills/days.py"))
    subprocess.run(["git", "add", "."], cwd=project, check=True)


def test_a_file_is_no_folder(pi, project):
    (project / "file").write_text("mine")
    result = pi("demo", "file")
    assert result.returncode == 2 and "is a file" in result.stderr
