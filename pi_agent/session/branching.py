"""Moves to another entry of a session, and takes the project's files along if asked."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Ask, Question
from pi_agent.core.messages import ToolResult, User
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.restore import Change, describe, exceptions, tally
from pi_agent.session.checkpoints.scan import head_moved_since
from pi_agent.session.entries import Checkpoint, Move, Note, TreeEntry
from pi_agent.session.session import Session
from pi_agent.session.tree import typed_text

RESTORE, KEEP = "Restore the files", "Keep the files as they are"


@dataclass
class Branched:
    moved: bool = True  # False if the user dismissed the question, and then nothing has changed
    text: str = ""  # what was typed in the chosen user message, for the editor
    left: list[TreeEntry] = field(default_factory=list)  # what was on the path and no longer is
    restored: list[Change] = field(default_factory=list)
    way_back: str | None = None  # the entry that was left or, after a restore, that holds the files from before it
    report: str = ""  # what became of the files, if a restore was asked for


async def branch(
    session: Session,
    entry: TreeEntry,
    checkpoints: Checkpoints,
    *,
    restore_files: bool,
    confirm: Ask | None,
    on_moved: Callable[[Branched], None] = lambda _: None,
) -> Branched:
    """Continue from just before a user message, or just after any other entry. No `confirm` means yes.

    Once a file has changed, no cancellation comes before the move and `on_moved`.
    """
    await checkpoints.settle()
    result = Branched(text=typed_text(entry), left=left_behind(session, entry), way_back=session.head)
    tree, exact = checkpoint_for(session, entry)
    goal = f"the files as they were {'at that point' if exact else 'before that prompt'}, in {checkpoints.project}"
    present, agreed = None, False
    if restore_files and tree and checkpoints.has(session, tree):
        (present, changes), agreed = await checkpoints.compare(session, tree), True
        if confirm and not all(change.kept for change in changes):
            outside = await checkpoints.changed_between(session, _gaps(session, entry, present))
            answer = await confirm(_question(goal, changes, outside, head_moved_since(checkpoints.project, entry.time)))
            if answer is None:
                return Branched(moved=False)
            agreed = answer == RESTORE
            present, changes = await checkpoints.compare(session, tree)  # the user may have edited meanwhile
        result.report = f"You have {goal}{exceptions(changes)}." if agreed else "The files were kept."
    elif restore_files:
        result.report = f"No file was restored: {why_no_checkpoint(session, checkpoints)}"

    if result.left and _is_own_tip(session, checkpoints) and (present := present or await checkpoints.take(session)):
        _update_tip(session, present)
    if agreed and present and not all(change.kept for change in changes):
        result.restored, result.way_back = changes, _holder_of(session, present)
        command = f"pi-agent sessions branch {session.id} {result.way_back} --restore-files"
        remedy = f"To undo that: /tree {result.way_back}, or `{command}`."
        session.append(Move(session.head, restored_from=present))  # first, for the restore may fail half way
        session.sync()
        try:
            await checkpoints.restore(changes)
        except OSError as error:
            raise AgentError(f"Only some files were restored: {explain(error)}.\n{remedy}") from None
        result.report = f"Restored {goal}{exceptions(changes)}.\n{remedy}"
    with_files = agreed or (session.with_files and _position(entry) == session.head)
    session.append(Move(_position(entry), with_files, session.restored_from))
    on_moved(result)
    return result


def left_behind(session: Session, entry: TreeEntry) -> list[TreeEntry]:
    staying = {item.id for item in session.path_to(_position(entry))}
    return [item for item in session.path_to(session.head) if item.id not in staying]


def checkpoint_for(session: Session, entry: TreeEntry) -> tuple[str | None, bool]:
    """The tree to restore for an entry, and whether it is exact. In mid-run there is only the prompt's."""
    last = entry
    for later in session.entries.values():  # only first children, as any other came after a move
        if later is entry or later.parent == last.id:
            if later is not entry and isinstance(later, ToolResult):
                break
            if (last := later).id in session.checkpoints:
                return session.checkpoints[last.id], True
    exact = True
    for earlier in reversed(session.path_to(entry.id)):
        if earlier.id in session.checkpoints or (isinstance(earlier, User) and not earlier.steer):
            return session.checkpoints.get(earlier.id), exact
        exact &= not isinstance(earlier, ToolResult)
    return None, True


