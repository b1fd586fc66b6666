"""What changed between two checkpoints: the files, their counts, and a patch that `git apply` takes."""

import re
import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pi_agent.core.events import ChangedFile, FileStatus
from pi_agent.session.checkpoints.journal import Pinned, read_events, since
from pi_agent.session.checkpoints.listing import LARGE, Sides, Stored, folders_above, is_folder, shown, was_left_out
from pi_agent.session.checkpoints.store import Store

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# Git compares each new file with each deleted one. At its own limit, 1,000 of each, that takes seconds.
_FIND_RENAMES = ["--find-renames", "-l400"]
_PAIR_OF_TREES = re.compile(rb"(?m)^\w{40} \w{40}\n")
_COUNTS = re.compile(rb"(\S+)\t(\S+)\t(?:(\d+) => )?(\d+)")  # lines added and removed, any former name, and the name


@dataclass
class FileDiff:
    """One file that differs. A side is None where there is no such file.

    Attributes:
        patch: Its part of a patch, with the true values of any secrets. Empty if only counts were asked for.
        renamed_from: The path of its old side, if that is another.
    """

    path: bytes
    old: Stored | None
    new: Stored | None
    added: int = 0
    removed: int = 0
    binary: bool = False
    patch: bytes = b""
    renamed_from: bytes = b""

    @property
    def old_path(self) -> bytes:
        return self.renamed_from or self.path

    @property
    def name(self) -> str:
        return shown(self.path)

    @property
    def status(self) -> FileStatus:
        if self.renamed_from:
            return "renamed"
        if not self.old:
            return "new"
        return "changed" if self.new else "deleted"

    @property
    def is_stored(self) -> bool:
        """False for a file that was too large for a checkpoint, so that only the fact of its change is known."""
        return all(side.mode for side in (self.old, self.new) if side)

    @property
    def fits_a_patch(self) -> bool:
        return self.is_stored and not self.path.startswith(b"../")

    @property
    def facts(self) -> str:
        """What its lines do not show, such as "new, binary"."""
        facts: list[str] = []
        if self.renamed_from:
            facts.append(f"renamed from {shown(self.renamed_from)}")
        elif self.status != "changed":
            facts.append(self.status)
        if not self.is_stored:
            return ", ".join([*facts, "too large to store"])
        if self.binary:
            facts.append("binary")
        if any(stat.S_ISLNK(side.mode) for side in (self.old, self.new) if side):
            facts.append("link")
        elif self.old and self.new and self.old.mode != self.new.mode:
            facts.append(f"mode {stat.S_IMODE(self.old.mode):o} to {stat.S_IMODE(self.new.mode):o}")
        return ", ".join(facts)

    @property
    def hunks(self) -> list[str]:
        """The lines of its patch without the headers. They are not yet safe to print."""
        parts = re.findall(rb"^@@ .*\n(?:[-+ \\].*\n)*", self.patch, re.MULTILINE)
        return b"".join(parts).decode(errors="backslashreplace").split("\n")[:-1]


@dataclass
class Diff:
    """The files that differ between two states of the project."""

    files: list[FileDiff] = field(default_factory=list)

    @property
    def changes(self) -> list[ChangedFile]:
        """The files and their counts, with none of their content."""
        return [
            ChangedFile(file.name, file.status, file.added, file.removed, file.binary, shown(file.renamed_from))
            for file in self.files
        ]

    @property
    def patch(self) -> bytes:
        return b"".join(file.patch for file in self.files if file.fits_a_patch)

    def stat(self) -> str:
        """A line for each file, and their sum."""
        width = min(50, max((len(file.name) for file in self.files), default=0))
        lines = [f"{file.name:{width}}  {describe(file)}" for file in self.files]
        return "\n".join([*lines, ChangedFile.total(self.changes)])


def describe(file: FileDiff) -> str:
    """A file's counts and facts, such as "+3 -0, new"."""
    if not file.added and not file.removed:
        return file.facts
    counts = f"+{file.added:,} -{file.removed:,}"
    return ", ".join(filter(None, [counts, file.facts]))


def diff_between(store: Store, old: str, new: str, session_id: str = "", *, counts_only: bool = False) -> Diff:
    """The way from one checkpoint to another. It runs git, so call it in a thread.

    With `session_id`, it includes the files that the session's file tools replaced where no checkpoint looks.
    """
    sides = changed_files(store.sides([(old, new)])[0])
    if session_id and sides:
        _add_originals(store, session_id, (old, new), sides)
    return compare(store, sides, counts_only=counts_only)


def changed_files(sides: Mapping[bytes, Sides]) -> dict[bytes, Sides]:
    """Of the paths that differ, the files: no folders, nothing of git's, and none that only came in view."""
    unseen = {path for path, pair in sides.items() if any(side and not side.mode for side in pair)}
    files = {}
    for path, (old, new) in sides.items():
        pair = (_as_file(old), _as_file(new))
        is_gits = b".git" in path.split(b"/")
        if any(pair) and not is_gits and unseen.isdisjoint(folders_above(path)):
            is_known = all(side.mode or side.reason == LARGE for side in (old, new) if side)
            if is_known:
                files[path] = pair
    return files


def compare(store: Store, sides: Mapping[bytes, Sides], *, counts_only: bool = False) -> Diff:
    """The diff of these files, each given as it was and as it becomes."""
    files = _files_of(sides)
    options = ["--numstat"] if counts_only else ["--numstat", "--patch", "--binary", "--full-index"]
    inside = [file for file in files if file.fits_a_patch]
    outside = [file for file in files if file.is_stored and not file.fits_a_patch]
    _fill_in(store, [inside], [*options, *_FIND_RENAMES])
    _fill_in(store, [outside], options)  # a patch leaves these out, so none may be half of a rename
    return _without_former_paths(files)


