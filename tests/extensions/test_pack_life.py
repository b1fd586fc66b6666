"""Packs after the first share: updates, copies, hashes and installs. Every source is a local folder."""

import json
import shutil
from hashlib import sha256

import pytest

from pi_agent.core.errors import AgentError
from pi_agent.extensions.cache.cleaning import clean_cache
from pi_agent.extensions.discovery import Discovered, origin_file, own_roots
from pi_agent.extensions.packs.sources import Source
from pi_agent.extensions.packs.store import Packs
from pi_agent.extensions.packs.upstream import latest_after
from pi_agent.extensions.trust import Trust
from tests.extensions.test_packs import (  # noqa: F401
    DOCUMENT,
    NEEDS_TINY,
    commit,
    elsewhere,
    files_under,
    kit,
    listed,
    locked,
    ok,
    stored,
    tiny,
)
from tests.support import call
from tests.support.skills import put, skill
from tests.support.wheels import index_of

# ruff: noqa: F811


def test_create_updates_a_pack_in_place_after_its_diff(pi, scratch, project, paths):
    theirs = {"README.md": "Ours.", "skills/theirs/SKILL.md": "Theirs.", "skills/team/a/.env": "KEY=1"}
    old = {"skills/team/a/SKILL.md": "Old.", "skills/team/a/gone/x.txt": "Gone.", "skills/probe.py": skill("1")}
    put(scratch / "kit", theirs | old)
    put(project, {"skills/a/SKILL.md": "New.", "skills/probe/skill.py": skill("2"), "prompts/hi.md": "Hi."})
    declined = pi("pack", "create", "../kit")
    assert declined.returncode == 1 and "-Old.\n+New." in declined.stdout
    assert "It keeps skills/theirs." in declined.stdout
    assert files_under(scratch / "kit") == sorted(theirs | old)
    ok(pi("pack", "create", "../kit", "--yes"))
    new = ["skills/team/a/SKILL.md", "skills/probe/skill.py", "prompts/hi.md"]
    assert files_under(scratch / "kit") == sorted([*theirs, *new])
    assert (scratch / "kit/skills/team/a/SKILL.md").read_text() == "New."
    [trash] = (paths.home / "trash").iterdir()
    assert files_under(trash) == sorted(old)
    assert "is up to date" in ok(pi("pack", "create", "../kit"))


def test_a_newer_tag_and_a_copy_that_hides_it_are_named(pi, project, kit):
    ok(pi("pack", "add", "../kit@v1", "--yes"))
    assert ok(pi("pack", "outdated")) == "No pack is outdated.\n"
    assert "from the pack kit" in ok(pi("skills", "add", "probe"))
    assert "already exists" in pi("skills", "add", "probe").stderr
    commit(kit, {"skills/probe.py": skill("return 'two'")}, "v2")
    before = locked(project)
    hidden = "kit changes skills/probe, but your own skills/probe.py comes first"
    news = ok(pi("pack", "outdated"))
    assert "kit is at v1, and v2 is newer. Run `pi-agent pack update kit@v2`" in news and hidden in news
    assert ok(pi("pack", "update")) == "kit stays at v1, and v2 is newer. Run `pi-agent pack update kit@v2`.\n"
    assert locked(project) == before
    assert hidden in pi("pack", "update", "kit@v2", "--yes").stderr
    mine = pi("skills", "run", "probe")
    assert (mine.stdout, mine.stderr) == ("one\n", "")
    (project / "skills/probe.py").unlink()
    assert ok(pi("skills", "run", "probe")) == "two\n"


def test_outdated_covers_branches_commits_and_sources_that_are_gone(pi, scratch, kit):
    put(scratch / "gone", {"SKILL.md": DOCUMENT.format("it")})
    first = commit(kit, {})
    ok(pi("pack", "add", "../gone", "--yes"))
    ok(pi("pack", "add", "../kit", "--user", "--yes"))
    ok(pi("pack", "add", f"../kit@{first}", "--name", "pinned", "--yes"))
    commit(kit, {"prompts/hello.md": "Changed."})
    shutil.rmtree(scratch / "gone")
    done = pi("pack", "outdated", "--json")
    assert done.returncode == 1 and "gone: The folder" in done.stderr
    rows = [(row["name"], row["scope"], row["newer_ref"], row["changed"]) for row in json.loads(done.stdout)]
    assert rows == [("pinned", "project", "HEAD", True), ("kit", "user", "", True)]


