"""Chooses the tools that the model is offered. Past a limit, it must search for the rest."""

import re
from functools import cached_property

from pi_agent.api.decorators import tool
from pi_agent.api.tools import Tool
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.messages import ToolSpec
from pi_agent.core.text import one_line
from pi_agent.engine.conversation import Conversation
from pi_agent.extensions.inprocess import as_tool
from pi_agent.extensions.registry import Registry

MAX_OFFERED = 40
_SEARCH_RESULTS = 8


class Toolbox:
    def __init__(self, registry: Registry, conversation: Conversation) -> None:
        self._registry = registry
        self._conversation = conversation
        self.wanted: set[str] = set()  # found or just written, so offered even past the limit

    def allowed(self) -> dict[str, Tool]:
        tools, only = self._registry.tools, self._conversation.only_tools
        tools = tools if only is None else {name: item for name, item in tools.items() if name in only}
        return {"search_tools": self._search, **tools} if len(tools) > MAX_OFFERED else tools

    def offered(self) -> dict[str, ToolSpec]:
        """What was offered stays so, and the others fill the room in order of precedence."""
        tools = self.allowed()
        names = tools.keys() & {*self._conversation.history.tools, *self.wanted, "search_tools"}
        names.update([name for name in tools if name not in names][: max(0, MAX_OFFERED - len(names))])
        return {name: item.spec for name, item in tools.items() if name in names}

    def get(self, name: str) -> Tool:
        if name not in (tools := self.allowed()):
            raise AgentError(f"There is no tool named {name!r}. {suggest(name, list(tools))}")
        return tools[name]

    @cached_property
    def _search(self) -> Tool:
        @tool(read_only=True)
        async def search_tools(query: str) -> str:
            """More tools exist than are listed. Find them by keywords; those found become callable."""
            words, offered = set(re.findall(r"[^\W_]+", query.lower())), self.offered()
            specs = [item.spec for name, item in self.allowed().items() if name not in offered]
            scores = {spec.name: _score(spec, words) for spec in specs}
            found = sorted((spec for spec in specs if scores[spec.name]), key=lambda spec: -scores[spec.name])
            self.wanted.update(spec.name for spec in found[:_SEARCH_RESULTS])
            lines = [f"{spec.name}: {one_line(spec.description, 200)}" for spec in found[:_SEARCH_RESULTS]]
            return "\n".join(lines) or f"None of the {len(specs)} unlisted tools matches. Try other words."

        return as_tool(search_tools)


def _score(spec: ToolSpec, words: set[str]) -> int:
    name, description = spec.name.lower(), spec.description.lower()
    parts = re.split(r"[_-]", name)
    return sum(3 * (word in parts) + 2 * (word in name) + (word in description) for word in words)
