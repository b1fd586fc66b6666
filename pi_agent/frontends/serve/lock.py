"""The lock that the one server of a project holds. It ends with the process, however that ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked


class AlreadyServing(AgentError):
    """Another process holds the project's lock."""


@contextmanager
def hold_lock(paths: Paths) -> Iterator[None]:
    """Be the project's server during the block. Raises AlreadyServing if there is one."""
    with ExitStack() as stack:
        try:
            with locked(paths.serve):  # waits out `is_serving`, which holds the lock for a moment
                stack.enter_context(locked(paths.serve / "lock", wait=False))
        except BlockingIOError:
            raise AlreadyServing(f"pi-agent serve is already running for {paths.project}.") from None
        yield


def is_serving(paths: Paths) -> bool:
    """Whether a server runs for this project."""
    try:
        with locked(paths.serve), locked(paths.serve / "lock", wait=False):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
