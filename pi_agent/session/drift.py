"""Tells the model which files are not as its branch of the conversation left them."""

import asyncio
from contextlib import suppress

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import ToolResult
from pi_agent.session.checkpoints.listing import Stored, first_few, shown
from pi_agent.session.checkpoints.points import checkpoint_for
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.comparing import is_prompt, run_end
from pi_agent.session.diffs import changed_files
from pi_agent.session.entries import TreeEntry
from pi_agent.session.notes import note_kind
from pi_agent.session.session import Session

_OPENING = "When this prompt was sent, these files were not as the conversation above left them"
_NAMED = 40


async def note_on_drift(session: Session, checkpoints: Checkpoints, prompt: TreeEntry) -> str:
    """What the model must know about the files at this prompt, if anything. It may wait for the prompt's checkpoint."""
    known = [tree for tree in _known_states(session, prompt) if tree and checkpoints.has(session, tree)]
    if known:
        await checkpoints.settle(and_tidying=False)
    present = session.checkpoints.get(prompt.id, "")
    pairs = [(tree, present) for tree in known if tree != present]
    if not present or not pairs:
        return ""
    names = {}
    with suppress(AgentError, OSError):  # a damaged store must not stop the run
        for sides in await asyncio.to_thread(checkpoints.store.sides, pairs):
            for path, (old, new) in changed_files(sides).items():
                names[path] = f"{shown(path)} ({_state(old, new)})"
    if not names:
        return ""
    return f"{_OPENING}: {first_few(list(names.values()), _NAMED)}. Read any of them again before you rely on it."


def is_drift_note(entry: TreeEntry) -> bool:
    return note_kind(entry) == "drift"


def _state(old: Stored | None, new: Stored | None) -> str:
    if not new:
        return "gone"
    return "changed" if old else "new"


def _known_states(session: Session, prompt: TreeEntry) -> list[str | None]:
    """The files as the model last knew them: at the end of the last run that called a tool or had such a note.

    A run that only answered was told nothing, so what had changed before it is still news.
    """
    end = None
    oldest = None
    last_step = None
    entry = prompt
    while entry.parent:
        entry = session.entries[entry.parent]
        if not is_prompt(entry):
            end = session.first_checkpoints.get(entry.id, end)
            if not last_step and (isinstance(entry, ToolResult) or is_drift_note(entry)):
                last_step = entry
        elif last_step:
            return [end] if end else _around(session, last_step)
        else:
            oldest = session.checkpoints.get(entry.id, oldest)
            end = None
    return [oldest]


def _around(session: Session, step: TreeEntry) -> list[str | None]:
    """The checkpoints on either side of a step, as the middle of a run has none of its own."""
    tree, exact = checkpoint_for(session, step)
    end = run_end(session, step)
    if exact or not end:
        return [tree]
    return [tree, session.first_checkpoints[end]]
