"""The slash commands that need no screen, and so work in every interface."""

from collections import Counter
from typing import TYPE_CHECKING

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError, nearest
from pi_agent.core.text import one_line
from pi_agent.providers.table import base_id
from pi_agent.session.branching import remember_files
from pi_agent.session.entries import Label, Name

if TYPE_CHECKING:
    from pi_agent.engine.agent import Agent


class CommonCommands:
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent

    @command
    async def compact(self, focus: str) -> str | None:
        """Replace older turns with a summary. Any text says what it should keep."""
        return None if await self._agent.compact(focus) else "There is nothing to compact yet."

    @command
    async def model(self, name: str) -> str:
        """Show the model, or switch to [PROVIDER/]ID."""
        agent = self._agent
        if name:
            agent.set_model(name)
        needs = agent.runtime.models.sources[agent.model.provider].needs
        return " ".join(filter(None, [f"The model is {agent.model.name}.", self.doubt_about_model(), needs]))

    @command
    async def name(self, name: str) -> str:
        """Name this session."""
        session = self._agent.session
        if name:
            session.append(Name(one_line(name, 200)))
        return f"This session is named {session.name}." if session.name else "Give a name: /name NAME"

    @command
    async def label(self, label: str) -> str:
        """Label this point, for /tree. With no text, remove its label."""
        session, label = self._agent.session, one_line(label, 200)
        self._agent.require_idle()
        if not session.head:
            raise AgentError("There is nothing to label yet.")
        if not label and session.head not in session.labels:
            raise AgentError("Give a label: /label TEXT")
        session.append(Label(session.head, label))
        if label:
            await remember_files(session, self._agent.runtime.checkpoints)
        return f"Labelled this point. Come back with /tree {label}" if label else "Removed the label."

    @command
    async def reload(self) -> str:
        """Load the skills again, and retry those that failed."""
        await self._agent.runtime.load_skills(retry=True)
        statuses = Counter(skill.status for skill in self._agent.runtime.skills.all)
        return f"Skills: {', '.join(f'{count} {status}' for status, count in statuses.items()) or 'none'}."

    def doubt_about_model(self) -> str:
        """An id that is not listed may be a new model or a slip, so it is used, but not in silence."""
        model = self._agent.model
        listed = list(self._agent.runtime.models.sources[model.provider].model_ids)
        if not listed or base_id(model.id) in map(base_id, listed):
            return ""
        return (
            f"{model.id!r} is not a known model of {model.provider}. The nearest is {nearest(model.id, listed, 0)!r}."
        )
