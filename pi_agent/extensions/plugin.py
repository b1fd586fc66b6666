"""A plugin as the registry holds it: the same for a built-in, a skill, an installed package and an MCP server."""

from dataclasses import dataclass, field

from pi_agent.api.tools import Command, Hook, Tool
from pi_agent.core.provider import ProviderSource
from pi_agent.extensions.rank import Rank


@dataclass(eq=False)
class Plugin:
    """What one source adds to the agent. It marks its tools, commands and hooks with its name, as their `owner`."""

    name: str
    rank: Rank
    tools: list[Tool] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    hooks: dict[str, Hook] = field(default_factory=dict)
    providers: list[ProviderSource] = field(default_factory=list)

    def __post_init__(self) -> None:
        parts: list[Tool | Command | Hook] = [*self.tools, *self.commands, *self.hooks.values()]
        for part in parts:
            part.owner = self.name


def short_name(owner: str) -> str:
    """A plugin's name without the place that it came from: `todo` for `project:todo`."""
    return owner.rpartition(":")[2]