@pytest.mark.parametrize(
    ("current", "tags", "expected"),
    [
        ("v1", "v1 v1.0 v2 v10 v9 nightly", "v10"),
        ("v1.2", "v1.1 v2.0.0-rc1 other-v3", ""),
        ("v2.0.0-rc1", "v2.0.0-rc2", "v2.0.0-rc2"),
        ("kit-1.0", "kit-1.1 other-2.0 3.0", "kit-1.1"),
        ("2026-01-31", "2026-02-01 2025-12-31", "2026-02-01"),
        ("main", "v2", ""),
    ],
)
def test_which_tag_is_newer(current, tags, expected):
    assert latest_after(current, tags.split()) == expected


def test_a_project_cannot_take_a_skill_of_the_users_packs_away(pi, project, paths, kit):
    ok(pi("pack", "add", "../kit", "--user", "--yes"))

    def keys():
        return [found.key for found in Discovered(own_roots(paths) + Packs(paths, Trust(paths), print).roots()).skills]

    assert "loads as well" in ok(pi("skills", "add", "probe"))
    assert origin_file(project, "probe").exists()
    assert keys() == ["project:probe", "user pack kit:probe"]
    ok(pi("skills", "add", "kit/probe", "--user"))
    assert keys() == ["project:probe", "user:probe"]


def test_owner_and_repo_mean_github(pi, scratch, project):
    commit(scratch / "hub/acme/kit", {"SKILL.md": DOCUMENT.format("it")})
    redirect = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{(scratch / 'hub').as_uri()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }
    ok(pi("pack", "add", "acme/kit@v1", "--yes", env=redirect))
    assert (locked(project)[0]["source"], locked(project)[0]["ref"]) == ("https://github.com/acme/kit", "v1")


def test_a_folder_wins_over_the_short_form(project, monkeypatch):
    (project / "acme/kit").mkdir(parents=True)
    monkeypatch.chdir(project)
    assert Source.parse("acme/kit", project).public == "./acme/kit"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("npm:pi-foo", "names a package on npm"),
        ("npm:@acme/pi-foo@1.2.3", "names a package on npm"),
        ("pypi:foo", "names a package on pypi"),
        ("git:h.test/a/b@v1", "Leave out `git:`"),
        ("./absent/kit", "is not a folder"),
        ("../absent", "is not a folder"),
        ("h.test/kit", "is not a folder"),
    ],
)
def test_what_is_no_source_is_refused_with_the_reason(project, text, said):
    with pytest.raises(AgentError, match=said):
        Source.parse(text, project)


def test_a_dependency_with_other_bytes_is_not_installed(pi, scratch, project, elsewhere):
    pi.env |= tiny(scratch, "1.0")
    commit(scratch / "kit", {"skills/probe.py": NEEDS_TINY})
    ok(pi("pack", "add", "../kit", "--yes"))
    [wheel] = (scratch / "wheels").iterdir()
    assert locked(project)[0]["hashes"] == {"tiny==1.0": [f"sha256:{sha256(wheel.read_bytes()).hexdigest()}"]}
    assert (project / "pi-agent.lock").read_text().startswith("version = 2")
    index_of(scratch, {("tiny", "1.0"): "VERSION = 'swapped'"})
    done = pi("pack", "sync", "--yes", env=elsewhere)
    assert done.returncode == 1 and "Hash mismatch" in done.stderr
    assert listed(pi, env=elsewhere)[0]["status"] == "not synced"
    update = pi("pack", "update", env={"UV_NO_CACHE": "1"})
    assert update.returncode == 1 and "tiny==1.0 has the same version, but other files" in update.stdout


