"""The bundled skills, which need neither approval nor a test run for as long as they are as shipped."""

from functools import cache

from pi_agent.config.paths import BUNDLED
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, Found, Root
from pi_agent.extensions.rank import Rank

SHIPPED_ROOT = Root(BUNDLED, "bundled", Rank.USER)


@cache
def shipped() -> dict[str, Found]:
    return {found.name: found for found in Discovered([SHIPPED_ROOT]).skills}


def has_command(name: str) -> bool:
    """Whether a bundled skill has this name, and a slash command."""
    return name in shipped() and b"\n@command" in Bundle.of_skill(shipped()[name]).files["skill.py"]


def is_as_shipped(name: str, bundle: Bundle) -> bool:
    return name in shipped() and Bundle.of_skill(shipped()[name]).files == bundle.files
