"""Decides which checkpoint belongs to an entry of a session, and records that."""

from pi_agent.core.messages import ToolResult, User
from pi_agent.session.attempts import ends_an_attempt
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.entries import Checkpoint, Move, Note, TreeEntry
from pi_agent.session.session import Session


def checkpoint_for(session: Session, entry: TreeEntry) -> tuple[str | None, bool]:
    """The checkpoint to restore for an entry, and whether it has the files exactly as they were there.

    The middle of a run has no checkpoint of its own, and gets that of its prompt.
    """
    last = entry
    for later in session.entries.values():  # only first children, as any other came after a move
        if later is entry or later.parent == last.id:
            if later is not entry and isinstance(later, ToolResult):
                break
            last = later
            if last.id in session.checkpoints:
                return session.checkpoints[last.id], True
    exact = True
    for earlier in reversed(session.path_to(entry.id)):
        if earlier.id in session.checkpoints or (isinstance(earlier, User) and not earlier.steer):
            return session.checkpoints.get(earlier.id), exact
        exact &= not isinstance(earlier, ToolResult)
    return None, True


async def remember_files(session: Session, checkpoints: Checkpoints, present: str | None = None) -> None:
    """At the end of a branch, make the present files its own. `present` is their checkpoint, if there is one yet."""
    await checkpoints.settle()
    if _is_own_tip(session, checkpoints):
        present = present or await checkpoints.take(session)
        if present:
            _update_tip(session, present)


def holder_of(session: Session, tree: str) -> str:
    """An entry that brings back this checkpoint: the present one, or else a new note."""
    here = session.head
    if here and session.checkpoints.get(here) == tree and not isinstance(session.entries[here], User):
        return here
    return set_aside(session, here, tree, "The files from before a restore")


def _is_own_tip(session: Session, checkpoints: Checkpoints) -> bool:
    """Whether the session is at the end of a branch, with that branch's files. Elsewhere it is passing through."""
    tip = session.entries.get(session.head or "")
    if not tip or isinstance(tip, User) or not session.with_files:  # a prompt's checkpoint is from before it
        return False
    if ends_an_attempt(tip):  # it keeps the files that were checked, whatever is edited after it is picked
        return False
    is_leaf = all(entry.parent != tip.id for entry in session.entries.values())
    return is_leaf and checkpoints.took_here(session, checkpoint_for(session, tip)[0])


def _update_tip(session: Session, tree: str) -> None:
    """Give the branch's last entry these files. Its earlier ones go to a note beside it, so that it stays the last."""
    tip = session.entries[session.head or ""]
    earlier = session.checkpoints.get(tip.id, tree)
    if earlier != tree:
        set_aside(session, tip.parent, earlier, f"Earlier files of {tip.id}")
    session.append(Checkpoint(tip.id, tree))


def set_aside(session: Session, parent: str | None, tree: str, text: str) -> str:
    """Add a silent note below `parent` that holds this checkpoint, without moving. Returns its id."""
    back = Move(session.head, session.with_files)
    session.append(Move(parent))
    note = session.append(Note(text, silent=True, kind="files"))
    session.extend([Checkpoint(note.id, tree), back])
    return note.id
