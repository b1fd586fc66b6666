"""A session, and what its current branch amounts to, kept in step."""

from collections.abc import Sequence
from typing import TypeVar

from pi_agent.core.messages import ToolSpec
from pi_agent.core.provider import Model, Request
from pi_agent.session.entries import Instructions, ModelChange, Note, Tools, TreeEntry
from pi_agent.session.history import History
from pi_agent.session.session import Session

E = TypeVar("E", bound=TreeEntry)


class Conversation:
    """The `record_` methods append an entry only if the branch does not already say the same."""

    def __init__(self, session: Session, model: Model, effort: str | None, only_tools: Sequence[str] | None) -> None:
        self.session = session
        self.model = model
        self.effort = effort
        self.only_tools = only_tools
        self.held_notes: list[str] = []  # a note stored in mid-request would come before a reply that never saw it
        self.follow_head()

    def follow_head(self) -> None:
        self.history = History(self.session.path_to(self.session.head))

    def append(self, entry: E) -> E:
        entry = self.session.append(entry)
        self.history.add(entry)
        return entry

    def request(self) -> Request:
        return self.history.request(self.model, self.effort)

    def record_held_notes(self) -> None:
        while self.held_notes:
            self.append(Note(self.held_notes.pop(0)))

    def record_model(self) -> None:
        stored = self.history.model
        if not stored or (stored.model, stored.effort) != (self.model.name, self.effort):
            self.append(ModelChange(self.model.name, self.effort))

    def record_instructions(self, sections: dict[str, str]) -> None:
        stored = self.history.sections
        changes: dict[str, str | None] = {source: None for source in stored if source not in sections}
        changes |= {source: text for source, text in sections.items() if stored.get(source) != text}
        if changes:
            self.append(Instructions(changes))

    def record_tools(self, specs: dict[str, ToolSpec]) -> None:
        stored = self.history.tools
        if specs != stored:
            added = [spec for name, spec in specs.items() if stored.get(name) != spec]
            self.append(Tools(added, [name for name in stored if name not in specs]))
