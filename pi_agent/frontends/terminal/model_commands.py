"""The commands that choose the model and its effort."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pi_agent.api.decorators import command
from pi_agent.config.settings import EFFORTS
from pi_agent.core.errors import AgentError
from pi_agent.frontends.terminal.menu import Choice

if TYPE_CHECKING:
    from pi_agent.frontends.terminal.chat import Chat


class ModelCommands:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat

    @command
    async def model(self, name: str) -> str | None:
        """Choose the model."""
        agent = self._chat.agent
        sources = agent.providers.values()
        ready = {f"{item.name}/{model_id}": "" for item in sources if not item.needs for model_id in item.model_ids}
        title = "Model (for another, /model PROVIDER/ID)"
        name = name or await self._choose(title, {agent.model.name: ""} | ready, agent.model.name)
        if not name:
            return None
        agent.set_model(name)
        return agent.describe_model()

    @command
    async def effort(self, level: str) -> str | None:
        """Choose how hard the model thinks."""
        agent = self._chat.agent
        levels = ["auto", *(item for item in EFFORTS if item in agent.model.efforts)]
        now = agent.effort
        if not agent.model.efforts:
            raise AgentError(f"{agent.model.name} has no levels of effort.")
        if cycling := level == "next":
            level = levels[(levels.index(now) + 1) % len(levels) if now in levels else 1]
        if level := level or await self._choose("Effort", dict.fromkeys(levels, ""), now):
            agent.set_effort(None if level == "auto" else level)
        return f"The effort is {level}." if level and not cycling else None

    async def _choose(self, title: str, notes: Mapping[str, str], now: str | None) -> str:
        choices = [Choice(name, name, note) for name, note in notes.items()]
        return await self._chat.dialogs.pick(title, choices, now) or ""
