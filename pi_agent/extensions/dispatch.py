"""Calls a hook's implementations, and combines their answers as its declaration in `api/hooks.py` says."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from pi_agent.api.functions import describe_exception
from pi_agent.api.hooks import SPECS, HookSpec
from pi_agent.api.tools import CONTEXT_ENDED, Call, Hook
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json


class Outcome(Struct):
    """The combined result of one call of a hook.

    Attributes:
        value: The last answer that counted or, in a chain with none, the argument as it was given.
        owner: The plugin that gave that answer, or nothing if none answered.
        answers: Every answer, by plugin.
        failed: The plugins that failed, and were passed over.
    """

    value: Any = None
    owner: str = ""
    answers: Json = {}
    failed: list[str] = []


class Dispatch(Struct):
    """One call of one hook.

    Attributes:
        call_for: Makes the agent's side of a plugin's context.
        warn: Reports a failure that stops nothing.
        own_arguments: Gives the arguments that differ from one plugin to the next.
        check: Turns an answer in a chain into what the next plugin is shown, or raises AgentError.
        may_fail: Says whether a plugin's failure is passed over this once, whatever the declaration says.
    """

    name: str
    arguments: Json
    call_for: Callable[[str], Call]
    warn: Callable[[Hook, str], None]
    own_arguments: Callable[[str], Json] | None = None
    check: Callable[[Any], Awaitable[Any]] | None = None
    may_fail: Callable[[str], bool] | None = None

    async def run(self, hooks: Sequence[Hook]) -> Outcome:
        """Ask each implementation in turn. Raises AgentError for a veto, or for a failure that stops the action."""
        spec = SPECS[self.name]
        if self.arguments.get(spec.opt_in):
            hooks = [hook for hook in hooks if spec.opt_in in hook.options.parameters]
        outcome = Outcome(self.arguments.get(spec.replaces))
        saw_an_older_value: Sequence[Hook] = []
        for index, hook in enumerate(hooks):
            answer = await self._ask(hook, spec, outcome, is_last=hook is hooks[-1])
            if answer is None:
                continue
            outcome.value = answer
            outcome.answers[hook.owner] = answer
            outcome.owner = hook.owner
            if spec.combine == "first":
                break
            if spec.replaces:
                self.arguments[spec.replaces] = await self._checked(answer, hook, spec)
                saw_an_older_value = hooks[:index]
        if spec.combine == "veto":
            for hook in saw_an_older_value:  # they may block the new value, but not change it again
                await self._ask(hook, spec, outcome)
        return outcome

    async def _ask(self, hook: Hook, spec: HookSpec, outcome: Outcome, *, is_last: bool = False) -> Any:
        """One plugin's answer, or None if it has none."""
        try:
            answer = await hook.run(self._arguments_for(hook), self.call_for(hook.owner))
            answer = spec.usable(answer)
        except Exception as error:
            if spec.on_failure == "next" and is_last:
                raise
            problem = describe_exception(error)
            is_excused = self.may_fail and self.may_fail(hook.owner)
            if spec.on_failure not in ("warn", "next") and not is_excused:
                raise AgentError(spec.on_failure.format(owner=hook.owner, error=problem)) from None
            if problem != CONTEXT_ENDED:  # a hook that was cut off is not at fault
                self.warn(hook, f"{self.name} of {hook.owner} failed: {problem}")
            outcome.failed.append(hook.owner)
            return None
        if spec.combine == "veto" and isinstance(answer, str):
            raise AgentError(f"Blocked by {hook.owner}: {answer}")
        return answer

    def _arguments_for(self, hook: Hook) -> Json:
        """Copies, so that a plugin in this process cannot change what is stored, or what the others see."""
        given = self.arguments
        if self.own_arguments:
            given = given | self.own_arguments(hook.owner)
        return {name: _copy(given[name]) for name in hook.options.parameters if name in given}

    async def _checked(self, answer: Any, hook: Hook, spec: HookSpec) -> Any:
        try:
            return await self.check(answer) if self.check else answer
        except AgentError as error:
            problem = f"Blocked, as {self.name} of {hook.owner} returned {spec.replaces} that do not fit."
            raise AgentError(f"{problem}\n{error}\nThe hook's form is:\n{spec.form}") from None


def _copy(value: Any) -> Any:
    """A deep copy. For JSON data this is several times quicker than `deepcopy`, and every step makes many."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return copy.deepcopy(value)
