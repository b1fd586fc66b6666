"""One model's conversation: a stored session, what its current branch amounts to, and what is waiting to join it."""

from collections.abc import Sequence
from typing import TypeVar

from pi_agent.core.messages import Assistant, Content, Text, ToolSpec, User
from pi_agent.core.provider import Model, Request
from pi_agent.engine.inbox import Inbox
from pi_agent.session.entries import Instructions, ModelChange, Note, Tools, TreeEntry
from pi_agent.session.history import History
from pi_agent.session.session import Session

E = TypeVar("E", bound=TreeEntry)


class Conversation:
    """A live session has one, and each of its sub-agents another.

    The `record_` methods append an entry only if the branch does not already say the same.

    Attributes:
        only_tools: The tools that the user, or a sub-agent's parent, allows. None allows all.
        tool_limits: By plugin, the tools to which it has narrowed those.
        parent: For a sub-agent, the id of the session that started it.
        keeps_offer: It is a fork, which offers its parent's tools so that it shares the prompt cache.
        held_notes: Notes for the next request. One stored in mid-request would precede a reply that never saw it.
        stale_instructions: The plugins whose `system_prompt` is asked again before the next request.
        stop_reason: Why a plugin wants the run to end.
        ends_of_changing_run: The first and last entry of the run that just ended, if it may have changed files.
    """

    def __init__(self, session: Session, model: Model, effort: str | None, only_tools: Sequence[str] | None) -> None:
        self.session = session
        self.model = model
        self.effort = effort
        self.only_tools = only_tools
        self.tool_limits: dict[str, set[str]] = {}
        self.parent: str | None = None
        self.keeps_offer = False
        self.running = False
        self.key_was_rejected = False  # whether that is why its last failed run failed
        self.inbox = Inbox()
        self.held_notes: list[Note] = []
        self.stale_instructions: set[str] = set()
        self.stop_reason = ""
        self.ends_of_changing_run: tuple[str, str] | None = None
        self.follow_head()

    def follow_head(self) -> None:
        """Catch up with a session that has moved to another entry."""
        self.history = History(self.session.path_to(self.session.head))

    def append(self, entry: E) -> E:
        if isinstance(entry, Assistant):
            entry.layout = self.history.layout(self.model)
        entry = self.session.append(entry)
        self.history.add(entry)
        return entry

    def request(self) -> Request:
        return self.history.request(self.model, self.effort)

    def record_held_notes(self) -> None:
        while self.held_notes:
            self.append(self.held_notes.pop(0))

    def record_unsent(self) -> None:
        """Store what was waiting for the model, so that it is there when the session is resumed."""
        self.record_held_notes()
        for message in self.inbox.take_from_skills():
            content: list[Content] = [Text(message.text)]
            if self.session.stored:
                self.append(User(content, steer=True, sender=message.sender))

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
