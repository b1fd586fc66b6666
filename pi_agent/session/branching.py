"""Moves to another entry of a session, and takes the project's files along if asked."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Ask
from pi_agent.core.messages import User
from pi_agent.session.attempts import ends_an_attempt
from pi_agent.session.checkpoints import cleaning
from pi_agent.session.checkpoints.changes import Change
from pi_agent.session.checkpoints.points import checkpoint_for, holder_of, remember_files
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.repositories import head_moved_since
from pi_agent.session.checkpoints.rewind import RESTORE, RESTORE_ALL, Rewind
from pi_agent.session.entries import Move, TreeEntry
from pi_agent.session.session import Session
from pi_agent.session.tree import typed_text


@dataclass
class Branched:
    """What `branch` did.

    Attributes:
        moved: False if the user dismissed the question. Then nothing has changed.
        text: What was typed in the chosen user message, for the editor.
        left: The entries that were on the path, and no longer are.
        kept: What the restore left as it was.
        way_back: The entry that was left. After a restore, the one that holds the files from before it.
        report: What became of the files, if a restore was asked for.
    """

    moved: bool = True
    text: str = ""
    left: list[TreeEntry] = field(default_factory=list)
    restored: list[Change] = field(default_factory=list)
    kept: list[Change] = field(default_factory=list)
    way_back: str | None = None
    report: str = ""


async def branch(
    session: Session,
    entry: TreeEntry,
    checkpoints: Checkpoints,
    *,
    restore_files: bool,
    confirm: Ask | None,
    everything: bool = False,
    on_moved: Callable[[Branched], None] = lambda _: None,
) -> Branched:
    """Continue from just before a user message, or just after any other entry. No `confirm` means yes.

    A restore keeps what others have changed, unless `everything` is set or the user says otherwise. Once a file has
    changed, no cancellation comes before the move and `on_moved`.
    """
    await checkpoints.settle()
    result = Branched(text=typed_text(entry), left=left_behind(session, entry), way_back=session.head)
    tree, exact = checkpoint_for(session, entry)
    goal = f"{_files_at(session, entry, exact=exact)}, in {checkpoints.project}"
    rewind = None
    answer: str | None = None
    if restore_files and tree and checkpoints.has(session, tree):
        rewind = Rewind(checkpoints, session, tree, everything=everything)
        await rewind.look()
        answer = RESTORE
        if confirm and (rewind.changes_anything or rewind.others):
            answer = await confirm(rewind.question(goal, head_moved=head_moved_since(checkpoints.project, entry.time)))
            if answer is None:
                return Branched(moved=False)
            rewind.everything |= answer == RESTORE_ALL
            await rewind.look()  # the user may have edited meanwhile
        result.report = "The files were kept."
    elif restore_files:
        result.report = f"No file was restored: {why_no_checkpoint(session, checkpoints, tree)}"

    if result.left:
        await remember_files(session, checkpoints, rewind.present if rewind else None)
    agreed = answer in (RESTORE, RESTORE_ALL)
    if rewind and agreed:
        await _restore(session, entry, rewind, goal, result)
    with_files = agreed or (session.with_files and _position(entry) == session.head)
    session.append(Move(_position(entry), with_files))
    on_moved(result)
    return result


def left_behind(session: Session, entry: TreeEntry) -> list[TreeEntry]:
    """The entries that would leave the path on a move to this one."""
    staying = {item.id for item in session.path_to(_position(entry))}
    return [item for item in session.path_to(session.head) if item.id not in staying]


def tree_at(session: Session, entry: TreeEntry, checkpoints: Checkpoints, refusal: str = "Nothing was changed") -> str:
    """The checkpoint of an entry. Raises AgentError if there is none."""
    tree, _ = checkpoint_for(session, entry)
    if not tree or not checkpoints.has(session, tree):
        raise AgentError(f"{refusal}: {why_no_checkpoint(session, checkpoints, tree)}")
    return tree


def way_back_to(session: Session, entry_id: str) -> str:
    return f"To undo that: /tree {entry_id}, or `pi-agent sessions branch {session.id} {entry_id} --restore-files`."


def why_no_checkpoint(session: Session, checkpoints: Checkpoints, tree: str | None) -> str:
    """The end of a sentence that tells the user why there are no files to restore."""
    if tree and checkpoints.store.was_dropped(tree):
        cap = f"{cleaning.MAX_STORE_BYTES / 1e9:g} GB"
        return f"that checkpoint was among the oldest, which went when this project's store reached its cap of {cap}."
    reason = f"there is no checkpoint of {checkpoints.project} at that point."
    if not checkpoints.paths.is_or_was(session.header.project):
        reason += f" Checkpoints belong to one project, and this session began in {session.header.project}."
    return reason


async def _restore(session: Session, entry: TreeEntry, rewind: Rewind, goal: str, result: Branched) -> None:
    """Restore the files, and fill in `result`. Raises AgentError, with the way back, if only some came back."""
    recover = f"pi-agent sessions recover {session.id} {entry.id}"
    result.kept = [change for change in rewind.changes if change.kept]
    if not rewind.changes_anything:
        result.report = rewind.report(f"You have {goal}", recover)
        return
    result.restored = rewind.changes
    result.way_back = holder_of(session, rewind.present)
    remedy = way_back_to(session, result.way_back)
    session.append(Move(session.head))  # first, for the restore may fail half way
    session.sync()
    try:
        await rewind.run()
    except OSError as error:
        raise AgentError(f"Only some files were restored: {explain(error)}.\n{remedy}") from None
    result.report = f"{rewind.report(f'Restored {goal}', recover)}\n{remedy}"


def _files_at(session: Session, entry: TreeEntry, *, exact: bool) -> str:
    """Words for the files that a move to this entry restores."""
    if ends_an_attempt(entry):
        return f"the files of {session.labels.get(entry.id, 'that attempt')}"
    return "the files as they were at that point" if exact else "the files as they were before that prompt"


def _position(entry: TreeEntry) -> str | None:
    """Where the session stands after a move to this entry."""
    return entry.parent if isinstance(entry, User) else entry.id
