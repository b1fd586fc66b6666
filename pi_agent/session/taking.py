"""Brings chosen files from any entry into the project. The session stays on its branch, and records that."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Ask
from pi_agent.core.messages import User
from pi_agent.session.branching import tree_at, way_back_to
from pi_agent.session.checkpoints.changes import Change
from pi_agent.session.checkpoints.listing import first_few, is_folder
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.rewind import TAKE, TAKE_ALL, Rewind
from pi_agent.session.entries import Checkpoint, Note, TreeEntry
from pi_agent.session.notes import note_kind
from pi_agent.session.session import Session

_OPENING = "The user took files from another point of this session"
_NAMED = 40


@dataclass
class Took:
    """What `take` did.

    Attributes:
        taken: The changes that were made. Empty if the user declined, or if the files were the same.
        kept: The chosen files that were left alone, each with the reason.
        way_back: The entry that holds the files from before.
    """

    report: str
    taken: list[Change] = field(default_factory=list)
    kept: list[Change] = field(default_factory=list)
    way_back: str | None = None


async def take(
    session: Session,
    entry: TreeEntry,
    paths: Collection[bytes],
    checkpoints: Checkpoints,
    *,
    confirm: Ask | None,
    keep_edits: bool = False,
) -> Took:
    """Make these files and folders as they were at `entry`, which deletes those that were not there.

    `paths` are relative to the project, and b"." is all of it. No `confirm` means yes. With `keep_edits`, a file that
    someone else has changed since is kept, unless the user says otherwise. The model is told, and it can be undone.
    """
    await checkpoints.settle()
    tree = tree_at(session, entry, checkpoints)
    rewind = Rewind(checkpoints, session, tree, only=paths, everything=not keep_edits)
    await rewind.look()
    source = session.labels.get(entry.id, entry.id)
    if confirm and (rewind.changes_anything or rewind.others):
        answer = await confirm(rewind.take_question(source))
        if answer not in (TAKE, TAKE_ALL):
            return Took("Nothing was changed.")
        rewind.everything |= answer == TAKE_ALL
        await rewind.look()  # the user may have edited meanwhile
    kept = [change for change in rewind.changes if change.kept]
    remark = f" Kept {first_few([change.explained for change in kept], _NAMED)}." if kept else ""
    if not rewind.changes_anything:
        reason = remark or f" Those files are already as at {source}."
        return Took(f"Nothing was changed.{reason}", kept=kept)

    way_back = _hold_present(session, rewind.present)
    remedy = way_back_to(session, way_back)
    try:
        await rewind.run()
    except OSError as error:
        raise AgentError(f"Only some files were taken: {explain(error)}.\n{remedy}") from None
    taken = [change for change in rewind.changes if not change.kept]
    names = _names(taken)
    text = f"{_OPENING}, {source}: {names}. Read them again before you rely on them."
    note = session.append(Note(text, kind="take", title=f"Took from {source}: {names}"))
    if rewind.result:
        session.append(Checkpoint(note.id, rewind.result))
    return Took(f"Took from {source}: {names}.{remark}\n{remedy}", taken, kept, way_back)


def is_take(entry: TreeEntry) -> bool:
    """Whether the entry records a `take`. Its parent then holds the files from before."""
    return note_kind(entry) == "take"


def in_project(names: Sequence[str], cwd: Path, project: Path) -> list[bytes]:
    """Paths as the user typed them in `cwd`, as a checkpoint names them."""
    return [os.fsencode(os.path.relpath(cwd / os.path.expanduser(name), project)) for name in names]


def _hold_present(session: Session, tree: str) -> str:
    """Make the position an entry whose files are the present ones."""
    here = session.entries.get(session.head or "")
    if not here or isinstance(here, User) or session.checkpoints.get(here.id) != tree:
        here = session.append(Note("The files from before some were taken", silent=True, kind="files"))
        session.append(Checkpoint(here.id, tree))
    session.sync()
    return here.id


def _names(changes: list[Change]) -> str:
    files = [change for change in changes if not is_folder(change.then or change.now)] or changes
    return first_few([change.name if change.then else f"{change.name} (deleted)" for change in files], _NAMED)
