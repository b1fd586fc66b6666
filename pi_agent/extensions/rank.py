"""The precedence of plugins."""

from enum import IntEnum


class Rank(IntEnum):
    """Where a plugin comes from. Hooks run in this order, and the first plugin to claim a name has it."""

    BUILT_IN = 0
    PROGRAM = 1  # an interface, or a program that uses the Python API
    PROJECT = 2
    USER = 3
    PACK = 4
    INSTALLED = 5
    SERVER = 6  # an MCP server
    FALLBACK = 7  # built in, but any other plugin comes first

    @property
    def is_ours(self) -> bool:
        return self in (Rank.BUILT_IN, Rank.FALLBACK)
