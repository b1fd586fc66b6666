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

    if restore_files and not await _restore(session, entry, checkpoints, confirm, result):
        return Branched(moved=False)
    if not result.restored and _is_unrecorded_tip(session) and (present := await checkpoints.take(session)):
        _remember(session, present)
    session.append(Move(position))
    return result


async def _restore(
    session: Session, entry: TreeEntry, checkpoints: Checkpoints, confirm: Ask | None, result: Branched
) -> bool:
    """Fills in what became of the files. False if the user dismissed the question."""
    tree, exact = checkpoint_for(session, entry)
    if not tree or not checkpoints.has(tree):
        result.report = "No file was restored: there is no checkpoint of this folder at that point."
        return True
    moment = "at that point" if exact else "before that prompt"
    present, changes = await checkpoints.compare(session, tree)
    if confirm and any(not change.kept for change in changes):
        question = Question(f"Restore the files as they were {moment}?", [RESTORE, KEEP], describe(changes))
        if (answer := await confirm(question)) != RESTORE:
            result.report = "The files were left as they are."
            return answer is not None
        present, changes = await checkpoints.compare(session, tree)  # the user may have edited meanwhile
    kept = sum(change.kept for change in changes)
    but = f", but for {kept} that no checkpoint could bring back" if kept else ""
    if kept == len(changes):
        result.report = f"The files are already as they were {moment}{but}."
        return True
    result.restored, result.way_back = changes, _remember(session, present)
    session.sync()
    remedy = f"To undo that, restore the files of entry {result.way_back}."
    try:
        await checkpoints.restore(changes, tree)
    except OSError as error:
        raise AgentError(f"Only some files were restored: {explain(error)}. {remedy}") from None
    result.report = f"Restored the files as they were {moment}{but}. {remedy}"
    return True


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
