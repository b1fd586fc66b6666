"""The examples that create, add, approve and share skills."""

import json
import re
import shutil
import tomllib

import pytest

from pi_agent import call
from pi_agent.config.paths import BUNDLED
from pi_agent.extensions.packs.lock import read_lock
from tests.docs.conftest import commit_all
from tests.docs.pages import runs
from tests.support.agents import open_bench
from tests.support.skills import WORD_COUNT, put, skill
from tests.support.wheels import index_of

NEEDS_HUMANIZE = '# /// script\n# dependencies = ["humanize"]\n# ///\nimport humanize\n'


@runs(
    new=r"sh: pi-agent skills new shout", test=r"sh: pi-agent skills test shout", run=r"sh: pi-agent skills run shout"
)
def test_a_new_skill(new, test, run, shell):
    shell(new)
    assert "1 passed" in shell(test)
    assert shell(run) == "2\n"


@runs(command=r"sh: pi-agent skills add (?!sizes)")
def test_a_bundled_skill_is_added(command, shell, paths):
    shell(command)
    name = command.text.split()[3]
    folder = paths.home if "--user" in command.text else paths.project
    assert (folder / "skills" / name / "skill.py").read_text() == (BUNDLED / "skills" / name / "skill.py").read_text()


@runs(command=r"sh: pi-agent skills run calculator")
def test_the_calculator(command, shell):
    shell("pi-agent skills add calculator")
    assert shell(command) == f"{command.comment}\n"


@runs(command=r"sh: pi-agent trust$")
def test_trust(command, shell, project):
    put(project, {"skills/words.py": WORD_COUNT})
    assert "def word_count" in shell(command, typed="y\n")
    assert shell("""pi-agent skills run word_count '{"text": "a b"}'""") == "2\n"


@pytest.mark.anyio
@runs(command=r"sh: pi-agent skills (log|diff|rollback) shout")
async def test_the_record(command, shell, paths):
    versions = [skill(f"return 'version {number}'", "shout") for number in range(1, 6)]
    writes = [call("write", path="skills/shout.py", content=source) for source in versions]
    async with open_bench(paths, *writes, "Done.") as bench:
        await bench.agent.prompt("Make it louder")
    printed = shell(command)
    match command.text.split()[2:]:
        case ["log", _]:
            assert printed.count("Make it louder") == len(versions)
        case ["diff", _]:
            assert "-    return 'version 4'\n+    return 'version 5'" in printed
        case ["rollback", _, *number]:
            wanted = int(number[0]) if number else 4
            assert (paths.project / "skills/shout.py").read_text() == versions[wanted - 1]
        case _:
            pytest.fail("Say what this command should do.")


@pytest.mark.anyio
@runs(script=r"python: texts = \[tools\.read")
async def test_a_script_in_code_mode(script, paths):
    shutil.copytree(BUNDLED / "skills/code", paths.home / "skills/code")
    put(paths.project, {f"notes/{number}.txt": "hay needle" for number in range(200)})
    async with open_bench(paths, call("python", code=script.text), "Done.") as bench:
        await bench.agent.prompt("Count")
    assert bench.results() == ["200\n"]


@runs(document=r"markdown: ---\nname: release")
def test_a_skill_without_code(document, shell, server, paths):
    put(paths.home, {"skills/release/SKILL.md": document.text})
    server.script("Tagged.")
    shell("pi-agent -p /skill:release")
    assert re.search(r"description: (.*)", document.text)[1] in server.system()
    assert document.text.splitlines()[-1] in server.user_text()


def enter_new_project(shell, folder, files):
    folder.mkdir()
    put(folder, files)
    shell.cwd = folder


@pytest.mark.slow
@runs(
    create=r"sh: pi-agent pack create \.\./team-kit",
    add=r"sh: pi-agent pack add https://example\.com/team-kit",
    lock=r"toml: version = \d+\s+\[\[packs\]\]",
    sync=r"sh: pi-agent pack sync",
    update=r"sh: pi-agent pack update team-kit@v2",
    adopt=r"sh: pi-agent skills add sizes",
)
def test_the_life_of_a_pack(create, add, lock, sync, update, adopt, shell, project, scratch):
    shell.placeholders = {"https://example.com": f"file://{scratch}"}
    shell.env.update(index_of(scratch, {("humanize", "4.12.3"): "UNIT = 'MB'"}))
    sizes = NEEDS_HUMANIZE + skill("return humanize.UNIT", "unit")
    put(project, {"skills/sizes/skill.py": sizes, "skills/review.py": WORD_COUNT})
    shell(create)
    commit_all(scratch / "team-kit", "v1")

    enter_new_project(shell, scratch / "other", {})
    shell(add, typed="y\ny\n")
    written = (scratch / "other/pi-agent.lock").read_text()
    shown = tomllib.loads(shell.fill_in(lock))
    [pack] = read_lock(scratch / "other/pi-agent.lock").values()
    left_out = {"commit": pack.commit, "sha256": pack.sha256}
    left_out["hashes"] = {name: list(pack.hashes[name]) for name in shown["packs"][0]["hashes"]}
    shown["packs"][0].update(left_out)
    assert tomllib.loads(written) == shown

    enter_new_project(shell, scratch / "clone", {"pi-agent.lock": written})
    shell(sync, typed="y\ny\n")
    assert shell("pi-agent skills run unit") == "MB\n"

    newer = sizes.replace("humanize.UNIT", "humanize.UNIT.lower()")
    put(scratch / "team-kit", {"skills/sizes/skill.py": newer})
    commit_all(scratch / "team-kit", "v2")
    assert "+    return humanize.UNIT.lower()" in shell(update, typed="y\ny\n")
    shell(adopt)
    assert (scratch / "clone/skills/sizes/skill.py").read_text() == newer


@runs(command=r"sh: pi-agent pack add OWNER/REPO")
def test_a_pack_from_github(command, shell, scratch, home):
    """Git is told that GitHub is a folder."""
    put(scratch, {"github/ada/kit/skills/words.py": WORD_COUNT})
    commit_all(scratch / "github/ada/kit", "v1")
    put(home, {".gitconfig": f'[url "file://{scratch}/github/"]\ninsteadOf = https://github.com/\n'})
    shell.placeholders = {"OWNER/REPO": "ada/kit"}
    shell(command, typed="y\n")
    [pack] = json.loads(shell("pi-agent pack list --json"))
    assert (pack["source"], pack["status"]) == ("https://github.com/ada/kit", "ready")
