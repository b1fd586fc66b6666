"""Diffs between checkpoints, and taking files from an entry."""

import asyncio
import subprocess
from itertools import pairwise

from pi_agent.session.checkpoints.store import Store
from pi_agent.session.diffs import diff_between, titles_of_changes
from pi_agent.session.taking import take
from tests.session.test_checkpoints import state
from tests.session.test_undo import after_run, bash, sh, undo
from tests.support import call

BEFORE = r"""
printf 'a\nb\nc\n' > text; printf 'x' > no-newline; printf 'a\r\nb\r\n' > crlf; printf '\0\1\2' > binary
printf 'caf\351\n' > latin; echo gone > gone; printf '\0gone' > gone.bin; echo run > script; echo file > to-link
ln -s text link; mkdir folder; echo in > folder/in; echo f > to-folder; : > empty-gone; echo same > same
printf -- '-- a/1\n' > dashes; seq 20 > moved; seq 50 80 > 'edited é'; printf '\0moved' > moved.bin
ln -s one link-leaves; ln -s two link-comes.old; mkdir link-comes; echo below > link-comes/file
"""
AFTER = r"""
printf 'a\nB\nc\nd\n' > text; printf 'y' > no-newline; printf 'a\r\nc\r\n' > crlf; printf '\0\3' > binary
printf 'th\351\n' > latin; rm gone gone.bin to-link link to-folder empty-gone; chmod +x script; ln -s text to-link
ln -s crlf link; rm -r folder; echo now > folder; mkdir to-folder; echo in > to-folder/in; : > empty
printf '\0new' > new.bin; echo odd > 'a "b" \ é'; echo tab > "$(printf 'tab\tand\nline')"; : > 'empty space'
printf '++ b/1\ndiff --git a/0 b/0\n' > dashes; mv moved to-folder/; mv 'edited é' 'new "name"'; echo 81 >> 'new "name"'
mv moved.bin other.bin; chmod +x other.bin
mv link-leaves link-left; mkdir link-leaves; echo under > link-leaves/file
rm -r link-comes; mv link-comes.old link-comes
"""


def git_apply(folder, patch, *options):
    subprocess.run(["git", "apply", "--whitespace=nowarn", *options], cwd=folder, input=patch, check=True)


def test_git_applies_the_patch_of_every_kind_of_change_both_ways(paths, project):
    store = Store(paths)
    paths.home.mkdir(exist_ok=True)
    sh(project, BEFORE)
    before = state(project)
    old = store.save("s")
    sh(project, AFTER)
    after = state(project)
    diff = diff_between(store, old, store.save("s"))

    git_apply(project, diff.patch, "--reverse")
    assert state(project) == before
    git_apply(project, diff.patch)
    assert state(project) == after
    lines = {" ".join(line.split()) for line in diff.stat().split("\n")}
    assert {"text +2 -1", "gone +0 -1, deleted", "new.bin new, binary", "script mode 644 to 755"} <= lines
    assert {"to-folder/moved renamed from moved", 'new "name" +1 -0, renamed from edited é'} <= lines
    assert not {"moved", "edited é", "moved.bin"} & {change.path for change in diff.changes}
    assert "same" not in diff.stat()


def test_the_names_for_the_tree_count_a_rename_once(paths, project):
    store = Store(paths)
    paths.home.mkdir(exist_ok=True)
    trees = [store.save("s")]
    for command in ("seq 9 >a; echo 1 >b", "mv a c; echo 10 >>c; echo 2 >b", "rm b; echo other >d", "mv c a"):
        sh(project, command)
        trees.append(store.save("s"))
    assert titles_of_changes(store, list(pairwise(trees))) == [["a", "b"], ["b", "a → c"], ["b", "d"], ["c → a"]]


def test_among_very_many_files_only_equal_ones_are_renames(paths, project):
    store = Store(paths)
    paths.home.mkdir(exist_ok=True)
    sh(project, 'for n in $(seq 401); do echo "a line that file $n keeps" >old$n; done; echo same >a')
    old = store.save("s")
    sh(project, "for n in $(seq 401); do printf 'a line that file %s keeps\\nx\\n' $n >new$n; done; rm old*; mv a b")
    diff = diff_between(store, old, store.save("s"), counts_only=True)
    assert [change.title for change in diff.changes if change.status == "renamed"] == ["a → b"]


def test_take_brings_only_the_chosen_files_and_spares_those_changed_meanwhile(project):
    async def scenario():
        steps = [bash("mkdir -p d/e; for f in a b c d/e/f; do echo new > $f; done"), "Done."]
        async with after_run(project, *steps) as agent:
            session = agent.session
            end = session.entries[session.head]
            await undo(agent)
            (project / "b").write_text("mine")
            checkpoints = agent._live.checkpoints
            took = await take(session, end, [b"a", b"b", b"d/e/f"], checkpoints, confirm=None, keep_edits=True)
            assert sh(project, "cat a b d/e/f; ls") == "new\nminenew\na\nb\nd\n"
            assert "Kept b (changed by someone else)" in took.report
            await agent.branch(took.way_back, restore_files=True)
            assert sh(project, "cat b; ls") == "mineb\n"

    asyncio.run(scenario())


def test_a_patch_that_only_renames_a_file_of_secrets_gives_no_warning(pi, project, server):
    (project / ".env").write_text("API_TOKEN=abcdefghijklmnop12345\n")
    server.script(call("bash", command="mv .env .env.old"), "Done.")
    pi("-p", "Go.", "--name", "work", "--permissions", "full")
    patch = pi("sessions", "diff", "work")
    assert "rename to .env.old" in patch.stdout and "abcdef" not in patch.stdout and not patch.stderr
    assert "± .env → .env.old" in pi("sessions", "tree", "work").stdout
