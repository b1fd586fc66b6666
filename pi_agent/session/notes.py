"""Tells what a note is about, and what the user is shown of it."""

import re

from pi_agent.session.entries import Note, TreeEntry

# Notes were once stored without a kind, and those are known by how they begin.
_OPENINGS = {
    "take": re.compile("The user took files from another point of this session"),
    "drift": re.compile("When this prompt was sent, these files were not as the conversation above left them"),
    "copy": re.compile("For this prompt you work in a copy of the project"),
    "attempt": re.compile(r"Attempt \d+ "),
    "files": re.compile("This entry holds "),
}
_TITLES = {"drift": "Some files had changed outside the conversation", "copy": "The attempts begin here"}


def note_kind(entry: TreeEntry) -> str | None:
    """The kind of a note, or None for any other entry.

    The kinds are "take" (files came from another entry), "drift" (files changed outside the conversation), "copy"
    (attempts begin), "attempt" (one has ended), "files" (the note only holds a checkpoint) and "other".
    """
    if not isinstance(entry, Note):
        return None
    if entry.kind:
        return entry.kind
    return next((kind for kind, opening in _OPENINGS.items() if opening.match(entry.text)), "other")


def note_title(note: Note) -> str:
    """What the user is shown of a note, whose text is mostly worded for the model."""
    return note.title or _TITLES.get(note_kind(note) or "", note.text)
