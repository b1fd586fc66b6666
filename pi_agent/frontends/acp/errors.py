"""The protocol's error codes, and how our failures get them."""

from collections.abc import Iterator
from contextlib import contextmanager

from acp import RequestError

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import well_formed

NEEDS_KEY = -32000
NOT_FOUND = -32002
INVALID = -32602
FAILED = -32603


@contextmanager
def reported(code: int) -> Iterator[None]:
    """Answer the request with this code if an expected failure occurs."""
    try:
        yield
    except (AgentError, OSError) as error:
        raise RequestError(code, well_formed(explain(error))) from None
