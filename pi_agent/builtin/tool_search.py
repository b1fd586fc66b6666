"""Keeps the list of tools short. Past a limit, the model must search for the rest."""

import re
from collections import defaultdict
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl, tool
from pi_agent.core.text import one_line

MAX_OFFERED = 40
_MAX_RESULTS = 8
_MAX_NEWCOMERS = 20  # a skill that was just written is offered at once, but not a server with a hundred tools


class ToolSearch:
    """Offers about `MAX_OFFERED` tools, and `search_tools` to find the others."""

    def __init__(self) -> None:
        # Each by session, as a sub-agent searches for itself.
        self._known: dict[str, set[str]] = {}
        self._wanted: defaultdict[str, set[str]] = defaultdict(set)
        self._unlisted: dict[str, set[str]] = {}

    @hookimpl(trylast=True)
    def choose_tools(self, tools: list[str], current: list[str], context: Context) -> list[str] | None:
        """Keep the tools that were offered or found, and fill the remaining room in order of precedence."""
        session = context.session_id
        newcomers = set(tools) - self._known.get(session, set(tools))
        self._known[session] = set(tools)
        if len(tools) <= MAX_OFFERED:
            return None
        if len(newcomers) <= _MAX_NEWCOMERS:
            self._wanted[session] |= newcomers
        chosen = {"search_tools"} | (set(tools) & (set(current) | self._wanted[session]))
        others = [name for name in tools if name not in chosen]
        chosen.update(others[: max(0, MAX_OFFERED - len(chosen))])
        self._unlisted[session] = set(tools) - chosen
        return list(chosen)

    @hookimpl
    async def on_end(self) -> None:
        """Forget the ended session, as this object outlasts `/new`."""
        for table in (self._known, self._wanted, self._unlisted):
            table.clear()

    @tool(read_only=True, hidden=True)
    async def search_tools(self, query: str, context: Context) -> str:
        """More tools exist than are listed. Find them by keywords; those found become callable."""
        words = set(re.findall(r"[^\W_]+", query.lower()))
        unlisted = [item for item in context.tools() if item["name"] in self._unlisted.get(context.session_id, ())]
        matches = [item for item in unlisted if _score(item, words)]
        best = sorted(matches, key=lambda item: -_score(item, words))[:_MAX_RESULTS]
        self._wanted[context.session_id].update(item["name"] for item in best)
        lines = [f"{item['name']}: {one_line(item['description'], 200)}" for item in best]
        return "\n".join(lines) or f"None of the {len(unlisted)} unlisted tools matches. Try other words."


def _score(item: dict[str, Any], words: set[str]) -> int:
    """A word counts most as a part of the name, and least in the description."""
    name = item["name"].lower()
    description = item["description"].lower()
    parts = re.split(r"[_-]", name)
    return sum(3 * (word in parts) + 2 * (word in name) + (word in description) for word in words)
