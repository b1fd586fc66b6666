"""Packs, through the real command and real git. Every source is a local folder or a loopback server."""

import json
import os
import shutil
import signal
import subprocess
import threading
import tomllib
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pexpect
import pytest

from pi_agent.core.errors import AgentError
from pi_agent.extensions.packs import contents
from pi_agent.extensions.packs.lock import check, without_credentials
from pi_agent.extensions.packs.sources import Source
from pi_agent.extensions.packs.store import Packs
from pi_agent.extensions.trust import Trust
from tests.support import call
from tests.support.skills import put, skill, write
from tests.support.wheels import index_of

DOCUMENT = "---\ndescription: Does {0}.\n---\nHow to do {0}.\n"
NEEDS_TINY = '# /// script\n# dependencies = ["tiny"]\n# ///\nimport tiny\n' + skill("return tiny.VERSION")


def git(folder, *arguments, input=None):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, input=input, capture_output=True, text=True, check=True).stdout.strip()


def commit(folder, files, tag="v1"):
    folder.mkdir(parents=True, exist_ok=True)
    put(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message=Change")
    git(folder, "tag", "--force", tag)
    return git(folder, "rev-parse", "HEAD")


def ok(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def locked(folder):
    return tomllib.loads((folder / "pi-agent.lock").read_text())["packs"]


def listed(pi, **options):
    return json.loads(ok(pi("pack", "list", "--json", **options)))


def stored(pi, **options):
    return Path(listed(pi, **options)[0]["path"])


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def tiny(scratch, *versions):
    return index_of(scratch, {("tiny", version): f"VERSION = '{version}'" for version in versions})


@pytest.fixture
def kit(scratch):
    """A repository whose tag v1 has a tool that answers "one"."""
    commit(scratch / "kit", {"skills/probe.py": skill("return 'one'"), "prompts/hello.md": "Greet $1."})
    return scratch / "kit"


@pytest.fixture
def elsewhere(scratch):
    """The variables of another machine, which has a home of its own."""
    (scratch / "other-home").mkdir()
    return {"HOME": scratch / "other-home"}


@pytest.fixture
def host(scratch):
    """Serves the scratch folder as a plain git host that wants the password `secret`. /stall never answers."""
    stalled, release = threading.Event(), threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/stall"):
                stalled.set()
                release.wait()
            elif self.headers["authorization"] == f"Basic {b64encode(b'me:secret').decode()}":
                super().do_GET()
            else:
                self.send_response(401)
                self.send_header("www-authenticate", 'Basic realm="git"')
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=scratch)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.address, server.stalled = f"127.0.0.1:{server.server_port}", stalled
        yield server
        release.set()
        server.shutdown()


def test_a_tool_that_the_agent_wrote_reaches_a_fresh_clone_under_another_home(pi, server, scratch, elsewhere):
    pi.env |= tiny(scratch, "1.0")
    test = "from skill import probe\n\ndef test_it():\n    assert probe()\n"
    server.script(write("skills/probe/test_it.py", test), write("skills/probe/skill.py", NEEDS_TINY), "Written.")
    ok(pi("-p", "write a tool"))
    assert "Tools: probe" in server.results()[0].text
    ok(pi("pack", "create", "../kit", "probe"))
    assert files_under(scratch / "kit") == ["pi-agent-pack.toml", "skills/probe/skill.py", "skills/probe/test_it.py"]
    head = commit(scratch / "kit", {})

    commit(scratch / "second", {})
    shown = ok(pi("pack", "add", "../kit@v1", "--yes", cwd=scratch / "second"))
    assert "+    return tiny.VERSION" in shown and "installs tiny" in shown and "tiny==1.0" in shown
    [entry] = locked(scratch / "second")
    assert len(entry.pop("sha256")) == 64 and list(entry.pop("hashes")) == ["tiny==1.0"]
    pins = {"probe": ["tiny==1.0"]}
    assert entry == {"name": "kit", "source": "../kit", "ref": "v1", "commit": head, "dependencies": pins}
    commit(scratch / "second", {})

    commit(scratch / "kit", {"skills/probe/skill.py": skill("return 'the tag moved'")})
    tiny(scratch, "2.0")
    git(scratch, "clone", "second", "clone")
    there = partial(pi, cwd=scratch / "clone", env=elsewhere)
    ok(there("pack", "sync", "--yes"))
    assert git(scratch / "clone", "status", "--porcelain") == ""
    shutil.rmtree(scratch / "wheels")
    shutil.rmtree(scratch / "kit")
    server.script(call("probe"), "Called.")
    done = there("-p", "call it")
    assert (done.stdout, server.results()[0].text) == ("Called.\n", "1.0")
    assert "Skipped" not in done.stderr


def test_nothing_runs_or_stays_without_consent(pi, scratch, project, paths):
    pi.env |= tiny(scratch, "1.0")
    put(scratch / "kit", {"skills/probe.py": f"open({str(project / 'ran')!r}, 'w')\n{NEEDS_TINY}"})
    done = pi("pack", "add", "../kit")
    assert done.returncode == 1 and "--yes" in done.stderr and "return tiny.VERSION" in done.stdout
    assert "Resolving" not in done.stderr
    assert files_under(project) == files_under(paths.home / "packs") == []


@pytest.mark.parametrize(("answer", "installed"), [("y", True), ("n", False)])
def test_it_asks_at_a_terminal(pi, kit, project, answer, installed):
    with pexpect.spawn(str(pi.executable), ["pack", "add", str(kit)], cwd=project, env=pi.env, timeout=60) as child:
        child.expect(r"(?s)prompts/hello\.md.*Install kit\?")
        child.sendline(answer)
        child.expect(pexpect.EOF)
    assert (project / "pi-agent.lock").exists() == installed


def test_a_lock_is_not_consent_even_when_the_store_has_the_pack(pi, server, scratch, project, kit):
    ok(pi("pack", "add", "../kit", "--yes"))
    shutil.copytree(project, scratch / "clone")
    there = partial(pi, cwd=scratch / "clone")
    server.script("Hello.")
    assert there("-p", "hi").stderr.count("pack kit, which is not approved. Run `pi-agent pack sync`") == 1
    assert "probe" not in server.tool_names()
    asked = there("pack", "sync")
    assert asked.returncode == 1
    assert ok(there("skills", "run", "probe", "--trust")) == "one\n"
    review = ok(there("trust", "--yes"))
    assert "return 'one'" in review
    assert review.partition("Trust kit?")[0] == asked.stdout.partition("Install kit?")[0]
    assert ok(there("skills", "run", "probe")) == "one\n"
    ok(there("trust", "--revoke"))
    assert there("skills", "run", "probe").returncode == 1


def test_a_pack_that_is_not_synced_is_named_once(pi, project, paths, kit):
    ok(pi("pack", "add", "../kit", "--yes"))
    shutil.rmtree(paths.home / "packs")
    notices = []
    packs = Packs(paths, Trust(paths), notices.append)
    assert packs.roots() == packs.roots() == []
    assert [item.text for item in notices] == ["Skipped the pack kit, which is not synced. Run `pi-agent pack sync`."]
    ok(pi("pack", "sync"))  # what was approved needs no second question
    assert [root.label for root in packs.roots()] == ["pack kit"]


def test_a_change_of_versions_is_shown_and_asked(pi, scratch, project):
    pi.env |= tiny(scratch, "1.0")
    commit(scratch / "kit", {"skills/probe.py": NEEDS_TINY})
    ok(pi("pack", "add", "../kit", "--yes"))
    tiny(scratch, "2.0")
    change = "-probe needs tiny==1.0\n+probe needs tiny==2.0"
    update = pi("pack", "update")
    assert update.returncode == 1 and change in update.stdout
    assert ok(pi("skills", "run", "probe")) == "1.0\n"

    lock = project / "pi-agent.lock"
    pulled = lock.read_text().partition("[packs.hashes]")[0].replace("tiny==1.0", "tiny==2.0")
    lock.write_text(pulled)
    assert "not approved" in pi("skills", "run", "probe").stderr
    sync = pi("pack", "sync")
    assert sync.returncode == 1 and change in sync.stdout
    ok(pi("pack", "sync", "--yes"))
    assert ok(pi("skills", "run", "probe")) == "2.0\n"


def test_versions_are_locked_for_other_systems_too_and_name_no_index(pi, scratch, project):
    pi.env |= index_of(scratch, {("tiny", "1.0"): "", ("mac", "3.0"): ""})
    put(project, {"kit/skill.py": NEEDS_TINY.replace('"tiny"', '"tiny", "mac; sys_platform == \'darwin\'"')})
    ok(pi("pack", "add", project / "kit", "--yes"))
    assert locked(project)[0]["dependencies"] == {"kit": ["mac==3.0 ; sys_platform == 'darwin'", "tiny==1.0"]}
    assert locked(project)[0]["source"] == "./kit"
    assert str(scratch) not in (project / "pi-agent.lock").read_text()


@pytest.mark.parametrize(("wanted", "said"), [("absent", "could not be resolved"), ("-e .", "not a requirement")])
def test_a_dependency_that_fails_installs_nothing(pi, scratch, project, paths, wanted, said):
    put(scratch / "kit", {"skill.py": NEEDS_TINY.replace('"tiny"', f'"{wanted}"')})
    done = pi("pack", "add", "../kit", "--yes", env=tiny(scratch, "1.0"))
    assert done.returncode == 1 and said in done.stderr
    assert files_under(project) == files_under(paths.home / "packs") == []


def test_a_moved_tag_changes_one_project_and_only_after_its_diff(pi, scratch, project, kit):
    ok(pi("pack", "add", f"{kit.as_uri()}@v1", "--yes"))
    shutil.copytree(project, scratch / "twin")
    ok(pi("pack", "sync", "--yes", cwd=scratch / "twin"))
    assert ok(pi("pack", "update")) == "kit is up to date.\n"
    head = commit(kit, {"skills/probe.py": skill("return 'two' # \x1b[8m")})
    before = locked(project)
    declined = pi("pack", "update")
    assert "-    return 'one'\n+    return 'two' # \\x1b[8m" in declined.stdout
    assert (declined.returncode, locked(project)) == (1, before)
    ok(pi("pack", "update", "kit", "--yes"))
    assert locked(project)[0]["commit"] == head
    assert ok(pi("skills", "run", "probe")) == "two\n"
    assert ok(pi("skills", "run", "probe", cwd=scratch / "twin")) == "one\n"
    ok(pi("pack", "update", f"kit@{before[0]['commit'][:8]}", "--yes"))
    assert locked(project)[0]["sha256"] == before[0]["sha256"]


def test_sync_says_why_it_cannot_reproduce_a_pack_and_does_the_others(pi, scratch, kit, elsewhere):
    for name in ("edited", "gone", "kept"):
        put(scratch / name, {"SKILL.md": DOCUMENT.format(name)})
    for name in ("edited", "gone", "kept", "kit"):
        ok(pi("pack", "add", f"../{name}", "--yes"))
    put(scratch / "edited", {"SKILL.md": DOCUMENT.format("more")})
    shutil.rmtree(scratch / "gone")
    shutil.rmtree(kit / ".git")
    commit(kit, {"README.md": "A new history."})
    done = pi("pack", "sync", "--yes", env=elsewhere)
    assert done.returncode == 1
    for reason in ("does not hold the locked content", "is not on this machine", "has no branch, tag or commit"):
        assert reason in done.stderr
    assert [row["name"] for row in listed(pi, env=elsewhere) if row["status"] == "ready"] == ["kept"]


@pytest.mark.parametrize("change", ["edit", "add", "delete", "link", "mode"])
def test_changed_content_in_the_store_is_skipped_until_a_sync(pi, paths, kit, change):
    ok(pi("pack", "add", "../kit", "--user", "--yes"))
    file = stored(pi) / "skills/probe.py"
    before = file.stat()
    {
        "edit": lambda: (file.write_text(skill("return 'two'")), os.utime(file, ns=(0, before.st_mtime_ns))),
        "add": lambda: file.with_name("more.py").write_text(skill("return 1", "more")),
        "delete": file.unlink,
        "link": lambda: file.with_name("more").symlink_to(kit),
        "mode": lambda: file.chmod(0o755),
    }[change]()
    done = pi("skills", "run", "probe", "--trust")
    assert done.returncode == 1
    assert "pack kit, which is changed in the store. Run `pi-agent pack sync --user`" in done.stderr
    assert str(paths.home / "trash") in pi("pack", "sync", "--user").stderr
    assert ok(pi("skills", "run", "probe")) == "one\n"


def test_a_collection_installs_as_it_is(pi, server, scratch):
    files = {f"skills/{place}/SKILL.md": DOCUMENT.format(place) for place in ("pdf", "team/review", "team/old/pdf")}
    files |= {"skills/pdf/run.sh": "#!/bin/sh\necho ran\n", "skills/pdf/a b.txt": b"\xff\r\n$Id$\n"}
    files |= {"skills/shared/notes.md": "Shared.", "template/SKILL.md": "", "README.md": "", "prompts/hi.md": "Hi $1."}
    put(scratch / "acme/skills", files)
    (scratch / "acme/skills/skills/pdf/run.sh").chmod(0o755)
    commit(scratch / "acme/skills", {})
    put(scratch / "acme/skills", {".gitattributes": "* eol=crlf ident export-ignore\n"})
    git(scratch / "acme/skills", "add", ".gitattributes")
    git(scratch / "acme/skills", "commit", "--message=Attributes")
    shown = ok(pi("pack", "add", (scratch / "acme/skills").as_uri(), "--yes"))
    assert "Executable: pdf/run.sh" in shown and "'skills/team/old/pdf': skills/pdf has the same name" in shown
    [row] = listed(pi)
    folder = Path(row["path"], "skills")
    assert row["name"] == "acme-skills"
    assert files_under(folder) == ["pdf/SKILL.md", "pdf/a b.txt", "pdf/run.sh", "review/SKILL.md", "shared/notes.md"]
    assert (folder / "pdf/a b.txt").read_bytes() == b"\xff\r\n$Id$\n"
    server.script(call("bash", command=str(folder / "pdf/run.sh")), "Done.")
    ok(pi("-p", "/hi you"))
    assert "Does team/review." in server.system() and server.user_text() == "Hi you."
    assert server.results()[0].text.strip() == "ran"


@pytest.mark.parametrize("place", ["", "solo/", ".claude/skills/solo/", "plugins/x/skills/solo/"])
def test_a_repository_with_one_skill(pi, scratch, place):
    commit(scratch / "solo", {f"{place}SKILL.md": DOCUMENT.format("it"), f"{place}forms/a.md": ""})
    ok(pi("pack", "add", "../solo", "--yes"))
    assert files_under(stored(pi)) == ["skills/solo/SKILL.md", "skills/solo/forms/a.md"]


def test_skills_can_be_picked(pi, project, kit, elsewhere):
    commit(kit, {"skills/test_probe.py": "", "skills/a/SKILL.md": DOCUMENT.format("a"), "skills/b/SKILL.md": ""})
    assert "Did you mean 'probe'" in pi("pack", "add", "../kit", "--skill", "prob", "--yes").stderr
    ok(pi("pack", "add", "../kit", "--skill", "probe", "--yes"))
    assert files_under(stored(pi)) == ["skills/probe.py", "skills/test_probe.py"]
    ok(pi("pack", "add", "../kit", "--skill", "a", "--yes"))
    ok(pi("pack", "sync", "--yes", env=elsewhere))
    assert files_under(stored(pi, env=elsewhere)) == ["skills/a/SKILL.md", "skills/probe.py", "skills/test_probe.py"]


def test_the_users_packs_load_everywhere_until_removed(pi, scratch, project, paths, kit):
    ok(pi("pack", "add", "../kit", "--user", "--yes"))
    assert files_under(project) == []
    assert ok(pi("skills", "run", "probe", cwd=kit)) == "one\n"
    commit(scratch / "other/kit", {"SKILL.md": DOCUMENT.format("it")})
    assert "--name" in pi("pack", "add", "../other/kit", "--user", "--yes").stderr
    assert "no pack 'kit'" in pi("pack", "remove", "kit").stderr
    ok(pi("pack", "remove", "kit", "--user"))
    assert listed(pi) == [] and pi("skills", "run", "probe").returncode == 1


def test_uncommitted_work_is_taken_as_a_folder(pi, project, kit):
    put(kit, {"skills/probe.py": skill("return 'draft'")})
    assert "No commit holds these files" in ok(pi("pack", "add", "../kit", "--yes"))
    assert "commit" not in locked(project)[0]
    assert ok(pi("skills", "run", "probe")) == "draft\n"


@pytest.mark.parametrize("ref", ["", "@v1"])
def test_links_and_submodules_bring_in_nothing_from_outside(pi, scratch, ref):
    put(scratch, {"private.txt": "private", "kit/common.md": "common", "kit/skills/a/SKILL.md": DOCUMENT.format("a")})
    put(scratch / "kit/skills/a", {"odd\nname": "", ".env": "KEY=1"})
    links = {"out": scratch / "private.txt", "up": "../../..", "loop": "..", "self": "self", "in.md": "../../common.md"}
    for name, target in links.items():
        (scratch / "kit/skills/a" / name).symlink_to(target)
    commit(scratch / "kit", {})
    git(scratch / "kit", "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},skills/a/module")
    git(scratch / "kit", "commit", "--message=Submodule")
    git(scratch / "kit", "tag", "--force", "v1")
    shown = ok(pi("pack", "add", f"../kit{ref}", "--yes"))
    assert all(f"Left out 'skills/a/{name}'" in shown for name in ("out", "up", "loop", "self", "module", "odd\\nname"))
    folder = stored(pi) / "skills/a"
    assert sorted(os.listdir(folder)) == ["SKILL.md", "in.md"]
    assert (folder / "in.md").read_text() == "common" and not (folder / "in.md").is_symlink()


@pytest.mark.parametrize(("names", "said"), [([".."], "refused its files"), ("abcdefghij", "up to 20,000 files")])
def test_a_tree_that_climbs_out_or_multiplies_is_refused(pi, scratch, paths, kit, names, said):
    tree = git(kit, "rev-parse", "HEAD:skills")
    for _ in range(5):
        tree = git(kit, "mktree", input="".join(f"040000 tree {tree}\t{name}\n" for name in names))
    git(kit, "tag", "odd", git(kit, "commit-tree", tree, "-m", "Odd"))
    done = pi("pack", "add", "../kit@odd", "--yes")
    assert done.returncode == 1 and said in done.stderr
    assert list(scratch.rglob("probe.py")) == [kit / "skills/probe.py"]


def test_a_folder_past_the_size_limit_is_refused(pi, kit):
    with open(kit / "prompts/huge.md", "wb") as file:
        file.truncate(contents.MAX_BYTES + 1)
    assert "200 MB" in pi("pack", "add", "../kit", "--yes").stderr


def test_credentials_stay_out_of_the_lock_and_git_never_asks(pi, scratch, project, kit, host, elsewhere):
    git(kit, "update-server-info")
    done = pi("pack", "add", f"http://me:secret@{host.address}/kit/.git@v1", "--yes")
    assert "secret" not in ok(done) + done.stderr
    assert locked(project)[0]["source"] == f"http://{host.address}/kit/.git"
    assert "secret" not in pi("pack", "add", f"http://me:secret@{host.address}/kit/.git@absent").stderr

    put(scratch, {"askpass": f"#!/bin/sh\ntouch {scratch}/asked\n"})
    (scratch / "askpass").chmod(0o755)
    env = pi.env | {"HOME": str(elsewhere["HOME"]), "GIT_ASKPASS": f"{scratch}/askpass"}
    said, code = pexpect.run(f"{pi.executable} pack sync --yes", 60, withexitstatus=True, cwd=project, env=env)
    assert code == 1 and b"terminal prompts disabled" in said and not (scratch / "asked").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_clone_leaves_no_half_installed_pack(pi, project, paths, kit, host, number):
    ok(pi("pack", "add", "../kit", "--yes"))
    before = listed(pi)
    process = pi.start("pack", "add", f"http://{host.address}/stall", "--yes")
    assert host.stalled.wait(60)
    process.send_signal(number)
    assert process.wait(60) == (-number if number == signal.SIGKILL else 130)
    assert listed(pi) == before
    drafts = list((paths.home / "packs").glob(".pi-agent-draft-*"))
    assert len(drafts) == (number == signal.SIGKILL)
    ok(pi("pack", "sync"))
    assert os.listdir(paths.home / "packs") == [before[0]["sha256"]]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *(("source", text) for text in ("--upload-pack=x", "ext::sh -c x", "fd::3", "ssh://-oX=y/z", "-x@h:y", "")),
        *(("source", text) for text in ("https://me:pw@h.test/x", "ftp://h.test/x", "h.test:-x", "./a\nb", "kit")),
        *(("name", text) for text in ("../x", "a/b", "..", "-x", "a\n", "")),
        *(("ref", text) for text in ("--all", "a:b", "a b", "+a")),
        *(("requirement", text) for text in ("--index-url=x", "-e .", "tiny", "tiny>=1", "./x", "a==1\n-r x")),
        *(("requirement", text) for text in ("a==1 ; os_name == 'x' --no-binary a", "a==1 ; -e", "a==1 ; x \\")),
        ("hash", "md5:" + "0" * 64),
        ("commit", "HEAD"),
        ("sha256", "../" * 21 + "a"),
    ],
)
def test_what_a_lock_may_not_say(kind, value):
    with pytest.raises(AgentError, match=f"not a valid {kind}"):
        check(kind, value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"../kit"', '"ext::sh -c x"', "not a valid source"),
        ("version = 1", "version = 3", "Upgrade pi-agent"),
        ("[[packs]]", "<<<<<<< HEAD\n[[packs]]", "not valid TOML"),
        pytest.param("version = 1", "version = " + "[" * 5_000, "not valid TOML", id="nested"),
        ("[[packs]]", "[[packs]]\ntrusted = true", "unknown field `trusted`"),
        ("[[packs]]", "[[packs]]\ndependencies = {probe = ['-e .']}", "not a valid requirement"),
    ],
)
def test_a_bad_lock_is_named_and_left_alone_and_the_agent_starts(pi, server, project, kit, old, new, said):
    ok(pi("pack", "add", "../kit", "--yes"))
    lock = project / "pi-agent.lock"
    lock.write_text(text := lock.read_text().replace(old, new))
    server.script("Hello.")
    for code, done in ((0, pi("-p", "hi")), (1, pi("pack", "sync", "--yes")), (1, pi("pack", "add", "../kit", "-y"))):
        assert (done.returncode, done.stderr.count(str(lock))) == (code, 1) and said in done.stderr
    assert lock.read_text() == text


