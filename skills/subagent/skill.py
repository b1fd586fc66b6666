"""Hands tasks to sub-agents. The agent gives each a linked session, and its own permissions and budget."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated

from pydantic import Field

from pi_agent import AgentError, Context, tool

MAX_TASKS = 8
INSTRUCTIONS = "Another agent gave you this task, and sees only your last message. Make that a short, complete report."
# Roles are mostly written for other agents, whose tools have other names.
OUR_NAMES = {
    "glob": "find",
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "task": "subagent",
    "agent": "subagent",
}


@tool
def subagent(
    tasks: Annotated[list[str], Field(min_length=1, max_length=MAX_TASKS)],
    context: Context,
    tools: list[str] | None = None,
    role: str = "",
    model: str = "",
) -> str:
    """Hand each task to a fresh agent, all at once, and get their reports. It keeps bulky work out of your context.

    Args:
        tasks: Each must stand alone, as its agent sees nothing of this conversation. No two should edit the same file.
        tools: Limit the agents to these of your tools, such as ["read"].
        role: The name of a role, whose instructions the agents get. Use only one that you were told of.
        model: [PROVIDER/]ID, if not your own.
    """
    if not all(task.strip() for task in tasks):
        raise AgentError("A task is empty.")
    instructions = INSTRUCTIONS
    if role:
        definition = read_role(role, context)
        instructions = f"{definition['instructions']}\n\n{INSTRUCTIONS}"
        if definition["tools"] is not None:
            available = context.session().tools if tools is None else tools
            tools = tools_for_role(definition["tools"], available)
    options = {"tools": tools, "instructions": instructions, "model": model or None}
    with ThreadPoolExecutor(len(tasks)) as pool:
        runs = [pool.submit(context.run_agent, task, **options) for task in tasks]
    report = "\n\n".join(report_of(number, run) for number, run in enumerate(runs, 1))
    if all(run.exception() for run in runs):
        raise AgentError(report)
    return report


def report_of(number: int, run: Future[str]) -> str:
    if run.exception():
        return f"## Task {number} failed\n{run.exception()}"
    return f"## Task {number}\n{run.result()}"


def read_role(name: str, context: Context) -> dict:
    """A role's `instructions` and `tools`, from the pack that has it."""
    try:
        return json.loads(context.call_tool("read_role", name=name))
    except AgentError as error:
        if "no tool named" in str(error):  # it exists only while some pack has a role
            raise AgentError(f"There is no role {name!r}, as no pack has any. Leave `role` out.") from None
        raise


def tools_for_role(wanted: list[str], available: list[str]) -> list[str]:
    """Those of the available tools that a role asks for. It can narrow them, and never add one."""
    names = {name.lower() for name in wanted}
    names |= {OUR_NAMES[name] for name in names if name in OUR_NAMES}
    return [name for name in available if name.lower() in names]
