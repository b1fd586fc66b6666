"""Moves to another entry of a session, and takes the project's files along if asked."""

from dataclasses import dataclass, field

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Ask, Question
from pi_agent.core.messages import ToolResult, User, text_of
from pi_agent.session.checkpoints import Checkpoints
from pi_agent.session.entries import Checkpoint, Move, Note, TreeEntry
from pi_agent.session.restore import Change
from pi_agent.session.session import Session

RESTORE, KEEP = "Restore the files", "Keep the files as they are"
_LISTED = 200


@dataclass
class Branched:
    moved: bool = True  # False if the user dismissed the question, and then nothing has changed
    text: str = ""  # of the chosen user message, for the editor
    left: list[TreeEntry] = field(default_factory=list)  # what was on the path and no longer is
    restored: list[Change] = field(default_factory=list)
    way_back: str | None = None  # the entry that holds the files as they were before the restore
    report: str = ""  # one line on what became of the files, if a restore was asked for


async def branch(
    session: Session, entry: TreeEntry, checkpoints: Checkpoints, *, restore_files: bool, confirm: Ask | None
) -> Branched:
    """Continue from just before a user message, or just after any other entry. No `confirm` means yes."""
    await checkpoints.settle()
    position = entry.parent if isinstance(entry, User) else entry.id
    staying = {item.id for item in session.path_to(position)}
    result = Branched(left=[item for item in session.path_to(session.head) if item.id not in staying])
    result.text = text_of(entry.content) if isinstance(entry, User) else ""

    tree, exact = checkpoint_for(session, entry) if restore_files else (None, True)
    present = await checkpoints.take(session) if tree and checkpoints.has(tree) else None
    changes = await checkpoints.compare(present, tree) if present and tree else []
    moment = "at that point" if exact else "before that prompt"
    if restore_files:
        result.report = (
            f"The files are as they were {moment}." if present else "No checkpoint, so no file was restored."
        )
    if confirm and any(not change.kept for change in changes):
        answer = await confirm(
            Question(f"Restore the files as they were {moment}?", [RESTORE, KEEP], describe(changes))
        )
        if answer is None:
            return Branched(moved=False)
        present = await checkpoints.take(session)  # the user may have edited while the question was open
        changes = await checkpoints.compare(present, tree) if answer == RESTORE and present and tree else []
        result.report = result.report if changes else "The files were left as they are."

    if tree and present and changes:
        result.restored, result.way_back = changes, _remember(session, present)
        session.sync()
        try:
            await checkpoints.restore(changes, tree)
        except OSError as error:
            remedy = f"Restore entry {result.way_back} to undo what was done."
            raise AgentError(f"The restore stopped at {explain(error)}. {remedy}") from None
        result.report = f"Restored the files as they were {moment}. To undo that, restore entry {result.way_back}."
    elif _is_unrecorded_tip(session) and (present := present or await checkpoints.take(session)):
        _remember(session, present)
    session.append(Move(position))
    return result


def checkpoint_for(session: Session, entry: TreeEntry) -> tuple[str | None, bool]:
    """The tree to restore for an entry, and whether it is exact. In mid-run there is only the prompt's."""
    same_files = {entry.id}
    for later in session.entries.values():
        if later is entry or (later.parent in same_files and not isinstance(later, ToolResult)):
            if later.id in session.checkpoints:
                return session.checkpoints[later.id], True
            same_files.add(later.id)
    exact = True
    for earlier in reversed(session.path_to(entry.id)):
        if earlier.id in session.checkpoints or (isinstance(earlier, User) and not earlier.steer):
            return session.checkpoints.get(earlier.id), exact
        exact &= not isinstance(earlier, ToolResult)
    return None, True


def describe(changes: list[Change]) -> str:
    more = [f"and {len(changes) - _LISTED:,} more"] if len(changes) > _LISTED else []
    return "\n".join([*map(str, changes[:_LISTED]), *more])


def _is_unrecorded_tip(session: Session) -> bool:
    """Only there are the files sure to belong to the branch. Elsewhere the user may just have passed through."""
    is_tip = session.head is not None and all(entry.parent != session.head for entry in session.entries.values())
    return is_tip and session.head not in session.checkpoints


def _remember(session: Session, tree: str) -> str:
    """Tie the present files to the place that is being left, so that no other checkpoint is lost by it."""
    here = session.head
    if here is None or isinstance(session.entries[here], User):  # a prompt's checkpoint is from before it
        here = session.append(Note("The conversation was left here for a while.")).id
    elif (earlier := session.checkpoints.get(here, tree)) != tree:
        aside = session.append(Note("This entry holds the files from an earlier visit to this point."))
        session.extend([Checkpoint(aside.id, earlier), Move(here)])
    session.append(Checkpoint(here, tree))
    return here
