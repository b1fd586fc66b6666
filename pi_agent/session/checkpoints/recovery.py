"""Brings back the branches, tags and stashes that a repository had at a checkpoint. It never moves or deletes one."""

import os
import re
from contextlib import suppress

from pi_agent.core.errors import AgentError
from pi_agent.core.files import write_atomically
from pi_agent.session.checkpoints.commits import MAX_COPIED_BYTES, Mirrors, Refs, link_or_copy
from pi_agent.session.checkpoints.listing import COMMITS, Listing, shown
from pi_agent.session.checkpoints.restore import make_folders
from pi_agent.session.checkpoints.store import Store

_STASH_LOG = b"logs/refs/stash"
_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"


class RepositoryRecovery:
    """One repository, as a checkpoint knew it and as it is now."""

    def __init__(self, store: Store, tree: str, path: bytes, then: Refs) -> None:
        self.path = path  # of its git folder
        self._store = store
        self._tree = tree
        self._then = then
        self._folder = store.locate(path)

    def lost(self) -> list[str]:
        """The names of what the repository had then, and does not lead to now."""
        now = Refs.read(self._folder)
        names = [_short(name) for name in self._lost_refs(now)]
        return names + [_stash_name(line) for line in self._lost_stashes(now)]

    def recover(self) -> list[str]:
        """Put back all that is lost, and return a line about each."""
        now = Refs.read(self._folder)
        lost = self._lost_refs(now)
        stashes = self._lost_stashes(now)
        self._link_objects()
        self._require([*lost.values(), *(line.split()[1] for line in stashes)])
        lines = []
        if _targets(now):
            lines += [self._add_ref(name, target, now) for name, target in lost.items()]
            self._add_stashes(stashes, now)
        else:
            self._refill()
            lines += [_short(name) for name in lost]
        return lines + [_stash_name(line) for line in stashes]

    def _lost_refs(self, now: Refs) -> dict[bytes, bytes]:
        """The refs whose commits are no longer reached by that name, or by its spare name."""
        present = _targets(now)
        lost = {}
        for name, target in _targets(self._then).items():
            heirs = [present[heir] for heir in present if heir == name or heir.startswith(_spare_name(name))]
            if name == b"HEAD":
                heirs = list(set(present.values()))
            if not any(self._leads_to(heir, target) for heir in heirs):
                lost[name] = target
        return lost

    def _lost_stashes(self, now: Refs) -> list[bytes]:
        present = {line.split()[1] for line in _stashes(now)}
        return [line for line in _stashes(self._then) if line.split()[1] not in present]

    def _leads_to(self, tip: bytes, commit: bytes) -> bool:
        if tip == commit:
            return os.path.isdir(self._folder / "objects")
        try:
            self._git("merge-base", "--is-ancestor", commit.decode(), tip.decode())
        except AgentError:
            return False
        return True

    def _link_objects(self) -> None:
        """Put back the object files that the checkpoint's mirror holds and the repository lacks."""
        make_folders(self._folder / "objects")
        for file in Mirrors(self._store.git, self._store.project, self.path).objects_of(self._tree):
            target = self._folder / "objects" / file.parent.name / file.name
            if not os.path.lexists(target):
                make_folders(target.parent)
                link_or_copy(str(file), str(target))
        for name in (b"shallow", b"objects/info/alternates"):
            if name in self._then.files and not (self._folder / os.fsdecode(name)).exists():
                self._write(name, self._then.files[name])

    def _require(self, commits: list[bytes]) -> None:
        """Raise AgentError if any commit lacks objects, as a ref to it would break the repository.

        Our git can check only SHA-1 objects.
        """
        for commit in (commit.decode() for commit in commits if len(commit) == 40):
            try:
                self._git("rev-list", "--quiet", "--objects", "--missing=allow-promisor", "--no-walk", commit)
            except AgentError:
                raise AgentError(
                    f"No branch was changed, as the checkpoint lacks objects of {commit[:12]}. From a project on "
                    f"another file system than the agent's home, only {MAX_COPIED_BYTES / 1e6:g} MB of them are kept."
                ) from None

    def _refill(self) -> None:
        """Give a repository with no commit its old refs, HEAD and reflogs. It has nothing to lose."""
        make_folders(self._folder / "refs")
        for name, data in self._then.files.items():
            self._write(name, data)
        targets = _targets(self._then)
        head = self._then.files.get(b"HEAD", b"").removeprefix(b"ref: ").strip()
        commit = targets.get(head) or targets.get(b"HEAD")
        if commit and not os.path.lexists(self._folder / "index"):
            with suppress(AgentError):  # `git reset` makes an index too
                self._git("read-tree", commit.decode(), GIT_INDEX_FILE=str(self._folder / "index"))

    def _add_ref(self, name: bytes, target: bytes, now: Refs) -> str:
        """Write a ref, under a spare name if its own is taken. Returns a line about it."""
        taken = [other + b"/" for other in _targets(now)]
        clashes = any(other.startswith(name + b"/") or (name + b"/").startswith(other) for other in taken)
        if name != b"HEAD" and not clashes:
            self._write(name, target + b"\n")
            return _short(name)
        spare = _spare_name(name)
        number = 1
        while spare + b"/" in taken:
            number += 1
            spare = b"%s-%d" % (_spare_name(name), number)
        self._write(spare, target + b"\n")
        return f"{_short(name)}, as {_short(spare)}"

    def _add_stashes(self, lines: list[bytes], now: Refs) -> None:
        """Add stashes below the present ones, so that `git stash pop` still takes the same."""
        if lines:
            log = [*lines, *_stashes(now)]
            self._write(_STASH_LOG, b"\n".join(log) + b"\n")
            self._write(b"refs/stash", log[-1].split()[1] + b"\n")

    def _write(self, name: bytes, data: bytes) -> None:
        path = self._folder / os.fsdecode(name)
        make_folders(path.parent)
        write_atomically(path, data, 0o666)

    def _git(self, *arguments: str, **variables: str) -> None:
        places = {"GIT_OBJECT_DIRECTORY": str(self._folder / "objects")}
        if (self._folder / "shallow").is_file():
            places["GIT_SHALLOW_FILE"] = str(self._folder / "shallow")
        self._store.git.run(*arguments, timeout=None, **places, **variables)


