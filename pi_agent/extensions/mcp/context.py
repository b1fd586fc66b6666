"""What the code of every server shares."""

from msgspec import Struct

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.events import Emit, Notice
from pi_agent.core.text import printable
from pi_agent.extensions.registry import Registry
from pi_agent.sandbox.launcher import Launcher


class ServerContext(Struct, frozen=True):
    """What a server needs of its checkout."""

    paths: Paths
    keys: Keys
    launcher: Launcher
    registry: Registry
    emit: Emit

    def warn(self, text: str) -> None:
        self.emit(Notice(printable(self.launcher.secrets.blank(text)), "warning"))
