"""What makes checkpoints cheap never changes what they hold."""

import random
import time

import pytest

from pi_agent.session.checkpoints import layout, stat_index, writing
from pi_agent.session.checkpoints.store import Store
from tests.config.test_identity import sh
from tests.session.test_checkpoints import Work, state

FILL = "git init -q; mkdir d; for n in $(seq 300); do echo hello $n >d/$n; done"
COMMIT = "git add -A 2>/dev/null; git commit -qm files; git repack -dq"
ROT13 = "git config {} filter.r.clean 'tr a-z n-za-m'; echo '* filter=r' >{}"
LOOSE = ".git/objects/$(git rev-parse :d/1 | sed 's|..|&/|')"
# What happens before and after the commit, and how many of the 300 files must then be read.
CASES = {
    "packed": ("true", "true", 0),
    "a loose object": ("true", "echo new >d/1; sleep .02; git add d/1; sleep .02; touch .git/index", 1),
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
    "a lost object": ("true", f"echo new >d/1; git add d/1; touch .git/index; rm -f {LOOSE}", 1),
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


# Each is done to a folder of its own. Where it can, it keeps the file's size and its time of writing.
HIDDEN_CHANGES = [
    "echo B >f; touch -r g f",
    "cp -p f h; echo B >h; touch -r g h; mv h f",
    "chmod 600 f",
    "ln f {outside}; echo B >{outside}; touch -r g f",
    "rm f; ln -s g f",
    "rm f; mkdir f",
    "echo B >'odd \"\n\377'",
    "echo B >empty",
    "echo B >future; touch -t 209001010000 future",
]


def test_git_compares_the_files_of_a_large_project_and_misses_no_change(paths, project, scratch, monkeypatch):
    monkeypatch.setattr(stat_index, "MIN_FILES", 1)
    folders = [project / name for name in ["same", "same/below", *map(str, range(len(HIDDEN_CHANGES)))]]
    for folder in folders:
        folder.mkdir()
        sh(folder, "echo A | tee f g future 'odd \"\n\377'; touch -r g f; touch empty; touch -t 209001010000 future")
    looked_at = []
    look = layout.Files.if_unchanged
    monkeypatch.setattr(layout.Files, "if_unchanged", lambda *given: (looked_at.append(given[2]), look(*given))[1])
    store = Store(paths)
    fresh = (Store(paths, store.folder.with_name(f"fresh-{number}")) for number in range(99))

    time.sleep(0.11)
    store.save("s")
    sh(project / "same", "echo C >f; touch -r g f")  # within the same second, which git may not see
    assert store.save("s") == next(fresh).save("s")

    time.sleep(2)
    store.save("s")
    looked_at.clear()
    tree = store.save("s")
    assert not looked_at

    for folder, change in zip(folders[2:], HIDDEN_CHANGES, strict=True):
        sh(folder, change.format(outside=scratch / "link"))
    changed = store.save("s")
    assert changed == next(fresh).save("s")
    assert len({path.partition(b"/")[0] for path in store.differences(tree, changed)}) == len(HIDDEN_CHANGES)
    assert b"2/" in looked_at and b"same/" not in looked_at