def recoveries(store: Store, tree: str, listing: Listing) -> list[RepositoryRecovery]:
    """A recovery for each repository in a checkpoint."""
    notes = {path: item.note for path, item in listing.items() if item.reason == COMMITS}
    return [
        RepositoryRecovery(store, tree, os.path.dirname(path), Refs.from_note(note))
        for path, note in sorted(notes.items())
    ]


def _targets(refs: Refs) -> dict[bytes, bytes]:
    """The commit of each branch and tag, and of a HEAD that is on no branch."""
    packed = re.findall(rb"^(%s) (refs/\S+)$" % _ID, refs.files.get(b"packed-refs", b""), re.MULTILINE)
    targets = {name: target for target, name in packed}
    targets |= {name: data.strip() for name, data in refs.files.items() if re.fullmatch(_ID, data.strip())}
    wanted = re.compile(rb"HEAD|refs/(heads|tags|notes)/.+")
    return {name: target for name, target in targets.items() if wanted.fullmatch(name) and b".." not in name}


def _stashes(refs: Refs) -> list[bytes]:
    return re.findall(rb"^%s %s .*$" % (_ID, _ID), refs.files.get(_STASH_LOG, b""), re.MULTILINE)


def _spare_name(name: bytes) -> bytes:
    """The name under which a ref comes back if its own is taken."""
    if name == b"HEAD":
        return b"refs/heads/recovered/detached"
    _, kind, rest = name.split(b"/", 2)
    return b"refs/%s/recovered/%s" % (kind, rest)


def _short(name: bytes) -> str:
    return shown(name.replace(b"refs/heads/", b"branch ", 1).replace(b"refs/tags/", b"tag ", 1))


def _stash_name(line: bytes) -> str:
    message = line.partition(b"\t")[2]
    return f'stash "{shown(message[:60])}"'
