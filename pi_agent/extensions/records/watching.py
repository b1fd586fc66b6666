"""Wraps a skill's plugin, so that its calls enter its record and its errors say how to mend them."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pi_agent.api.tools import CONTEXT_ENDED, Call, Command, CommandResult, Hook, Output, Tool
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json, text_of
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.records.recorder import Recorder

# A hook may be there to filter these arguments, so they must not reach the model through the record of its failure.
_WITHHELD = ("result", "text", "transcript")


class Watcher:
    """Records every call of a tool or a command. A hook runs unasked and often, so only its failures are recorded.

    Args:
        code: The digest of the version that runs.
        with_advice: Adds to an error's text what would mend it.
    """

    def __init__(self, recorder: Recorder, skill: str, code: str, with_advice: Callable[[str], str]) -> None:
        self._recorder = recorder
        self._note_call = partial(recorder.note_call, skill, code)
        self._with_advice = with_advice

    def watch(self, plugin: Plugin) -> Plugin:
        return replace(
            plugin,
            tools=[self._tool(tool) for tool in plugin.tools],
            commands=[self._command(command) for command in plugin.commands],
            hooks={name: self._hook(name, hook) for name, hook in plugin.hooks.items()},
        )

    def _tool(self, tool: Tool) -> Tool:
        async def run(arguments: Json, call: Call) -> Any:
            return await self._run(tool.run(arguments, call), tool.spec.name, arguments, call.session_id)

        async def validate(arguments: Json) -> Any:
            """Record bad arguments here too: when there is a guard, they never reach `run`."""
            assert tool.validate
            return await self._run(tool.validate(arguments), tool.spec.name, arguments, "", counts=False)

        return replace(tool, run=run, validate=validate if tool.validate else None)

    def _command(self, command: Command) -> Command:
        async def run(text: str, call: Call) -> CommandResult:
            work = command.run(text, call)
            result: CommandResult = await self._run(work, f"/{command.name}", {"text": text}, call.session_id)
            return result

        return replace(command, run=run)

    def _hook(self, name: str, hook: Hook) -> Hook:
        async def run(arguments: Json, call: Call) -> Any:
            kept = {key: value for key, value in arguments.items() if key not in _WITHHELD}
            return await self._run(hook.run(arguments, call), name, kept, call.session_id, counts=False)

        return replace(hook, run=run)

    async def _run(self, work: Awaitable[Any], name: str, arguments: Json, session: str, *, counts: bool = True) -> Any:
        """Await a call, and record it if it fails. With `counts`, record a success too."""
        started = time.monotonic()

        def note_failure(error: str) -> None:
            self._note_call(time.monotonic() - started, self._recorder.failure(session, name, arguments, error))

        try:
            result = await work
        except AgentError as error:
            if str(error) != CONTEXT_ENDED:  # a call that was cut off is not the skill's failure
                note_failure(str(error))
                error.args = (self._with_advice(str(error)),)
            raise
        if isinstance(result, Output) and result.is_error:
            note_failure(text_of(result.content))
        elif counts:
            self._note_call(time.monotonic() - started)
        return result