def titles_of_changes(store: Store, pairs: list[tuple[str, str]]) -> list[list[str]]:
    """For each pair of checkpoints, the files that differ, with a rename as one. Many cost little more than one."""
    lists = [_files_of(changed_files(sides)) for sides in store.sides(pairs)]
    _fill_in(store, [_perhaps_renamed(files) for files in lists], ["--numstat", "--diff-filter=R", *_FIND_RENAMES])
    return [[change.title for change in _without_former_paths(files).changes] for files in lists]


def _files_of(sides: Mapping[bytes, Sides]) -> list[FileDiff]:
    files = [FileDiff(path, _as_file(old), _as_file(new)) for path, (old, new) in sorted(sides.items())]
    return [file for file in files if file.old != file.new]


def _perhaps_renamed(files: list[FileDiff]) -> list[FileDiff]:
    """The new and the deleted files, if there are some of each."""
    halves = [file for file in files if file.fits_a_patch and file.status != "changed"]
    return halves if {file.status for file in halves} == {"new", "deleted"} else []


def _without_former_paths(files: list[FileDiff]) -> Diff:
    former_paths = {file.renamed_from for file in files}
    return Diff([file for file in files if file.path not in former_paths])


def _fill_in(store: Store, lists: Sequence[list[FileDiff]], options: list[str]) -> None:
    """Have git compare the files of each list, and give them what it finds."""
    lists = [files for files in lists if files]
    if lists:
        for files, output in zip(lists, _run_git(store, lists, options), strict=True):
            _read_output(files, output)


def _read_output(files: list[FileDiff], output: bytes) -> None:
    """Give each file its counts and its patch. A new file that git finds renamed gets the deleted one's old side."""
    counts, *patches = re.split(rb"^diff --git ", output, flags=re.MULTILINE)
    for added, removed, former_number, number in _COUNTS.findall(counts):
        file = files[int(number)]
        if former_number:
            former = files[int(former_number)]
            file.renamed_from = former.path
            file.old = former.old
        file.binary = added == b"-"
        if not file.binary:
            file.added = int(added)
            file.removed = int(removed)
    for patch in patches:  # a file that became a link has two
        names = patch.partition(b"\n")[0]
        file = files[int(names.rpartition(b"/")[2])]
        file.patch += _with_names(patch, file)


def _as_file(side: Stored | None) -> Stored | None:
    return None if is_folder(side) else side


def _add_originals(store: Store, session_id: str, trees: tuple[str, str], sides: dict[bytes, Sides]) -> None:
    """Where a checkpoint left a file out, use the copy that a file tool made before it first replaced it."""
    events = read_events(store.journal_of(session_id))
    for index, tree in enumerate(trees):
        pins = [event for event in since(events, tree) if isinstance(event, Pinned) and event.path in sides]
        pins = [pin for pin in pins if pin.tree != _EMPTY_TREE and store.has(session_id, pin.tree)]
        if not pins:
            continue
        listing = store.listing(tree)
        for pin in pins:
            if was_left_out(listing, pin.path):
                original = store.listing(pin.tree).get(pin.path)
                old, new = sides[pin.path]
                sides[pin.path] = (original, new) if index == 0 else (old, original)


def _run_git(store: Store, lists: Sequence[list[FileDiff]], options: list[str]) -> list[bytes]:
    """For each list, have git compare two flat trees, in which each file is named by its number.

    The store is only read.
    """
    rows: list[bytes] = []
    for files in lists:
        rows += [*(_tree_row(file.old, number) for number, file in enumerate(files)), b"\n"]
        rows += [*(_tree_row(file.new, number) for number, file in enumerate(files)), b"\n"]
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
        with store.git.start("mktree", "--batch", "--missing", **variables) as process:
            trees = process.communicate(b"".join(rows))[0].split()
        pairs = [b"%s %s\n" % pair for pair in zip(trees[::2], trees[1::2], strict=True)]
        with store.git.start("diff-tree", "--stdin", *options, **variables) as process:
            output = process.communicate(b"".join(pairs))[0]
    return _PAIR_OF_TREES.split(output)[1:]


def _tree_row(side: Stored | None, number: int) -> bytes:
    if not side:
        return b""
    mode = 0o100755 if side.mode & stat.S_IXUSR else 0o100644
    if stat.S_ISLNK(side.mode):
        mode = stat.S_IFLNK
    return b"%o blob %s\t%09d\n" % (mode, side.blob, number)  # in order, so that equal files are paired in order


def _with_names(patch: bytes, file: FileDiff) -> bytes:
    """Put the file's names in place of its numbers."""
    old = _quoted(b"a/" + file.old_path)
    new = _quoted(b"b/" + file.path)
    header, mark, hunks = patch.partition(b"\n@@ ")
    lines = [b"diff --git %s %s" % (old, new), *header.split(b"\n")[1:]]
    for index, line in enumerate(lines):
        if line.startswith(b"--- a/"):
            lines[index] = b"--- " + old
        elif line.startswith(b"+++ b/"):
            lines[index] = b"+++ " + new
        elif line.startswith(b"rename from "):
            lines[index] = b"rename from " + _quoted(file.old_path)
        elif line.startswith(b"rename to "):
            lines[index] = b"rename to " + _quoted(file.path)
    if file.renamed_from and file.old and stat.S_ISLNK(file.old.mode):
        # Unless it is told that a link is leaving, `git apply` refuses to put a folder in its place.
        lines[1:1] = [b"old mode 120000", b"new mode 120000"]
    return b"\n".join(lines) + mark + hunks


def _quoted(name: bytes) -> bytes:
    """A name as git writes it: in quotes, if it holds more than plain characters."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped
