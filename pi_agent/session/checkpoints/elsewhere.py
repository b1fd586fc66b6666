"""What a restore must heed when its checkpoint was taken in another worktree of the project."""

from pi_agent.session.checkpoints.authorship import verdicts_in
from pi_agent.session.checkpoints.journal import Taken, read_events, since
from pi_agent.session.checkpoints.listing import Listing, is_ordinary
from pi_agent.session.checkpoints.store import Store


def as_if_taken_here(then: Listing, now: Listing) -> Listing:
    """Another worktree's checkpoint, but with this worktree's own `.git` and its own paths outside the project."""
    theirs = {path: item for path, item in then.items() if is_ordinary(path)}
    return theirs | {path: item for path, item in now.items() if not is_ordinary(path)}


def sessions_work(store: Store, there: Store, session_id: str, tree: str, present: str) -> set[bytes]:
    """The paths that the session itself changed there after `tree`, and that are here just as it left them."""
    events = read_events(there.journal_of(session_id))
    last = next((event.tree for event in reversed(events) if isinstance(event, Taken)), tree)
    if not there.has(session_id, last):
        return set()
    changed = store.differences(tree, last).keys() - verdicts_in(since(events, tree)).keys()
    return changed - store.differences(last, present).keys()