def why_no_checkpoint(session: Session, checkpoints: Checkpoints) -> str:
    here, first = str(checkpoints.project), session.header.project
    elsewhere = f" Checkpoints belong to a folder's path, and this session began in {first}." * (first != here)
    return f"there is no checkpoint of {here} at that point.{elsewhere}"


def _position(entry: TreeEntry) -> str | None:
    return entry.parent if isinstance(entry, User) else entry.id


def _question(goal: str, changes: list[Change], outside: set[bytes], head_moved: bool) -> Question:
    """Enter must not take away what the agent did not do."""
    others = sum(change.path in outside and not change.kept for change in changes)
    title = f"Restore {goal}?\n{tally(changes)}."
    title += f" {others:,} changed outside this branch's runs." * bool(others)
    title += " Git's HEAD has moved since, and stays where it is." * head_moved
    return Question(title, [KEEP, RESTORE] if others else [RESTORE, KEEP], describe(changes, outside))


def _gaps(session: Session, entry: TreeEntry, present: str) -> list[tuple[str, str]]:
    """The pairs of trees, from the entry up to the present, between which no tool ran."""
    gaps: list[tuple[str | None, str]] = []
    before, in_run = None, False
    for item in session.path_to(session.head):
        in_run |= isinstance(item, ToolResult)
        if tree := session.first_checkpoints.get(item.id):
            if not in_run or isinstance(item, User):  # a run that was killed has no end, so nothing counts as its work
                gaps.append((before, tree))
            before, in_run = tree, False
        if item is entry:
            gaps.clear()
    if session.head and not (before and session.head in session.first_checkpoints):
        before = checkpoint_for(session, session.entries[session.head])[0]
    return [(old, new) for old, new in [*gaps, (before, present)] if old and old != new]


async def remember_files(session: Session, checkpoints: Checkpoints) -> None:
    """At the end of a branch, make the present files its own."""
    await checkpoints.settle()
    if _is_own_tip(session, checkpoints) and (present := await checkpoints.take(session)):
        _update_tip(session, present)


def _is_own_tip(session: Session, checkpoints: Checkpoints) -> bool:
    """Only there do the files belong to the branch. Elsewhere the user is just passing through."""
    tip = session.entries.get(session.head or "")
    if not tip or isinstance(tip, User) or not session.with_files:  # a prompt's checkpoint is from before it
        return False
    is_leaf = all(entry.parent != tip.id for entry in session.entries.values())
    return is_leaf and checkpoints.has(session, checkpoint_for(session, tip)[0])


def _update_tip(session: Session, tree: str) -> None:
    """Its earlier files go beside it, not below, so that it stays the end of its branch."""
    tip = session.entries[session.head or ""]
    if (earlier := session.checkpoints.get(tip.id, tree)) != tree:
        _set_aside(session, tip.parent, earlier, f"This entry holds earlier files of {tip.id}.")
    session.append(Checkpoint(tip.id, tree))


def _holder_of(session: Session, tree: str) -> str:
    here = session.head
    if here and session.checkpoints.get(here) == tree and not isinstance(session.entries[here], User):
        return here
    return _set_aside(session, here, tree, "This entry holds the files from before a restore.")


def _set_aside(session: Session, parent: str | None, tree: str, text: str) -> str:
    back = Move(session.head, session.with_files, session.restored_from)
    session.append(Move(parent, restored_from=session.restored_from))
    note = session.append(Note(text, silent=True))
    session.extend([Checkpoint(note.id, tree), back])
    return note.id
