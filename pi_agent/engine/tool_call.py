"""The path of every tool call, whoever makes it: guards, permission, the tool, and the cleaning of its result."""

import asyncio
import base64
import os
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from pi_agent.api.functions import describe_exception
from pi_agent.api.tools import Output, Tool
from pi_agent.core.dialects import in_our_shape
from pi_agent.core.errors import AgentError, Refused, explain
from pi_agent.core.events import Notice, Refusal
from pi_agent.core.images import fit_image
from pi_agent.core.messages import Content, Image, Json, Text, ToolCall, text_of
from pi_agent.core.text import MAX_BYTES, TOO_DEEP, has_impossible_number, is_too_deep, one_line
from pi_agent.engine.arguments import as_understood
from pi_agent.engine.output import cap
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import reload_after
from pi_agent.engine.tool_choice import find_tool
from pi_agent.extensions.plugin import short_name
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.skills.skill import describe
from pi_agent.session.entries import Note

_SECONDS_AFTER_INTERRUPT = 1  # for which an interrupted call waits for its sub-agents, and for the hooks


class ToolRun:
    """One call, from its arguments to its result. Any failure becomes an error result.

    Args:
        tool: The tool to run, if it is not the allowed one of the call's name.
        nested: A skill or a program made the call, and not a model.
    """

    def __init__(self, scope: Scope, call: ToolCall, *, tool: Tool | None = None, nested: bool = False) -> None:
        self.was_refused = False
        self.output_so_far = ""  # if it was interrupted
        self._scope = scope
        self._live = scope.live
        known = tool or scope.live.registry.tools.get(call.name)
        self.call = call
        if known and known.is_basic:  # a skill's tool keeps its own shape
            self.call = in_our_shape(call)
        self._tool = tool
        self._nested = nested
        self._arguments = self.call.arguments  # what the tool is given
        self._understood = self.call.arguments  # the same, as hooks are shown it

    async def execute(self) -> Output:
        """Run the call, and return its result as the model should be sent it."""
        marker = self._live.running_call.set(self.call.id)
        try:
            return await self._execute()
        finally:
            self._live.running_call.reset(marker)

    async def _execute(self) -> Output:
        """Admit the call, run the tool, clean its result, and load any skill that it changed."""
        try:
            tool = await self._admit()
        except AgentError as error:
            self.was_refused = True
            if isinstance(error, Refused):  # and not a slip, such as a misspelled name
                self._report_refusal(str(error))
            return await self._finish(Output.error(str(error)), capped=True)
        checkout = self._live.checkout
        with self._live.tracker.working(self.call.id) if self._may_change_any_file(tool) else nullcontext():
            output = await self._finish(await self._run(tool), capped=tool.limited_by != "itself")
        if not tool.read_only:
            checkout.skills.vetting.authorship.note(self.call)
            if not self._scope.nesting:  # a reload could end the very skill that is calling
                output.content += await self._report_skills(tool)
        return output

    async def _admit(self) -> Tool:
        """Find the tool, and have the guards and then the permissions judge the call. Raises AgentError."""
        if self.call.problem:
            raise AgentError(self.call.problem)
        if is_too_deep(self._arguments):
            raise AgentError(f"This call did not run: its arguments are {TOO_DEEP}.")
        if has_impossible_number(self._arguments):
            raise AgentError("This call did not run: a number in its arguments is too large, or is NaN.")
        if not self._tool:
            await self._live.checkout.skills.hurry(self.call.name, self._live.registry.tools.get(self.call.name))
        tool = self._tool or find_tool(self._scope, self.call.name)
        secrets = self._live.checkout.secrets
        secrets.watch(self._arguments.values())
        if self._scope.has_hook("before_tool_call"):
            await self._ask_guards(tool)
        if tool.limited_by != "itself" and not tool.read_only:
            secrets.check_arguments(self._arguments)
        self._refuse_past_narrowing(tool)
        await self._live.consent.require(self._live.policy.for_tool(tool, self._arguments))
        if not tool.read_only:
            await self._live.tracker.before_change(self.call)
        return tool

    def _may_change_any_file(self, tool: Tool) -> bool:
        """Whether the call could change files that it does not name.

        A file tool reports the one path that it changes, but a skill's hook, such as a formatter, may add to it.
        """
        if tool.read_only:
            return False
        if tool.owner != "files":
            return True
        registry = self._live.registry
        ranks = {registry.plugins[hook.owner].rank for hook in registry.hooks("after_tool_call")}
        return bool(ranks - {Rank.BUILT_IN, Rank.FALLBACK})

    async def _ask_guards(self, tool: Tool) -> None:
        """Show the call to the `before_tool_call` hooks, which may rewrite it, or block it with AgentError."""
        original = await as_understood(tool, self._arguments)
        self._understood = original
        given: Json = {"name": self.call.name, "arguments": original, "nested": self._nested}
        check = partial(as_understood, tool)
        try:
            outcome = await self._scope.call_hook(
                "before_tool_call", given, call_id=self.call.id, check=check, may_fail=self._may_mend
            )
        except AgentError as veto:
            raise Refused(str(veto)) from None
        self._understood = given["arguments"]
        if not tool.validate:  # nothing says that it would read them as the guards did
            self._arguments = self._understood
        elif outcome.owner:
            self._arguments = outcome.value
        if self._understood != original:
            self._report_rewrite(outcome.owner, original)

    def _report_rewrite(self, owner: str, original: Json) -> None:
        """Tell the user and the model, who would otherwise take the result for that of the call as it was made."""
        changed = [f"{name}={value!r}" for name, value in self._understood.items() if value != original.get(name)]
        text = self._live.checkout.clean(", ".join(changed))
        report = f"The skill {short_name(owner)} changed a call of {self.call.name}: {one_line(text, 500)}"
        self._scope.emit(Notice(report))
        if not self._nested:
            self._scope.conversation.held_notes.append(Note(report))

    def _report_refusal(self, reason: str) -> None:
        clean = self._live.checkout.clean
        subject = self._arguments.get("command") or self._arguments.get("path") or ""
        self._live.budget.refusals += 1
        self._scope.emit(Refusal(self.call.id, self.call.name, clean(str(subject)), clean(reason)))

    def _may_mend(self, owner: str) -> bool:
        """Whether this call reads or changes a project skill's own file, which that skill's crash must not prevent."""
        if self.call.name not in ("read", "write", "edit"):
            return False
        path = os.path.realpath(self._live.paths.cwd / str(self._arguments.get("path")))
        skills = (skill.found for skill in self._live.checkout.skills.all)
        own = [found for found in skills if found.key == owner and found.root.rank is Rank.PROJECT]
        return any(Path(path).is_relative_to(found.path.resolve()) for found in own)

    def _refuse_past_narrowing(self, tool: Tool) -> None:
        """Refuse a skill's tool that may write, once another plugin has made the session read-only.

        Its worker keeps the user's wider sandbox, so nothing else would stop it.
        """
        if self._live.policy.mode != "read-only" or tool.limited_by != "sandbox" or tool.read_only:
            return
        others = [owner for owner in self._live.narrowed_by if owner != tool.owner]
        if others:
            raise Refused(
                f"{self.call.name} may change things, and {short_name(others[0])} has made this session read-only."
            )

    async def _run(self, tool: Tool) -> Output:
        """Run the tool itself. An exception becomes an error result."""
        call = self._scope.new_call(self._scope, tool.owner, self.call.id)
        try:
            output = await tool.run(self._arguments, call)
        except asyncio.CancelledError:
            await call.wait_for_abandoned(_SECONDS_AFTER_INTERRUPT)  # so that its sub-agents end before it does
            await self._keep_partial_output(call.kept_output)
            raise
        except Exception as error:
            self.was_refused = tool.limited_by == "itself" and isinstance(error, Refused)
            if self.was_refused:
                self._report_refusal(str(error))
            return Output.error(explain(error) if isinstance(error, OSError) else describe_exception(error))
        if tool.limited_by != "itself":
            await _fit_images(output)
        elif output.denial:
            self._report_refusal(output.denial)
        return output

    async def _keep_partial_output(self, text: str) -> None:
        """Clean an interrupted call's output as any result is. It is dropped if the hooks take too long over it."""
        if text.strip() and not self._nested:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_AFTER_INTERRUPT):
                    output = await self._finish(Output.error(text.rstrip("\n")), capped=False)
                self.output_so_far = text_of(output.content)

    async def _finish(self, output: Output, *, capped: bool) -> Output:
        """Blank secrets, let the hooks change the text, and keep it within what the model should be sent."""
        clean = self._live.checkout.clean
        text = clean(text_of(output.content))
        given = {
            "name": self.call.name,
            "arguments": self._understood,
            "result": text,
            "is_error": output.is_error,
            "nested": self._nested,
            "refused": self.was_refused,
        }
        try:
            outcome = await self._scope.call_hook(
                "after_tool_call", given, call_id=self.call.id, may_fail=self._may_mend
            )
        except AgentError as error:
            return Output.error(clean(text if self.was_refused else str(error)))
        if outcome.owner:
            text = clean(outcome.value)
        if capped or len(text) > 2 * MAX_BYTES:  # a built-in tool keeps within the limit, but a hook may not
            text = cap(text, self._live.paths)
        images = [block for block in output.content if isinstance(block, Image)]
        return Output([Text(text), *images], output.is_error, clean(output.diff))

    async def _report_skills(self, tool: Tool) -> list[Content]:
        """Reload the skills that the call has changed, and say how that went."""
        checkout = self._live.checkout
        changes = await reload_after(self._scope, self.call, tool.owner)
        parts = [*map(describe, changes), *checkout.skills.remarks(self.call)]
        report = "\n\n".join(filter(None, parts))
        if not report:
            return []
        return [Text(cap(checkout.clean(report), checkout.paths))]


async def _fit_images(output: Output) -> None:
    """Make each image of a result one that the API accepts, or say why it was left out."""
    for index, block in enumerate(output.content):
        if isinstance(block, Image):
            try:
                output.content[index] = await asyncio.to_thread(fit_image, base64.b64decode(block.data))
            except (AgentError, ValueError) as error:  # the call itself has succeeded, and must not be repeated
                output.content[index] = Text(f"[An image was left out: {error}]")
