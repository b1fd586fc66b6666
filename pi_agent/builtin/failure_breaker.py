"""Stops a model that keeps making the same failing call."""

from collections import Counter
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl

WARN_AFTER = 3
STOP_AFTER = 5


class FailureBreaker:
    def __init__(self) -> None:
        self._failures: dict[str, Counter[str]] = {}  # by session, as each sub-agent has its own count

    @hookimpl
    def transform_input(self) -> None:
        """The user has spoken, so the model gets a fresh start."""
        self._failures.clear()

    @hookimpl(trylast=True)
    def after_tool_call(
        self,
        name: str,
        arguments: dict[str, Any],
        result: str,
        is_error: bool,
        nested: bool,
        refused: bool,  # taken so that a call that is blocked again and again counts too
        context: Context,
    ) -> str | None:
        if nested:
            return None
        if not is_error:
            # A change clears the count, as the same test may rightly fail after each of several edits.
            if context.session_id in self._failures and _may_change_things(name, context):
                del self._failures[context.session_id]
            return None
        failures = self._failures.setdefault(context.session_id, Counter())
        call = repr((name, arguments))
        failures[call] += 1
        if failures[call] >= STOP_AFTER:
            context.stop(f"Stopped, because the model made the same failing call {STOP_AFTER} times.")
        if failures[call] >= WARN_AFTER:
            return f"{result}\n\nThis same call has failed {failures[call]} times. Change course, or the run stops."
        return None


def _may_change_things(name: str, context: Context) -> bool:
    return any(tool["name"] == name and not tool["read_only"] for tool in context.tools())
