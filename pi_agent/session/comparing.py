"""Finds the two checkpoints that a request such as `/diff session` means, and those around each run."""

from collections.abc import Sequence
from typing import NamedTuple

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import User
from pi_agent.session.attempts import ends_an_attempt
from pi_agent.session.branching import tree_at
from pi_agent.session.checkpoints.journal import Pinned, read_events
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.diffs import Diff, diff_between, titles_of_changes
from pi_agent.session.entries import Note, TreeEntry
from pi_agent.session.session import Session

LAST = "last"
SESSION = "session"
NOW = "now"
_REFUSAL = "There is no diff"


class Comparison(NamedTuple):
    """Two checkpoints. None stands for the files as they are now."""

    title: str
    old: str | None
    new: str | None

    def diff(self, session: Session, checkpoints: Checkpoints, *, counts_only: bool = False) -> Diff:
        """Compare the two. It runs git, so call it in a thread. A run that is under way is not disturbed."""
        store = checkpoints.store
        present = ""
        if not (self.old and self.new):
            pinned = [event.path for event in read_events(store.journal_of(session.id)) if isinstance(event, Pinned)]
            present = store.save(session.id, pinned)
        return diff_between(store, self.old or present, self.new or present, session.id, counts_only=counts_only)


def comparison(session: Session, checkpoints: Checkpoints, words: Sequence[str]) -> Comparison:
    """The checkpoints that these words mean: LAST, SESSION, or FROM [TO], which are entries or NOW.

    A label wins over those three words.
    """
    if not 1 <= len(words) <= 2:
        raise AgentError(f"Give `{LAST}`, `{SESSION}`, or one or two entries. Put quotes around a label with spaces.")
    labels = session.labels.values()
    if list(words) == [LAST] and LAST not in labels:
        return last_run(session, checkpoints)
    if list(words) == [SESSION] and SESSION not in labels:
        return _whole_session(session, checkpoints)

    def tree_of(word: str) -> str | None:
        if word == NOW and NOW not in labels:
            return None
        return tree_at(session, session.find(word), checkpoints, _REFUSAL)

    old, new = [*words, NOW][:2]
    return Comparison(f"From {old} to {new}", tree_of(old), tree_of(new))


def _whole_session(session: Session, checkpoints: Checkpoints) -> Comparison:
    """From the first prompt to now. A prompt in this worktree is preferred, as two worktrees differ anyway."""
    prompts = _prompts(session, list(session.entries.values()))
    tree = tree_at(session, prompts[0], checkpoints, _REFUSAL)
    if checkpoints.took_here(session, tree):
        return Comparison("From the first prompt to now", tree, None)
    for prompt in prompts:
        if checkpoints.took_here(session, session.checkpoints.get(prompt.id)):
            return Comparison("From the first prompt in this worktree to now", session.checkpoints[prompt.id], None)
    return Comparison("From the first prompt, in another worktree, to now", tree, None)


def last_run(session: Session, checkpoints: Checkpoints) -> Comparison:
    """The last run of the current branch. One that has not ended is compared with the files as they are."""
    path = session.path_to(session.head)
    prompt = _prompts(session, path)[-1]
    old = tree_at(session, prompt, checkpoints, _REFUSAL)
    end = run_end(session, prompt, path)
    if end and checkpoints.has(session, session.first_checkpoints[end]):
        return Comparison("The last run", old, session.first_checkpoints[end])
    return Comparison("This run so far", old, None)


def run_end(session: Session, entry: TreeEntry, path: Sequence[TreeEntry] = ()) -> str | None:
    """The entry that ends this one's run, going along `path`, or else along the first children."""
    last = entry
    for later in path or session.entries.values():
        if later is entry or later.parent == last.id:
            if later is not entry and is_prompt(later):
                return None
            last = later
            if later.id in session.first_checkpoints and not is_prompt(later):
                return later.id
    return None


def steps(session: Session, checkpoints: Checkpoints) -> dict[str, tuple[str, str]]:
    """The checkpoints around each run, `!COMMAND` and `/take` that changed anything, by the entry that ends it."""
    found = {}
    before: dict[str | None, str | None] = {None: None}
    for key, entry in session.entries.items():
        old = None if is_prompt(entry) else before[entry.parent]
        new = session.first_checkpoints.get(key)
        before[key] = session.checkpoints.get(key, old)
        only_holds_files = isinstance(entry, Note) and entry.silent and not ends_an_attempt(entry)
        if old and new and old != new and not only_holds_files:
            found[key] = (old, new)
    return {key: pair for key, pair in found.items() if all(checkpoints.has(session, tree) for tree in pair)}


def names_by_step(session: Session, checkpoints: Checkpoints) -> dict[str, list[str]]:
    """The files that each of the `steps` changed. A renamed one is "old → new"."""
    pairs = steps(session, checkpoints)
    if not pairs:
        return {}
    return dict(zip(pairs, titles_of_changes(checkpoints.store, list(pairs.values())), strict=True))


def is_prompt(entry: TreeEntry) -> bool:
    return isinstance(entry, User) and not entry.steer


def _prompts(session: Session, entries: Sequence[TreeEntry]) -> list[TreeEntry]:
    """The prompts among these entries, from the first that has a checkpoint. Raises AgentError if there are none."""
    prompts = [entry for entry in entries if is_prompt(entry)]
    if not prompts:
        raise AgentError(f"{_REFUSAL}: no prompt has run on this branch.")
    start = next((index for index, entry in enumerate(prompts) if entry.id in session.checkpoints), 0)
    return prompts[start:]
