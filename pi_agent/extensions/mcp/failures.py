"""Finds the cause in what the SDK raises."""

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import clip_middle


class NeedsLogin(AgentError):
    """The server wants the user to sign in."""


def innermost(error: BaseException) -> BaseException:
    """The failure itself, which the SDK wraps in groups and in errors of its own."""
    if isinstance(error, BaseExceptionGroup):
        return innermost(error.exceptions[0])
    if error.__cause__:
        return innermost(error.__cause__)
    return error


def describe_failure(error: BaseException) -> str:
    return clip_middle(explain(innermost(error)), 2_000)
