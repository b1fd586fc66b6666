"""Plan mode: explore read-only, present a plan, and work through it as a checklist once the user approves.

Its state follows the session's branches. It holds `planning`, and `steps`, each with its `text` and `done`.
"""

import re
from typing import Any

from pi_agent.api.context import Context
from pi_agent.api.decorators import Prompt, command, hookimpl, tool
from pi_agent.core.errors import AgentError

APPROVE = "Approve"
EDIT = "Edit"
REFUSE = "Refuse"

_PLANNING = """# Plan mode
Nothing can be changed until the user approves a plan. Explore with read and bash, ask what is unclear, and then call \
present_plan. This takes precedence over any request to make changes."""
_WORKING = "Plan mode is over, and you may make changes. Do these steps in order, and call finish_step after each:"
_LIST_MARK = re.compile(r"^\s*(\d+[.)]|[-*])\s+")


class PlanMode:
    """The command, tools and hooks of plan mode.

    A method that waits for the user is a plain one, which gets a thread. The `async def` ones never wait.
    """

    def __init__(self, *, start_planning: bool) -> None:
        self._must_plan = start_planning  # --plan, which holds in every session until the user ends it
        self._in_use = False  # so that a session with no plan pays nothing at each step
        self._reminded = False

    @command
    async def plan(self, text: str, context: Context) -> str | Prompt:
        """Plan before changing anything: /plan [TASK]. Also /plan approve, and /plan off."""
        steps = context.state.get("steps", [])
        if text == "off":
            self._enter(context, planning=False, steps=[])
            return "Plan mode is off."
        if text == "approve":
            if not (context.state.get("planning") and steps):
                raise AgentError("No plan awaits approval. Ask for one with /plan TASK.")
            self._enter(context, planning=False, steps=steps)
            return Prompt(f"I approve the plan. {_WORKING}\n{_numbered(steps)}")
        remaining = _numbered(steps, only_open=True)
        if remaining and not text:
            return f"The plan's open steps, which /plan off drops:\n{remaining}"
        self._enter(context, planning=True, steps=[])
        if text:
            return Prompt(text)
        return "Plan mode is on: the model changes nothing until you approve a plan. Leave it with /plan off."

    @tool(read_only=True, hidden=True)
    def present_plan(self, steps: list[str], context: Context, summary: str = "") -> str:
        """Show the user your plan, for approval. Each step is one line that can be ticked off."""
        if not context.state.get("planning") or context.session().parent:
            raise AgentError("You are not in plan mode.")
        proposed = _parse("\n".join(" ".join(step.split()) for step in steps))
        if not proposed:
            raise AgentError("A plan needs at least one step.")
        self._enter(context, planning=True, steps=proposed)
        if not context.session().interactive:
            return "Nobody is here to approve it. Give the plan as your answer, and say that `/plan approve` starts it."
        context.show(f"## Plan\n\n{summary}\n\n{_numbered(proposed)}")
        approved = _ask_for_approval(context, proposed)
        if not approved:
            return "The user has not approved the plan. Change nothing: ask them briefly what should be different."
        self._enter(context, planning=False, steps=approved)
        verdict = "approved the plan" if approved == proposed else "edited the plan, and approved their version"
        return f"The user {verdict}. {_WORKING}\n{_numbered(approved)}"

    @tool(read_only=True, hidden=True)
    async def finish_step(self, number: int, context: Context) -> str:
        """Tick off a step of the approved plan, once it is done or turns out not to be needed."""
        steps = context.state.get("steps", [])
        if context.state.get("planning") or not 1 <= number <= len(steps):
            raise AgentError(f"The approved plan has no step {number}.")
        steps[number - 1]["done"] = True
        self._reminded = False
        self._display(context)
        remaining = _numbered(steps, only_open=True)
        return f"Still to do:\n{remaining}" if remaining else "Every step is done."

    @hookimpl
    async def on_start(self, context: Context) -> None:
        """Catch up with the state of a session, or of a branch, that the user has come to."""
        if self._must_plan and not context.state.get("planning"):
            context.state = {"planning": True, "steps": []}
        self._apply(context)

    @hookimpl
    async def on_move(self, context: Context) -> None:
        await self.on_start(context)

    @hookimpl
    def system_prompt(self, context: Context) -> str | None:
        if self._in_use and context.state.get("planning") and not context.session().parent:
            return _PLANNING
        return None

    @hookimpl
    def choose_tools(self, tools: list[str], context: Context) -> list[str] | None:
        if not self._in_use or context.session().parent:
            return None
        if context.state.get("planning"):
            return [*tools, "present_plan"]
        if any(not step["done"] for step in context.state.get("steps", [])):
            return [*tools, "finish_step"]
        return None

    @hookimpl
    async def before_finish(self, context: Context) -> str | None:
        """Remind the model of open steps, but only once for each step that it finishes."""
        remaining = _numbered(context.state.get("steps", []), only_open=True)
        if not remaining or context.state.get("planning") or self._reminded:
            return None
        self._reminded = True
        return f"These steps of the plan are not ticked off. Do them, or tell the user why you stop:\n{remaining}"

    def _enter(self, context: Context, *, planning: bool, steps: list[dict[str, Any]]) -> None:
        context.state = {"planning": planning, "steps": steps}
        self._must_plan = self._must_plan and planning
        self._reminded = False
        self._apply(context)
        context.refresh_instructions()

    def _apply(self, context: Context) -> None:
        """Make the permissions and the screen agree with the state."""
        self._in_use = self._in_use or bool(context.state)
        if self._in_use:
            context.configure(permissions="read-only" if context.state.get("planning") else None)
            self._display(context)

    def _display(self, context: Context) -> None:
        """Set the status line, and show the checklist while an approved plan has open steps."""
        steps = context.state.get("steps", [])
        done = sum(step["done"] for step in steps)
        status = ""
        checklist = ""
        if context.state.get("planning"):
            status = "planning"
        elif done < len(steps):
            status = f"plan {done}/{len(steps)}"
            checklist = "\n".join(f"- [{'x' if step['done'] else ' '}] {step['text']}" for step in steps)
        context.status(status)
        context.show(checklist, key="plan")


def _ask_for_approval(context: Context, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The steps that the user agrees to, or none."""
    choice = context.ask("Go ahead with this plan?", [APPROVE, EDIT, REFUSE], refusal=REFUSE)
    if choice == APPROVE:
        return steps
    if choice == EDIT:
        return _parse(context.ask("Edit the plan, one step on each line.", draft=_numbered(steps)) or "")
    return []


def _parse(text: str) -> list[dict[str, Any]]:
    lines = [_LIST_MARK.sub("", line).strip() for line in text.split("\n")]
    return [{"text": line, "done": False} for line in lines if line]


def _numbered(steps: list[dict[str, Any]], *, only_open: bool = False) -> str:
    listed = [(number, step) for number, step in enumerate(steps, 1) if not (only_open and step["done"])]
    return "\n".join(f"{number}. {step['text']}" for number, step in listed)