@pytest.mark.parametrize(
    ("text", "source", "ref"),
    [
        ("git@h.test:a/b.git", "git@h.test:a/b.git", ""),
        ("git@h.test:b.git@v1.2", "git@h.test:b.git", "v1.2"),
        ("https://token@h.test/a/b@feature/x", "https://h.test/a/b", "feature/x"),
        ("https://me:p@ss@h.test/@scope/b", "https://h.test/@scope/b", ""),
        ("ssh://git:pw@h.test:22/a@main", "ssh://git@h.test:22/a", "main"),
    ],
)
def test_sources_as_people_type_them(project, text, source, ref):
    parsed = Source.parse(text, project)
    assert (parsed.public, parsed.ref) == (source, ref)
    assert without_credentials(f"at {source}") == f"at {source}"


def test_create_takes_the_projects_skills_and_never_overwrites(pi, scratch, project):
    assert "no skills" in pi("pack", "create", "../kit").stderr
    own = {"prompts/hi.md": "Hi.", "skills/a/SKILL.md": "", "skills/probe.py": skill("1"), "skills/test_probe.py": ""}
    put(project, own | {"skills/a/.env": "KEY=1", "skills/a/__pycache__/x.pyc": ""})
    assert "no skill or prompt 'absent'" in pi("pack", "create", "../kit", "absent").stderr
    ok(pi("pack", "create", "../kit"))
    put(scratch, {"other/notes.txt": "Mine."})
    assert "is not empty" in pi("pack", "create", "../other", "a", "--yes").stderr
    assert files_under(scratch / "other") == ["notes.txt"]
    assert files_under(scratch / "kit") == ["pi-agent-pack.toml", *own]