def test_a_skill_installs_into_its_folder_and_the_pack_stays_locked(pi, server, scratch, project, paths):
    files = {"web/SKILL.md": DOCUMENT.format("web"), "web/package.json": "{}", "web/run.js": "original"}
    commit(scratch / "kit", files | {"plain/SKILL.md": DOCUMENT.format("plain")})
    ok(pi("pack", "add", "../kit", "--yes"))
    server.script("Hello.")
    ok(pi("-p", "hi"))
    [folder] = paths.pack_copies.glob("*/web")
    assert f"{folder}/SKILL.md" in server.system() and f"{stored(pi)}/skills/plain/SKILL.md" in server.system()

    like_npm = "mkdir -p node_modules/a && echo 1 > node_modules/a/index.js && echo {} > package-lock.json"
    server.script(call("bash", command=f"cd {folder} && {like_npm} && tail -1 ../plain/SKILL.md"), "Done.", "Again.")
    ok(pi("-p", "install"))
    assert server.results()[0].text.strip() == "How to do plain."
    assert pi("-p", "again").stderr == "" and (folder / "node_modules/a/index.js").exists()

    put(folder, {"run.js": "changed"})
    server.script("Restored.")
    assert "web/run.js of the pack kit was changed, and is restored" in pi("-p", "hi").stderr
    assert (folder / "run.js").read_text() == "original"
    assert [file.read_text() for file in (paths.home / "trash").rglob("run.js")] == ["changed"]

    put(stored(pi) / "skills/web", {"package-lock.json": "{}", "node_modules/a/index.js": "1"})  # by hand
    assert listed(pi)[0]["status"] == "ready"


def test_clean_frees_what_was_installed_for_a_pack_that_was_removed(pi, server, scratch, paths):
    commit(scratch / "kit", {"web/SKILL.md": DOCUMENT.format("web"), "web/package.json": "{}"})
    ok(pi("pack", "add", "../kit", "--yes"))
    server.script("Hello.")
    ok(pi("-p", "hi"))
    [folder] = paths.pack_copies.glob("*/web")
    put(folder, {"node_modules/a/index.js": "1", "notes.md": "Mine."})
    put(scratch / "other", {"node_modules/b.js": "1"})
    (paths.pack_copies / "link@0").symlink_to(scratch / "other")
    clean_cache(paths, everything=True)
    assert (folder / "node_modules/a/index.js").exists()
    ok(pi("pack", "remove", "kit"))
    ok(pi("clean"))
    assert files_under(folder) == ["SKILL.md", "notes.md", "package.json"]
    assert (scratch / "other/node_modules/b.js").exists()


def test_a_pack_loads_even_if_no_copy_can_be_made(pi, paths, kit):
    commit(kit, {"skills/web/SKILL.md": DOCUMENT.format("web"), "skills/web/package.json": "{}"})
    ok(pi("pack", "add", "../kit", "--yes"))
    put(paths.pack_copies.parent, {paths.pack_copies.name: "in the way"})
    done = pi("skills", "run", "probe")
    assert done.stdout == "one\n" and "cannot install anything" in done.stderr


def test_create_hides_no_skill_of_a_collection_and_takes_no_parent_for_a_pack(pi, scratch, project):
    put(scratch / "kit", {"tools/x/SKILL.md": "X.", "tools/y/SKILL.md": "Y.", "tools/y/notes/old.txt": "Old."})
    put(project, {"skills/y/SKILL.md": "Y.", "skills/y/notes": "A file now.", "skills/z/SKILL.md": "Z."})
    ok(pi("pack", "create", "../kit", "--yes"))
    expected = ["tools/x/SKILL.md", "tools/y/SKILL.md", "tools/y/notes", "tools/z/SKILL.md"]
    assert files_under(scratch / "kit") == expected
    put(project, {"skills/probe.py": skill("1")})
    assert "Make skills/probe.py a folder" in pi("pack", "create", "../kit", "--yes").stderr
    assert "holds the very skills" in pi("pack", "create", "..", "--yes").stderr
    assert files_under(scratch / "kit") == expected


def test_a_copy_takes_its_origin_along_when_it_is_promoted_or_removed(pi, project, paths, kit):
    ok(pi("pack", "add", "../kit@v1", "--yes"))
    ok(pi("skills", "add", "probe"))
    ok(pi("skills", "promote", "probe"))
    assert files_under(project / "skills") == []
    rows = json.loads(ok(pi("skills", "list", "--json")))
    assert [row["source"] for row in rows if row["name"] == "probe"] == ["user"]
    put(paths.home, {"skills/probe/SKILL.md": DOCUMENT.format("probe")})
    ok(pi("skills", "remove", "probe", "--user"))
    assert files_under(paths.home / "skills") == []
