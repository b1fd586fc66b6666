"""Finds the cause in what the SDK raises."""

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import clip_middle


class NeedsLogin(AgentError):
    """The server wants the user to sign in."""


def innermost(error: BaseException) -> BaseException:
    """The failure itself, which the SDK wraps in groups and in errors of its own."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return innermost(inner) if inner else error


def why(error: BaseException) -> str:
    return clip_middle(explain(innermost(error)), 2_000)
