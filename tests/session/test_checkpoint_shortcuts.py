"""What makes checkpoints cheap never changes what they hold."""

import random
import time

import pytest

from pi_agent.session.checkpoints import layout, writing
from pi_agent.session.checkpoints.store import Store
from tests.config.test_identity import sh
from tests.session.test_checkpoints import Work, state

FILL = "git init -q; mkdir d; for n in $(seq 300); do echo hello $n >d/$n; done"
COMMIT = "git add -A 2>/dev/null; git commit -qm files"
ROT13 = "git config {} filter.r.clean 'tr a-z n-za-m'; echo '* filter=r' >{}"
# What happens before and after the commit, and how many of the 300 files must then be read.
CASES = {
    "loose": ("true", "true", 0),
    "packed": ("true", "git gc -q", 0),
    "same size and time": (
        "touch -t 200001010000 d/1",
        "echo HELLO 1 >d/1; touch -t 200001010000 d/1",
        1,
    ),
    "assumed unchanged": ("true", "git update-index --assume-unchanged d/1; echo HELLO 1 >d/1; touch .git/index", 1),
    "autocrlf": (r"git config core.autocrlf true; printf 'a\r\n' >d/1", "git config --unset core.autocrlf", 1),
    "eol": (r"echo '* text' >.gitattributes; printf 'a\r\nb\n' >d/1", "true", 1),
    "a filter": (ROT13.format("", ".gitattributes"), "true", 300),
    "the user's filter, its rule deleted": (ROT13.format("--global", ".gitattributes"), "rm .gitattributes", 300),
    "a filter in info": (ROT13.format("--global", ".git/info/attributes"), "true", 300),
    "an encoding": ("echo 'd/1 working-tree-encoding=IBM037' >.gitattributes", "true", 300),
    "a lost object": ("true", "rm -f .git/objects/$(git rev-parse :d/1 | sed 's|..|&/|')", 1),
    "index format 4": ("true", "git update-index --index-version 4", 300),
    "a split index": ("true", "git update-index --split-index", 300),
    "a torn index": ("true", "head -c 21000 .git/index >i; mv i .git/index", 300),
}


@pytest.fixture
def read(monkeypatch):
    """The paths that a checkpoint has read from the disk."""
    paths = []
    send = writing._send
    monkeypatch.setattr(writing, "_send", lambda *arguments: (paths.append(arguments[2]), send(*arguments)))
    return paths


@pytest.mark.parametrize(("before", "after", "count"), CASES.values(), ids=CASES)
def test_gits_objects_stand_only_for_the_very_same_bytes(paths, project, scratch, read, before, after, count):
    sh(project, f"{FILL}; {before}")
    sh(project, f"{COMMIT}; {after}; git config core.fsmonitor 'touch {scratch}/ran'")
    time.sleep(0.11)
    old = state(project / "d")
    work = Work(paths)
    wreck = "chmod -R u+w .git; find .git/objects -type f -exec sh -c 'for f; do : >$f; done' sh {} +; rm -r d"
    asked, _ = work.prompt(wreck)
    assert sum(path.startswith(b"d/") for path in read) == count
    work.go(asked)
    assert state(project / "d") == old and not (scratch / "ran").exists()


STEPS = [
    *("echo {n} >{f}", "echo {n} >>{f}", "rm -rf {f}", "chmod 6{m}4 {f}", "mv {f} {g}", "ln -sf {g} {f}"),
    *("rm -rf {f}; mkdir {f}; touch {f}/x", "mv {d} {d}.new; mkdir {d}", "git add -f {f}", "git rm -q --cached {f}"),
    *("echo '{i}' >.gitignore", "echo '{i}' >{d}/.gitignore", "echo '{i}' >.git/info/exclude", "git init -q {d}"),
    *("mkdir -p ~/.config/git; echo '{i}' >~/.config/git/ignore", "true"),
]


def test_a_remembered_scan_finds_what_a_fresh_one_does(paths, project, scratch, monkeypatch, read):
    monkeypatch.setattr(layout, "_FINE_TICK", 15_000_000)
    folders = ["a", "a/b", "node_modules"]  # in the last, whatever is ignored is left out
    sh(project, "git init -q; mkdir -p a/b node_modules; for d in a a/b node_modules; do touch $d/1 $d/2 $d/3; done")
    chance = random.Random(1)
    remembering = Store(paths)
    for number in range(40):
        f, g = (f"{chance.choice(folders)}/{chance.randint(1, 3)}" for _ in range(2))
        values = {"d": chance.choice(folders), "i": chance.choice(["", "1", "*", "b/", "2\n3"]), "m": number % 8}
        sh(
            project,
            f"({chance.choice(STEPS).format(n=number % 10, f=f, g=g, **values)}) 2>/dev/null || true; sleep .02",
        )
        pinned = [g.encode()] if number % 3 == 0 else []
        fresh = Store(paths, remembering.folder.with_name(f"fresh-{number}"))
        assert remembering.save("s", pinned) == fresh.save("s", pinned), number
    remembering.save("s")
    read.clear()
    remembering.save("s")
    assert not read
