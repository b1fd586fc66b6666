"""The packs on this machine, stored by content, and which of them may load."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import msgspec

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice
from pi_agent.core.files import publish, write_atomically
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Root
from pi_agent.extensions.packs.contents import NOT_CONTENT, PackFolder, digest
from pi_agent.extensions.packs.copies import INSTALLERS_LOCKS, WorkingCopies
from pi_agent.extensions.packs.lock import LOCK_FILE, Pack, read_lock
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.tree import Tree
from pi_agent.extensions.trust import Trust

READY = "ready"
NOT_SYNCED = "not synced"
CHANGED = "changed in the store"
NOT_APPROVED = "not approved"


@dataclass(frozen=True)
class LockedPacks:
    """The packs of one lock: the project's, or the user's, which is trusted like all else in the user's folder."""

    paths: Paths
    trust: Trust
    user: bool

    @property
    def file(self) -> Path:
        return (self.paths.home if self.user else self.paths.project) / LOCK_FILE

    @property
    def store(self) -> Path:
        return self.paths.home / "packs"

    @property
    def scope(self) -> str:
        return "user" if self.user else "project"

    @property
    def flag(self) -> str:
        """What a command needs in order to act on this lock."""
        return " --user" if self.user else ""

    @property
    def remedy(self) -> str:
        return f"Run `pi-agent pack sync{self.flag}`."

    def locked(self) -> dict[str, Pack]:
        return read_lock(self.file)

    def root(self, pack: Pack) -> Root:
        """The pack's stored folder, as a place to find skills in."""
        label = f"user pack {pack.name}" if self.user else f"pack {pack.name}"
        return Root(self.store / pack.sha256, label, Rank.PACK, trusted=self.user, pins=pack.pins)

    def status(self, pack: Pack) -> str:
        if not (self.store / pack.sha256).is_dir():
            return NOT_SYNCED
        if not self.is_intact(pack):
            return CHANGED
        return READY if self.is_approved(pack) else NOT_APPROVED

    def is_approved(self, pack: Pack) -> bool:
        return self.user or self.trust.covers(lock_entry(pack))

    def last_approved(self, pack: Pack) -> Pack | None:
        """The version that the user last approved. A project's lock cannot say, as a pull may have changed it."""
        if self.user:
            return self.locked().get(pack.name)
        text = self.trust.last_approved(lock_entry(pack).name).text(LOCK_FILE)
        return msgspec.json.decode(text, type=Pack) if text else None

    def read(self, pack: Pack) -> Tree | None:
        """The stored files, if they are the locked ones."""
        folder = PackFolder(self.store / pack.sha256)
        with suppress(AgentError, OSError):
            tree = folder.read(pack.name, {"": folder.root})
            # Someone may have run an installer in the store. The lock files that it left are the newest, and go first.
            leftovers = [name for name in tree.files if os.path.basename(name) in INSTALLERS_LOCKS]
            leftovers.sort(key=lambda name: (folder.root / name).stat().st_mtime_ns)
            while digest(tree) != pack.sha256 and leftovers:
                tree = tree.only(tree.files.keys() - {leftovers.pop()})
            if digest(tree) == pack.sha256 and not folder.left_out:
                return tree
        return None

    def is_intact(self, pack: Pack) -> bool:
        """Whether the stored files are the locked ones. They are hashed again only if one has been touched."""
        record = self.paths.cache / "packs" / pack.sha256
        seal = _seal(self.store / pack.sha256)
        if record.is_file() and record.read_bytes() == seal:
            return True
        if not self.read(pack):
            return False
        write_atomically(record, seal)
        return True

    def put(self, pack: Pack, draft: Path) -> Path | None:
        """Move a finished draft into the store.

        If the store held a changed copy, which may be someone's work, that goes to the trash. Returns where it went.
        """
        folder = self.store / pack.sha256
        trash = None
        if folder.exists() and not self.is_intact(pack):
            trash = self.paths.new_trash_folder(pack.name)
            shutil.move(folder, trash)
        publish(draft, folder)
        return trash


def lock_entry(pack: Pack) -> Bundle:
    """A lock's entry as something to approve. It covers the pack's content and every dependency's version."""
    return Bundle(f"pack {pack.name}", {LOCK_FILE: msgspec.json.format(msgspec.json.encode(pack, order="sorted"))})


def _seal(folder: Path) -> bytes:
    """A hash of the stat of everything in a folder, which changes whenever any of it is touched."""
    stamps = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not NOT_CONTENT.fullmatch(name)]
        for path in (parent, *(f"{parent}/{name}" for name in names)):
            status = os.lstat(path)
            stamps.append((path, status.st_ino, status.st_size, status.st_mode, status.st_ctime_ns))
    return sha256(repr(stamps).encode()).digest()


class Packs:
    """Tells the loader where the skills of the project's packs and the user's are."""

    def __init__(self, paths: Paths, trust: Trust, emit: Emit) -> None:
        self._locks = [LockedPacks(paths, trust, user=False), LockedPacks(paths, trust, user=True)]
        self._emit = emit
        self._copies = WorkingCopies(paths, emit)
        self._problems: list[str] = []

    def roots(self) -> list[Root]:
        """The folders of the packs that are ready. A pack that is not ready is reported once."""
        roots: dict[str, Root] = {}
        problems = []
        for packs in self._locks:
            if not packs.file.is_file():
                continue
            try:
                packs.trust.reload()
                for pack in packs.locked().values():
                    status = packs.status(pack)
                    if status != READY:
                        problems.append(f"Skipped the pack {pack.name}, which is {status}. {packs.remedy}")
                    elif pack.name not in roots:
                        roots[pack.name] = self._with_copies(pack, packs.root(pack), problems)
            except (AgentError, OSError) as error:
                problems.append(f"Skipped packs: {explain(error)}")
        for problem in problems:
            if problem not in self._problems:
                self._emit(Notice(problem, "warning"))
        self._problems = problems
        return list(roots.values())

    def _with_copies(self, pack: Pack, root: Root, problems: list[str]) -> Root:
        """The root with its working copies. A damaged copy must not switch off the pack, which may have guards."""
        try:
            return replace(root, working_copies=self._copies.of(pack, root.base))
        except OSError as error:
            problems.append(f"The skills of the pack {pack.name} cannot install anything: {explain(error)}")
            return root
