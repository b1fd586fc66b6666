"""What the built-in commands are given to work with."""

from collections.abc import Callable

from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.view import View


class CommandGroup:
    """A plugin with commands that belong together. Their docstrings are what `/help` shows.

    An agent is opened with its plugins, so a group is made first, and asks `get_agent` when a command runs.
    """

    def __init__(self, view: View, get_agent: Callable[[], InterfaceAgent]) -> None:
        self._view = view
        self._get_agent = get_agent

    @property
    def _agent(self) -> InterfaceAgent:
        return self._get_agent()
